"""Answers a tool call that comes over MCP, from the conversation whose model made it, whichever proxy relayed that.

Claude Code and Codex send an id with each call. Gemini CLI and OpenCode do not, but their call is one that the model
has just made, so it is in the newest reply of a conversation held by the agent that started the MCP server. If two
such replies hold the very same call, neither is taken.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from bili_mitm import wording
from bili_mitm.archive.mcp_calls import Call
from bili_mitm.engine.pipeline import Engine
from bili_mitm.items import Kind, Part, hashed
from bili_mitm.tools import mcp
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires.base import Reply, Wire
from bili_mitm.wires.rawjson import MALFORMED
from bili_mitm.wording import names

AWAITED_SECONDS = 86_400  # a call with no id may wait long for the user's permission, but an abandoned one must lapse
OUR_NAME = re.compile(rb"bili(?<![a-z]bili)(?![a-z])")
UNKNOWN = "bili does not know which conversation this call is from. Call again."
AMBIGUOUS = (
    "Another conversation has made the very same call, so bili cannot tell whose this is. "
    "Call again in your next step, with other arguments if it happens twice."
)


class CallWatch:
    """Finds the calls to bili's MCP tools in a reply as it arrives, since the client may run them before it ends."""

    def __init__(self, wire: Wire, reply: Reply, pid: int) -> None:
        self._wire, self._reply = wire, reply
        self.pid = 0 if pid == os.getpid() else pid  # the launch of `bili env`, whose clients may be any process
        self._seen, self._begun = Counter[Call](), 0

    def new_calls(self, frames: bytes) -> list[Call]:
        """Given what the client is about to get. A call is new again when its arguments have become whole."""
        calls, before, self._begun = Counter[Call](), self._begun, len(self._reply.call_ids)
        # Reading the whole reply at each event would be slow. Bedrock's frames show no name, and Gemini's calls no id.
        if self._seen or self._begun > before or OUR_NAME.search(frames):
            with suppress(*MALFORMED):
                made = (call for raw in self._reply.items() for call in self._wire.item(raw).of(Kind.CALL))
                calls = Counter(map(_hashes, filter(names.calls_bili, made))) - self._seen
        self._seen += calls
        return list(calls.elements())


def _hashes(call: Part) -> Call:
    return Call(hashed(call.call_id), _signature(names.over_mcp(call.name), call.arguments))


def _signature(tool: str, arguments: Any) -> int:
    """Gemini CLI adds an argument of its own to every tool, so only bili's count."""
    known = {name for each in wording.tools() if each.name == tool for name in each.schema.get("properties", ())}
    given = arguments if isinstance(arguments, dict) else {}
    return hashed(msgspec.json.encode([tool, {name: given[name] for name in known & given.keys()}], order="sorted"))


class McpCalls:
    """Ties each MCP call to its branch, by the calls that the archive has of recent replies. It runs on the worker."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self._log = engine, engine.archive.mcp_calls

    def answer(self, name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> dict[str, Any]:
        """An MCP result, marked `unknown` if this archive does not carry the conversation. Raises ToolError."""
        branch = self._branch(name, arguments, meta)
        if branch is None:
            return mcp.result(UNKNOWN, error=True) | {"unknown": True}
        answer = self.engine.call_tool(branch, name, arguments)
        return mcp.result(answer.text, answer.images)

    def _branch(self, name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> int | None:
        call_id = meta.get("claudecode/toolUseId") or meta.get("callId")
        thread = (meta.get("x-codex-turn-metadata") or {}).get("thread_id") or meta.get("threadId") or ""
        if not (call_id or thread):
            return self._awaiting(_signature(name, arguments), meta.get(mcp.ANCESTORS) or [])
        replied = self._log.branch_of(hashed(call_id)) if call_id else None
        return replied or self.engine.archive.store.current_of_session(thread)

    def _awaiting(self, signature: int, ancestors: Sequence[int]) -> int | None:
        """The branch that awaits a call with no id. `ancestors` are the MCP server's, nearest first."""
        made = self._log.in_newest_replies(signature, time.time() - AWAITED_SECONDS)
        pids = {call.pid for call in made}
        own = next((pid for pid in ancestors if pid in pids), 0)
        pending = [call for call in made if call.pid == own and not call.answered]
        if len({call.branch for call in pending}) > 1:
            raise ToolError(AMBIGUOUS)
        with self.engine.archive.writing():
            return next((call.branch for call in pending if self._log.take(call.row)), None)
