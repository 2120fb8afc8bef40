"""Gemini CLI's chats: messages that later lines write again, patch or take back."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any

from bili_mitm.replay.logs.tree import Compaction, Log, Message, Served, counted, folder, seconds, text_at
from bili_mitm.wires.rawjson import Json

SUMMARY = "<state_snapshot>"


@dataclass
class Gemini(Log):
    agent, command = "Gemini CLI", "gemini"
    wire: str = "gemini"
    named: dict[str, Message] = field(default_factory=dict)
    results: dict[Message, Message] = field(default_factory=dict)  # by reply
    copying: bool = False  # after a summary it writes again, under new ids, the messages that it has kept
    project_hash: str = ""
    is_subagent: bool = False

    @staticmethod
    def folders(env: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
        yield folder(env, "GEMINI_CLI_HOME", "~") / ".gemini" / "tmp", "*/chats/**/*.json*"

    @staticmethod
    def recognises(record: Json) -> bool:
        return "projectHash" in record or record.get("type") == "gemini"

    def take(self, record: Json) -> None:
        if "$patch" in record:
            self.copying = False
            self._shorten([record["$patch"], *record["$patch"].get("updates", ())])
        elif "$rewindTo" in record:
            self.tip = self.named[record["$rewindTo"]].parent if record["$rewindTo"] in self.named else self.tip
        elif "type" in record:
            self._message(record)
        else:
            about = record.get("$set", record)
            self.session, self.title = (
                text_at(about, "sessionId") or self.session,
                text_at(about, "summary") or self.title,
            )
            self.project_hash = text_at(about, "projectHash") or self.project_hash
            self.is_subagent |= about.get("kind") == "subagent"
            listed = about.get("messages")  # the whole chat, in the older forms
            for message in listed or ():
                if message["id"] not in self.named:
                    self.time = seconds(message.get("timestamp"))
                    self._message(message)
            self.copying &= not listed

    def read_beside(self, path: Path) -> None:
        """Older versions keep only a hash of the project's path, which can at most be seen to be this folder's."""
        if self.is_subagent:  # its log is in a folder that is named after its parent
            self.parent = path.absolute().parent.name
            self.session = f"{self.parent}/{self.session}"
        if self.project_hash == sha256(os.fsencode(Path.cwd())).hexdigest():
            self.project = str(Path.cwd())
        for chats in (above for above in path.absolute().parents[:2] if above.name == "chats"):
            with suppress(OSError):
                self.project = (chats.parent / ".project_root").read_text(errors="replace").strip()

    def as_sent(self, messages: list[Message]) -> Iterator[tuple[Message, Json]]:
        """Contents of one role in a row go as one."""
        for role, run in groupby(super().as_sent(messages), lambda pair: pair[1]["role"]):
            pairs = list(run)
            if parts := [with_providers_id(part) for _, item in pairs for part in item["parts"]]:
                yield pairs[-1][0], {"role": role, "parts": parts}

    def _message(self, record: Json) -> None:
        parts, name = parts_of(record.get("content")), record["id"]
        self.copying &= "model" not in record
        if self.copying:
            return
        if record["type"] == "gemini":
            self._reply(record, parts)
        elif record["type"] != "user" or not parts or name in self.named:
            return
        elif self.tip and SUMMARY in str(parts[0].get("text", ""))[:10_000]:
            self.named[name], self.copying = self.compact(self.tip, Compaction(str(parts[0]["text"]))), True
        elif self.tip and answers(parts) and self.tip.parent and self.results.get(self.tip.parent) is self.tip:
            self.named[name], self.tip.items, self.tip.time = self.tip, [user(parts)], self.time
        else:
            self.named[name] = self.add(self.tip, [user(parts)])

    def _reply(self, record: Json, parts: list[Json]) -> None:
        calls, usage = record.get("toolCalls") or [], record.get("tokens") or {}
        if not any("functionCall" in part for part in parts):
            parts += [{"functionCall": {"id": c["id"], "name": c["name"], "args": c.get("args") or {}}} for c in calls]
        results = [part for call in calls for part in parts_of(call.get("result"))]
        served = Served(record["id"], str(record.get("model") or ""), counted(usage, "input"))
        served.output, served.cached = counted(usage, "output", "thoughts"), counted(usage, "cached")
        reply = self.named.get(record["id"]) or self.add(self.tip, [])
        self.named[record["id"]], reply.served = reply, served
        reply.items = [{"role": "model", "parts": [part for part in parts if not part.get("thought")]}]
        if results and (reply in self.results or reply is self.tip):
            self.results[reply] = self.results.get(reply) or self.add(reply, [])
            self.results[reply].items = [user(results)]
            self.results[reply].time = seconds(calls[-1].get("timestamp")) or self.time

    def _shorten(self, patches: list[Json]) -> None:
        """Old results are cut down from here on. Earlier requests held them whole, so the history is laid anew."""
        changed = {
            self.named[patch["id"]]: [user(parts)]
            for patch in patches
            if patch.get("id") in self.named and answers(parts := parts_of(patch.get("content")))
        }
        changed = {message: items for message, items in changed.items() if items != message.items}
        if not changed:
            return
        later, message = [], self.tip
        while message and changed:
            later.append((message, changed.pop(message, message.items)))
            message = message.parent
        copies, self.tip = {}, message
        for old, items in reversed(later):
            copies[old] = self.add(self.tip, items)
            copies[old].time, copies[old].line, copies[old].compaction = old.time, old.line, old.compaction
        self.named = {name: copies.get(message, message) for name, message in self.named.items()}
        self.results = {copies.get(reply, reply): copies.get(held, held) for reply, held in self.results.items()}


def parts_of(content: Any) -> list[Json]:
    pieces = content if isinstance(content, list) else [content]
    return [{"text": piece} if isinstance(piece, str) else dict(piece) for piece in pieces if piece]


def with_providers_id(part: Json) -> Json:
    """In its log, Gemini CLI puts the tool's name before a call's id."""
    for kind in ("functionCall", "functionResponse"):
        if isinstance(call := part.get(kind), dict) and "id" in call:
            return part | {kind: call | {"id": str(call["id"]).removeprefix(f"{call.get('name')}__")}}
    return part


def answers(parts: list[Json]) -> bool:
    return any("functionResponse" in part for part in parts)


def user(parts: list[Json]) -> Json:
    return {"role": "user", "parts": parts}
