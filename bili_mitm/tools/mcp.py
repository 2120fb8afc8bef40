"""The MCP server that an agent starts: `python -P -m bili_mitm.tools.mcp DATA_DIR`.

It only lists the tools and hands each call to the proxy, which knows the conversation. The agent waits for it at
every start, and the few methods below load many times faster than the official SDK.

It speaks both forms of the protocol. Up to revision 2025-11-25 a client opens with `initialize`. From 2026-07-28 there
is no handshake: each request names its revision in `_meta`, and a client may ask `server/discover` what there is.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import psutil

from bili_mitm import __version__, wording
from bili_mitm.daemon import records
from bili_mitm.errors import BiliError
from bili_mitm.items import Image

STATELESS_REVISIONS = ("2026-07-28",)
HANDSHAKE_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
REVISION = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS, UNSUPPORTED_REVISION = -32600, -32601, -32602, -32022

ABOUT = {"name": "bili", "version": __version__}
CAPABILITIES: dict[str, Any] = {"tools": {}}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}  # which tools there are depends on the run and on the user's config
ANCESTORS = "bili/ancestors"  # in a call's `_meta`: the processes above this one, which tell whose agent it serves

type Responder = Callable[[str, dict[str, Any]], dict[str, Any]]
"""Given a method and its parameters, returns a JSON-RPC `result` or `error`."""


def result(text: str, images: Iterable[Image] = (), *, error: bool = False) -> dict[str, Any]:
    shown = [{"type": "image", "data": image.data, "mimeType": image.media_type} for image in images]
    return {"content": [{"type": "text", "text": text}, *shown], "isError": error}


def failure(code: int, message: str, **more: Any) -> dict[str, Any]:
    return {"error": {"code": code, "message": message} | more}


def call(params: dict[str, Any]) -> Any:
    """After an upgrade two proxies may run, so each is asked until one has seen the call."""
    meta = (params.get("_meta") or {}) | {ANCESTORS: [process.pid for process in psutil.Process().parents()]}
    asked = {"name": params.get("name"), "arguments": params.get("arguments") or {}, "meta": meta}
    answer = result("bili's proxy is not running, so this conversation has not been archived.", error=True)
    for record in records.running():
        try:
            answer = json.loads(record.call("POST", "/__bili/tool", json.dumps(asked).encode()))
        except BiliError as error:
            answer = result(f"bili cannot answer: {error}", error=True)
        else:
            if not answer.pop("unknown", False):
                break
    return answer


def respond(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method:
        case "initialize":
            asked = params.get("protocolVersion")
            revision = asked if asked in HANDSHAKE_REVISIONS else HANDSHAKE_REVISIONS[0]
            return {"result": {"protocolVersion": revision, "capabilities": CAPABILITIES, "serverInfo": ABOUT}}
        case "server/discover":
            return {"result": {"supportedVersions": STATELESS_REVISIONS, "capabilities": CAPABILITIES}}
        case "tools/list":
            # They change nothing of the user's, so an agent may run them in plan mode and without asking.
            harmless = {"annotations": {"readOnlyHint": True, "openWorldHint": False}}
            tools = [{"name": t.name, "description": t.description, "inputSchema": t.schema} for t in wording.tools()]
            return {"result": {"tools": [tool | harmless for tool in tools]}}
        case "tools/call":
            return {"result": call(params)}
        case "ping":
            return {"result": {}}
    return failure(NO_SUCH_METHOD, f"Method not found: {method}")


def in_its_revision(answer_to: Responder, method: str, params: dict[str, Any]) -> dict[str, Any]:
    """Checks what a stateless request must carry, and adds what its result must. Any other is answered as it is."""
    meta = params.get("_meta") or {}
    revision = meta.get(REVISION)
    if method == "initialize" or (method != "server/discover" and revision in (None, *HANDSHAKE_REVISIONS)):
        return answer_to(method, params)
    if not isinstance(revision, str) or CLIENT_CAPABILITIES not in meta:
        return failure(INVALID_PARAMS, f"_meta must hold {REVISION} and {CLIENT_CAPABILITIES}")
    if revision not in STATELESS_REVISIONS:
        versions = {"supported": STATELESS_REVISIONS + HANDSHAKE_REVISIONS, "requested": revision}
        return failure(UNSUPPORTED_REVISION, "Unsupported protocol version", data=versions)
    answer = answer_to(method, params)
    if "result" not in answer:
        return answer
    caching = UNCACHED if method in ("server/discover", "tools/list") else {}
    return {"result": answer["result"] | caching | {"resultType": "complete", "_meta": {SERVER_INFO: ABOUT}}}


def serve(answer_to: Responder) -> None:
    for line in filter(bytes.strip, sys.stdin.buffer):
        asked = None  # an error must bear the id, or the agent goes on waiting
        try:
            message = json.loads(line)
            if "id" not in message or "method" not in message:
                continue
            asked = message["id"]
            answer = in_its_revision(answer_to, message["method"], message.get("params") or {})
        except (ValueError, TypeError, AttributeError) as error:
            answer = failure(INVALID_REQUEST, f"Invalid request: {error}")
        print(json.dumps({"jsonrpc": "2.0", "id": asked} | answer), flush=True)


if __name__ == "__main__":
    os.environ["BILI_DATA_DIR"] = sys.argv[1]  # Codex gives its MCP servers hardly any environment
    serve(respond)
