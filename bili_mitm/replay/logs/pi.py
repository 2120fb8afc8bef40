"""Pi's sessions, as packages/coding-agent/docs/session-format.md in badlogic/pi-mono describes them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bili_mitm.replay.forms import FORMS, Said
from bili_mitm.replay.logs.tree import Compaction, Log, Message, Served, counted, folder, text_at
from bili_mitm.wires.rawjson import Json

WIRE_OF_API = {"anthropic": "anthropic", "bedrock": "anthropic", "responses": "responses", "google": "gemini"}


@dataclass
class Pi(Log):
    """Pi keeps messages in a form of its own. They are put in that of the wire which served most of its replies."""

    agent, command = "Pi", "pi"
    entries: dict[str, Message | None] = field(default_factory=dict)
    said: dict[Message, Said] = field(default_factory=dict)
    wires: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def folders(env: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
        usual = folder(env, "PI_CODING_AGENT_DIR", "~/.pi/agent") / "sessions"
        yield folder(env, "PI_CODING_AGENT_SESSION_DIR", str(usual)), "**/*.jsonl"

    @staticmethod
    def recognises(record: Json) -> bool:
        return (record.get("type") == "session" and "cwd" in record) or (
            record.get("type") == "message" and "message" in record
        )

    def take(self, record: Json) -> None:
        if "parentId" in record:  # the first version of the format is a plain list
            self.tip = self.entries.get(record["parentId"], self.tip) if record["parentId"] else None
        match record["type"]:
            case "session":
                self.session, self.project = text_at(record, "id"), text_at(record, "cwd")
            case "session_info":
                self.title = text_at(record, "name")
            case "message":
                self._message(record["message"], record.get("id") or "")
            case "custom_message" | "branch_summary":
                self._say(said("user", record.get("summary") or record["content"]))
            case "compaction":
                self.compact(self.tip, Compaction(str(record.get("summary") or "")))
        self.entries[record.get("id") or ""] = self.tip

    def _message(self, message: Json, entry: str) -> None:
        match message["role"]:
            case "assistant" if message.get("stopReason") not in ("error", "aborted"):  # Pi does not resend those
                usage, api = message.get("usage") or {}, str(message.get("api") or "anthropic")
                name = f"{entry} {message['timestamp']}" if "timestamp" in message else ""
                served = Served(name, str(message.get("model") or ""), output=counted(usage, "output"))
                served.input = counted(usage, "input", "cacheRead", "cacheWrite")
                served.cached = counted(usage, "cacheRead")
                self._say(said("assistant", message["content"]), served)
                self.wires[next((wire for word, wire in WIRE_OF_API.items() if word in api), "chat")] += 1
            case "toolResult":
                result = said("tool", message["content"])
                result.answers = (str(message["toolCallId"]), str(message.get("toolName") or ""))
                result.failed = bool(message.get("isError"))
                self._say(result)
            case "bashExecution" if not message.get("excludeFromContext"):
                self._say(said("user", f"$ {message['command']}\n{message.get('output') or ''}"))
            case "user" | "custom" | "hookMessage":
                self._say(said("user", message["content"]))

    def _say(self, words: Said, served: Served | None = None) -> None:
        self.said[self.add(self.tip, [], served)] = words

    def finish(self) -> None:
        self.wire = max(self.wires, key=self.wires.__getitem__, default="anthropic")
        for message, words in self.said.items():
            message.items = FORMS[self.wire].items(words)


def said(role: str, content: Any) -> Said:
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content

    def each(kind: str) -> list[Json]:
        return [block for block in blocks if block["type"] == kind]

    return Said(
        role,
        text="\n".join(block["text"] for block in each("text")),
        thinking="\n".join(block["thinking"] for block in each("thinking")),
        images=[(str(block["mimeType"]), str(block["data"])) for block in each("image")],
        calls=[(str(block["id"]), str(block["name"]), block.get("arguments") or {}) for block in each("toolCall")],
    )
