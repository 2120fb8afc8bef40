"""Answers a tool call that comes over MCP, from the conversation whose model made it. All of it runs on the worker.

Claude Code and Codex send an id with each call. Gemini CLI and OpenCode do not, but their call is one that the model
has just made, so it is in the newest reply of a conversation held by the agent that started the MCP server. If two
such replies hold the very same call, neither is taken.
"""

import os
from collections import Counter, OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bili_mitm import wording
from bili_mitm.engine.attempt import Snapshot
from bili_mitm.engine.pipeline import Engine
from bili_mitm.engine.toolbox import NOT_CARRIED
from bili_mitm.items import Kind
from bili_mitm.tools import mcp
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires.base import Purpose, Reply, Wire

RECENT_REPLIES = 1024
UNKNOWN = "bili does not know which conversation this call is from. Call again."
CONVERSATIONS = 256
AMBIGUOUS = (
    "Another conversation has made the very same call, so bili cannot tell whose this is. "
    "Call again in your next step, with other arguments if it happens twice."
)


@dataclass
class NewestReply:
    """A conversation's newest reply, which may still be arriving."""

    branch: int
    pid: int  # of the launcher or the agent; 0 if unknown
    wire: Wire
    reply: Reply
    prefix: str  # of the client's names for bili's tools
    answered: Counter[bytes] = field(default_factory=Counter)

    def has_pending(self, tool: str, call: bytes) -> bool:
        items = map(self.wire.item, self.reply.items() if self.reply.round else ())
        made = [part for item in items for part in item.of(Kind.CALL) if part.name == self.prefix + tool]
        return sum(_signature(tool, part.arguments) == call for part in made) > self.answered[call]


class PendingCalls:
    """Finds the branch of a call that carries no id, by the reply that has just made it."""

    def __init__(self) -> None:
        self._newest: OrderedDict[str, NewestReply] = OrderedDict()

    def note(self, conversation: str, newest: NewestReply) -> None:
        if newest.pid == os.getpid():  # the launch of `bili env`, whose clients may be any process
            newest.pid = 0
        self._newest[conversation] = newest
        self._newest.move_to_end(conversation)
        if len(self._newest) > CONVERSATIONS:
            self._newest.popitem(last=False)

    def claim(self, tool: str, arguments: Any, ancestors: Sequence[int]) -> int | None:
        """The branch that awaits this call. `ancestors` are the MCP server's, nearest first. Raises ToolError."""
        pids = {newest.pid for newest in self._newest.values()}
        own = next((pid for pid in ancestors if pid in pids), 0)
        call = _signature(tool, arguments)
        found = [newest for newest in self._newest.values() if newest.pid == own and newest.has_pending(tool, call)]
        if len(found) > 1:
            raise ToolError(AMBIGUOUS)
        if not found:
            return None
        found[0].answered[call] += 1
        return found[0].branch


def _signature(tool: str, arguments: Any) -> bytes:
    """Gemini CLI adds an argument of its own to every tool, so only bili's count."""
    known = {name for each in wording.tools() if each.name == tool for name in each.schema.get("properties", ())}
    given = arguments if isinstance(arguments, dict) else {}
    return msgspec.json.encode([tool, {name: given[name] for name in known & given.keys()}], order="sorted")


class McpCalls:
    """Ties each MCP call to its branch, by the replies that this proxy has relayed."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._replies: deque[tuple[list[str], int]] = deque(maxlen=RECENT_REPLIES)  # call ids, and their branch
        self._pending = PendingCalls()

    def expect(self, snapshot: Snapshot, reply: Reply, pid: int) -> None:
        """Note a reply that is about to arrive, since the client may run its calls before it has ended."""
        if not (snapshot.branch and snapshot.request.mcp_call):
            return
        self._replies.append((reply.call_ids, snapshot.branch.id))
        if snapshot.request.purpose is Purpose.TURN:
            prefix = snapshot.request.mcp_call.partition("{")[0]
            self._pending.note(
                snapshot.branch.conversation, NewestReply(snapshot.branch.id, pid, snapshot.wire, reply, prefix)
            )

    def answer(self, name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> dict[str, Any]:
        """An MCP result, marked `unknown` if this proxy does not carry the conversation. Raises ToolError."""
        branch = self._branch(name, arguments, meta)
        if branch is None:
            return mcp.result(UNKNOWN, error=True) | {"unknown": True}
        if name == "compress" and not self.engine.toolbox.carries(branch):
            return mcp.result(NOT_CARRIED, error=True) | {"unknown": True}
        answer = self.engine.call_tool(branch, name, arguments)
        return mcp.result(answer.text, answer.images)

    def _branch(self, name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> int | None:
        call_id = meta.get("claudecode/toolUseId") or meta.get("callId")
        thread = (meta.get("x-codex-turn-metadata") or {}).get("thread_id") or meta.get("threadId") or ""
        if not (call_id or thread):
            return self._pending.claim(name, arguments, meta.get(mcp.ANCESTORS) or [])
        replied = (branch for ids, branch in reversed(self._replies) if call_id in ids)
        return next(replied, None) or self.engine.archive.store.current_of_session(thread)
