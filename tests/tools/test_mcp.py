"""The MCP server in each revision of the protocol."""

import asyncio
import json
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import _v2026_07_28 as schema

from bili_mitm.tools import mcp

STATELESS = {mcp.REVISION: "2026-07-28", mcp.CLIENT_CAPABILITIES: {}}
SERVER = ["-P", "-m", "bili_mitm.tools.mcp"]


@pytest.fixture
def answers(tmp_path):
    def answers(*requests):
        lines = [json.dumps({"id": n, "method": method, "params": p}) for n, (method, p) in enumerate(requests)]
        command = [sys.executable, *SERVER, tmp_path]
        done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, timeout=60)
        return [json.loads(line) for line in done.stdout.splitlines()]

    return answers


@pytest.mark.parametrize(
    ("mode", "revision"), [("auto", "2026-07-28"), ("2026-07-28", "2026-07-28"), ("legacy", "2025-11-25")]
)
def test_the_official_client_lists_and_calls_with_a_handshake_or_without(mode, revision, tmp_path):
    async def talk():
        server = StdioServerParameters(command=sys.executable, args=[*SERVER, str(tmp_path)])
        async with Client(server, mode=mode) as client:
            return client.protocol_version, await client.list_tools(), await client.call_tool("acp_status", {})

    spoken, listed, called = asyncio.run(talk())

    assert spoken == revision
    assert "decompress" in {tool.name for tool in listed.tools}
    assert called.is_error and "not running" in called.content[0].text


def test_stateless_results_have_all_that_the_revisions_schema_requires(answers):
    methods = {
        "server/discover": schema.DiscoverResult,
        "tools/list": schema.ListToolsResult,
        "tools/call": schema.CallToolResult,
    }

    given = answers(*((method, {"_meta": STATELESS, "name": "acp_status"}) for method in methods))

    for answer, form in zip(given, methods.values(), strict=True):
        assert form.model_validate(answer["result"]).result_type == "complete"
        assert answer["result"]["_meta"][mcp.SERVER_INFO]["name"] == "bili"


def test_a_request_in_an_unknown_revision_or_without_its_envelope_is_refused_with_the_reason(answers):
    future, incomplete, bare, unknown = answers(
        ("tools/list", {"_meta": STATELESS | {mcp.REVISION: "2099-01-01"}}),
        ("tools/list", {"_meta": {mcp.REVISION: "2026-07-28"}}),
        ("server/discover", {}),
        ("prompts/list", {"_meta": STATELESS}),
    )

    assert [a["error"]["code"] for a in (future, incomplete, bare, unknown)] == [-32022, -32602, -32602, -32601]
    assert future["error"]["data"]["requested"] == "2099-01-01"
    assert {"2026-07-28", "2025-11-25"} <= set(future["error"]["data"]["supported"])


def test_a_handshake_gets_its_own_revision_or_the_newest_that_has_one(answers):
    asked = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]

    *opened, listed = answers(*(("initialize", {"protocolVersion": name}) for name in asked), ("tools/list", {}))

    assert [answer["result"]["protocolVersion"] for answer in opened] == [*asked[:4], "2025-11-25"]
    assert list(listed["result"]) == ["tools"]
