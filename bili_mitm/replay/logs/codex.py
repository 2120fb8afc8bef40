"""Codex's rollouts: each item as it was sent, among events.

Until September 2025 a rollout had only a header and the bare items, with no model, times or usage. The first
versions wrote those as one JSON document.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from bili_mitm.replay.logs.tree import Compaction, Log, Message, Served, counted, folder, reply_id, seconds, text_at
from bili_mitm.wires.rawjson import Json

FOLDERS = ("sessions", "archived_sessions")
NEVER_SENT = ("ghost_snapshot",)
# Without envelopes: the keys of the header, of a note on the session's state and of a whole document; the items' types.
BARE_SIGNS = ({"id", "timestamp", "instructions"}, {"record_type"}, {"session", "items"})
BARE_CALLS = ("function_call", "local_shell_call", "custom_tool_call", "web_search_call")
BARE_ITEMS = ("message", "reasoning", *BARE_CALLS, *(f"{call}_output" for call in BARE_CALLS))


@dataclass
class Codex(Log):
    agent, command = "Codex", "codex"
    wire: str = "responses"
    model: str = ""
    reply: Message | None = None  # the newest
    turns: list[Message | None] = field(default_factory=list)  # what each turn began after

    @staticmethod
    def folders(env: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
        for name in FOLDERS:
            yield folder(env, "CODEX_HOME", "~/.codex") / name, "**/rollout-*.json*"

    @staticmethod
    def recognises(record: Json) -> bool:
        if "payload" in record:
            return record.get("type") in ("session_meta", "turn_context", "response_item")
        return record.get("type") in BARE_CALLS or any(record.keys() >= keys for keys in BARE_SIGNS)

    def take(self, record: Json) -> None:
        if "payload" in record:
            self._enveloped(record)
        elif "session" in record:
            self.time, self.session = seconds(record["session"].get("timestamp")), text_at(record["session"], "id")
            for item in record["items"]:
                self._item(item)
        elif record.get("type") in BARE_ITEMS:
            self._item(record)
        elif record.get("type") == "response_item" or not record.keys() & {"type", "id", "record_type"}:
            raise KeyError("payload")
        elif "instructions" in record:
            self.session = text_at(record, "id")

    def read_beside(self, path: Path) -> None:
        for home in (above.parent for above in path.absolute().parents if above.name in FOLDERS):
            with suppress(OSError):
                index = home / "session_index.jsonl"
                self.title = _names_in(index, index.stat().st_mtime_ns).get(self.session, self.title)

    def _introduce(self, meta: Json) -> None:
        self.session, self.project = text_at(meta, "id"), text_at(meta, "cwd")
        if isinstance(source := meta.get("source"), dict) and (kind := source.get("subagent")):
            spawn = kind.get("thread_spawn") or {} if isinstance(kind, dict) else {}
            self.parent = text_at(spawn, "parent_thread_id") or text_at(meta, "parent_thread_id", "session_id", "id")

    def _enveloped(self, record: Json) -> None:
        payload = record["payload"] or {}
        match record["type"], payload.get("type"):
            case "response_item", str(kind) if kind not in NEVER_SENT:
                # A subagent's log opens with a copy of its parent's history.
                self._item(payload, inherited=bool((record.get("metadata") or {}).get("inherited_user_message")))
            case "response_item", None:
                raise KeyError("type")
            case "session_meta", _ if not self.session:  # a fork's log repeats its parent's further on
                self._introduce(payload)
            case "turn_context", _:
                self.model = str(payload.get("model") or self.model)
            case "compacted", _:
                self.compact(self.tip, Compaction(str(payload.get("message") or "")))
            case "token_usage_record", _:
                self._count(payload["usage"])
            case "event_msg", kind:
                self._event(kind, payload)

    def _event(self, kind: str | None, payload: Json) -> None:
        match kind:
            case "thread_name_updated":
                self.title = text_at(payload, "thread_name")
            case "token_count":
                self._count((payload.get("info") or {}).get("last_token_usage") or {})
            case "task_started":
                self.turns.append(self.tip)
            case "thread_rolled_back" if undone := min(counted(payload, "num_turns"), len(self.turns)):
                self.tip, self.turns = self.turns[-undone], self.turns[:-undone]

    def _item(self, item: Json, *, inherited: bool = False) -> None:
        if not (item.get("role") == "assistant" or item["type"] == "reasoning" or item["type"].endswith("_call")):
            self.add(self.tip, [item])
            return
        if not self.reply or self.reply is not self.tip or (self.reply.served and self.reply.served.input):
            self.reply = self.add(self.tip, [], None if inherited else Served("", self.model))
        self.reply.items.append(item)
        if (served := self.reply.served) and not served.id:
            given = str(item.get("call_id") or item.get("id") or item.get("encrypted_content") or "")
            served.id = reply_id(given, *map(item.get, ("arguments", "input", "encrypted_content")))

    def _count(self, usage: Json) -> None:
        """Codex repeats a reply's usage, and reports that of a compaction, before the next reply."""
        if self.reply and (served := self.reply.served) and not served.input:
            served.input, served.output = counted(usage, "input_tokens"), counted(usage, "output_tokens")
            served.cached = counted(usage, "cached_input_tokens")


@lru_cache(1)
def _names_in(index: Path, _last_edit: int) -> dict[str, str]:
    """The threads' names by their ids. A later line replaces an earlier one."""
    names = {}
    for line in index.read_bytes().splitlines():
        with suppress(ValueError, AttributeError, RecursionError):
            record = json.loads(line)
            names[text_at(record, "id")] = text_at(record, "thread_name")
    return names
