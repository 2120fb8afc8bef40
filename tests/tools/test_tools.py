"""What the model gets from bili's tools."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.clients import Anthropic, Responses, contents, fact
from tests.scene import Scene, blocks_in, read


@pytest.fixture
def wire():
    return Anthropic


@pytest.mark.parametrize(
    ("written", "query"),
    [
        ("raise QuotaExceededError(bucket)", "QuotaExceededError"),
        ("raise QuotaExceededError(bucket)", "quota exceeded"),
        ("see src/billing/invoice_rows.py:212", "invoice_rows.py"),
        ("commit 9f3c2ab41d7e fixed it", "9f3c2ab"),
        ("数据库的端口已经改成五四三三了", "数据库端口"),
        ("retry NOT allowed AND logged", '"retry" NOT (allowed* AND ^logged: -'),
    ],
)
def test_search_finds_folded_text_by_any_kind_of_query(scene, written, query):
    scene.client.outputs["needle"] = f"{contents('hay', 2000)}\n{written}\n{contents('straw', 2000)}"
    scene.ask("Begin.", read("needle"))
    scene.bury()

    assert written in scene.use("search_context", query=query, limit=1)


def test_decompress_gives_the_same_originals_each_time(scene):
    scene.bury()

    first = scene.use("decompress", blockId="b1")

    assert contents("file0.txt", 3000) in first and "page 2" in first
    assert scene.use("decompress", blockId="B1") == first
    assert fact("file1.txt") in scene.use("decompress", blockId="b1", page="2")


def test_a_distilled_block_opens_to_blocks_or_to_originals(scene):
    scene.bury(files=14)
    scene.bury(files=14, name="more")
    first, *_, last = blocks_in(scene.last)
    scene.use("compress", content=[{"startId": first, "endId": last, "summary": "Files about herons were read."}])
    distilled = re.search(r'id="(b\d+)" refs="[\w-]+" tier="2"', scene.last.text)[1]

    assert "<bili-block" in scene.use("decompress", blockId=distilled)
    assert contents("file0.txt", 3000) in scene.use("decompress", blockId=distilled, full=True)


@pytest.mark.parametrize(
    ("tool", "arguments", "says"),
    [
        ("decompress", {"blockId": "b99"}, "There is no 'b99'"),
        ("decompress", {"blockId": "m00999"}, "has no m00999"),
        ("decompress", {"blockId": "m00001", "page": 9}, "has 1 page"),
        ("decompress", {}, "missing required field `blockId`"),
        ("search_context", {"query": ["a", "list"]}, "Expected `str`"),
        ("search_context", {"query": "?!"}, "Nothing matches"),
    ],
)
def test_a_wrong_call_is_told_what_is_wrong(scene, tool, arguments, says):
    assert says in scene.use(tool, **arguments)


def test_status_lists_the_blocks_and_the_sizes(scene):
    scene.bury()

    status = scene.use("acp_status")

    assert "a window of 40000. Past 30000" in status
    assert all(f"folded into {block} " in status for block in blocks_in(scene.last))
    assert int(re.search(r"about (\d+) tokens", status)[1]) == pytest.approx(scene.last.tokens, rel=0.1)


def test_the_official_mcp_client_can_list_and_call_the_tools(start_bili, strict):
    scene = Scene(start_bili(), strict, Responses)
    scene.client.headers = {"thread-id": "thread-1"}
    scene.bury()
    server = StdioServerParameters(
        command=sys.executable, args=["-P", "-m", "bili_mitm.tools.mcp", str(scene.bili.proxy.data)]
    )

    async def talk():
        async with Client(server) as client:
            meta = {"x-codex-turn-metadata": {"thread_id": "thread-1"}}
            calls = [
                await client.call_tool("search_context", {"query": "keeper of file0"}, meta=m) for m in (meta, None)
            ]
            return await client.list_tools(), *calls

    listed, found, anonymous = asyncio.run(talk())

    assert {"search_context", "decompress", "acp_status"} <= {tool.name for tool in listed.tools}
    assert fact("file0.txt") in found.content[0].text
    assert anonymous.is_error


def test_the_mcp_server_answers_a_bad_request_under_its_id_and_goes_on(tmp_path):
    requests = ["not JSON", '{"id": 1, "method": "tools/call", "params": ["x"]}', '{"id": 2, "method": "ping"}']
    server = [sys.executable, "-P", "-m", "bili_mitm.tools.mcp", tmp_path]

    output = subprocess.run(server, input="\n".join(requests), capture_output=True, text=True, timeout=60).stdout

    answers = map(json.loads, output.splitlines())
    assert [(answer["id"], "error" in answer) for answer in answers] == [(None, True), (1, True), (2, False)]
