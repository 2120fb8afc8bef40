"""Claude Code's logs: a line for each block, which names the line before it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from bili_mitm.agents.profile import SYSTEM_REMINDER
from bili_mitm.replay.logs.tree import Compaction, Log, Message, Served, Thread, counted, folder, reply_id, text_at
from bili_mitm.wires.rawjson import Json

INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
NO_REQUEST = "<synthetic>"  # the model of an error, or of a reply that Claude Code made up


@dataclass
class Claude(Log):
    agent, command = "Claude Code", "claude"
    wire: str = "anthropic"
    lines: dict[str, Message | None] = field(default_factory=dict)  # the message that each line is part of, or follows
    replies: dict[tuple[str, str], Message] = field(default_factory=dict)  # the newest, by chain and id
    results: dict[Message, Message] = field(default_factory=dict)  # by reply
    callers: dict[str, Message] = field(default_factory=dict)  # by the call's id
    tips: dict[str, Message | None] = field(default_factory=dict)  # of the main chain and of each sidechain
    is_renamed: bool = False  # the user has chosen its title
    system: dict[Message | None, Json] = field(default_factory=dict)  # a message as it was sent, by the last one in it

    @staticmethod
    def folders(env: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
        yield folder(env, "CLAUDE_CONFIG_DIR", "~/.claude") / "projects", "**/*.jsonl"

    @staticmethod
    def recognises(record: Json) -> bool:
        return "parentUuid" in record or (record.get("type") in ("user", "assistant") and "message" in record)

    def take(self, record: Json) -> None:
        kind, uuid = record.get("type"), record.get("uuid")
        self._note(record)
        if uuid in self.lines or not (uuid or kind in ("user", "assistant")):  # a resumed session repeats lines
            return
        chain = str(record.get("agentId") or "side") if record.get("isSidechain") else ""
        parent = self._parent(record, chain)
        if record.get("subtype") == "compact_boundary" and parent:
            trigger = (record.get("compactMetadata") or {}).get("trigger")
            parent = self.compact(parent, Compaction(asked=trigger == "manual" if trigger else None))
        elif record.get("isCompactSummary") and parent:
            compaction = parent.compaction or Compaction()
            compaction.summary = str(record["message"]["content"])
            parent = parent if parent.compaction else self.compact(parent, compaction)
        elif kind == "assistant":
            parent = self._reply(record["message"], parent, chain)
        elif kind == "user":
            parent = self._input(blocks_of(record["message"]["content"]), parent)
        elif rendered := record.get("rendered"):  # an attachment, as it was sent
            blocks = [block for piece in rendered for block in blocks_of(piece["content"])]
            parent = self.add(parent, [{"role": record.get("renderedRole") or "user", "content": blocks}])
        self.tips[chain] = parent
        if uuid:
            self.lines[uuid] = parent

    def _note(self, record: Json) -> None:
        """A fork's log opens with lines that may bear its parent's id."""
        self.session = text_at(record, "sessionId") or self.session
        self.project = self.project or text_at(record, "cwd")
        if record.get("type") == "api-request-blob" and (record.get("message") or {}).get("role") == "system":
            self.system.setdefault(self.tip, record["message"])
        if title := text_at(record, "customTitle"):
            self.title, self.is_renamed = title, True
        elif not self.is_renamed:
            self.title = text_at(record, "aiTitle") or self.title

    def threads(self) -> list[Thread]:
        return [
            Thread(f"{self.session}/{chain}", self.session, tip) if chain else Thread(self.session, "", tip)
            for chain, tip in self.tips.items()
            if tip
        ]

    def as_sent(self, messages: list[Message]) -> Iterator[tuple[Message, Json]]:
        """All between two replies goes as one message of the user's, and then one of the system's."""
        for is_reply, run in groupby(super().as_sent(messages), lambda pair: pair[1]["role"] == "assistant"):
            pairs = list(run)
            if is_reply:
                yield from pairs
                continue
            user, system = (
                [b for _, i in pairs if i["role"] == role for b in i["content"]] for role in ("user", "system")
            )
            if user:
                user.sort(key=lambda block: (block["type"] != "tool_result", not is_reminder(block)))
                yield pairs[-1][0], {"role": "user", "content": user}
            if sent := self.system.get(pairs[-1][0]):
                yield pairs[-1][0], sent
            elif system:
                yield pairs[-1][0], {"role": "system", "content": "\n\n".join(map(unwrapped, system))}

    def _parent(self, record: Json, chain: str) -> Message | None:
        """A line whose parent is lost follows the one before it."""
        name = record.get("parentUuid") or record.get("logicalParentUuid")
        restarts = record.get("subtype") == "compact_boundary"
        if not name and "parentUuid" in record and not restarts:
            return None
        parent = self.lines[name] if name in self.lines else self.tips.get(chain)
        return self.results.get(parent, parent) if parent else None

    def _reply(self, message: Json, parent: Message | None, chain: str) -> Message:
        blocks, usage = blocks_of(message["content"]), message.get("usage") or {}
        name, model = str(message.get("id") or ""), str(message.get("model") or "")
        hourly = bool((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
        served = Served(name, model, counted(usage, *INPUT), counted(usage, "output_tokens"), hourly)
        served.cached = counted(usage, "cache_read_input_tokens")
        reply = self.replies.get((chain, name)) if name else None
        if not (reply and continues(reply, parent, served.input, blocks)):
            reply = self.add(parent, [{"role": "assistant", "content": []}])
        self.replies[chain, name], reply.served = reply, None if model == NO_REQUEST else served
        reply.items[0]["content"] += blocks
        self.callers |= {block["id"]: reply for block in blocks if is_call(block)}
        return reply

    def _input(self, blocks: list[Json], parent: Message | None) -> Message:
        """The results of parallel calls hang from different lines, but were sent as one message."""
        answered = (self.callers.get(block.get("tool_use_id", "")) for block in blocks)
        reply = next(filter(None, answered), None)
        if not reply:
            return self.add(parent, [{"role": "user", "content": blocks}])
        if reply not in self.results:
            self.results[reply] = self.add(reply, [{"role": "user", "content": []}])
        self.results[reply].items[0]["content"] += blocks
        self.results[reply].time = self.time
        return self.results[reply]

    def finish(self) -> None:
        """Where one id stands for different replies, the request's size helps to tell a copy from a like reply."""
        replies = [(message, message.served) for message in self.messages if message.served]
        contents = [reply_id(served.id, without_thinking(message)) for message, served in replies]
        by_id = defaultdict(set)
        for (_, served), content in zip(replies, contents, strict=True):
            by_id[served.id].add(content)
        for (_, served), content in zip(replies, contents, strict=True):
            served.id = reply_id(content, served.input) if len(by_id[served.id]) > 1 else content


def without_thinking(reply: Message) -> list[Json]:
    return [block for block in reply.items[0]["content"] if "thinking" not in block["type"]]


def continues(reply: Message, parent: Message | None, size: int, blocks: list[Json]) -> bool:
    """Whether a line with this reply's id is more of it, and not a new reply that a relay gave the same id.

    Tools start while the reply still streams, so their results can stand between its lines. Then the usage tells:
    a later request is never the same size. With no usage yet, only further calls are taken to be more of it.
    """
    if parent is reply:
        return True
    while parent and parent is not reply and not parent.served:
        parent = parent.parent
    if parent is not reply or not reply.served or not any(map(is_call, reply.items[0]["content"])):
        return False
    return size == reply.served.input if reply.served.input else all(map(is_call, blocks))


def is_reminder(block: Json) -> bool:
    return str(block.get("text", "")).startswith(SYSTEM_REMINDER.opens)


def unwrapped(block: Json) -> str:
    return (
        str(block.get("text", ""))
        .strip()
        .removeprefix(SYSTEM_REMINDER.opens)
        .removesuffix(SYSTEM_REMINDER.closes)
        .strip()
    )


def is_call(block: Json) -> bool:
    return bool(block["type"] == "tool_use")


def blocks_of(content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not all(isinstance(block["type"], str) for block in content):
        raise TypeError("a block has no type")
    return content
