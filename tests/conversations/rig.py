"""The real engine and archive with no sockets, so that a test can make hundreds of requests in a second."""

import json
import re
import uuid
from dataclasses import replace

from bili_mitm import unpack_capsule
from bili_mitm.archive.bundle import gather
from bili_mitm.config import Config
from bili_mitm.engine import events
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.export.capsules import export_capsule
from bili_mitm.export.document import document
from bili_mitm.models import counting
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires import wire_for
from bili_mitm.wires.base import Purpose
from tests.postgres import archive_at


class Rig:
    def __init__(self, folder, config=None):
        self.folder, self.config = folder, config or Config()
        self.engine = Engine(archive_at(folder), counting.Counter())

    @property
    def archive(self):
        return self.engine.archive

    def restart(self):
        self.archive.close()
        self.engine = Engine(archive_at(self.folder), counting.Counter())

    def count(self, table):
        return self.archive.database.rows(f"SELECT count(*) FROM {table}")[0][0]

    def stored(self):
        """The text of each original."""
        return [self.archive.store.item(row).text for (row,) in self.archive.database.rows("SELECT id FROM originals")]


class Agent:
    """A client whose model says what the test tells it to."""

    def __init__(self, rig, kind, *, session=True, parent=None, project=""):
        self.rig, self.kind, self.parent, self.project = rig, kind, parent, project
        self.client = kind("http://provider.test")
        self.wire = wire_for(self.client.path().partition("?")[0])
        self.session = uuid.uuid4().hex if session is True else session or ""
        self.history, self.branch, self.sent = [], None, None

    def fork(self, length=None):
        other = Agent(self.rig, self.kind, session=bool(self.session), project=self.project)
        other.history = self.history[:length]
        return other

    def request(self, reply=(), *, purpose=Purpose.TURN, history=None, complete=True, attached=()):
        """Send the history, and have the provider answer with these items."""
        self.client.history = self.history if history is None else history
        url, body = self.client.base + self.client.path(), json.dumps(self.client.body()).encode()
        parent = self.parent.session if self.parent else ""
        request = replace(
            self.wire.read(url, {}, body), session_id=self.session, parent_session_id=parent, purpose=purpose
        )
        runner = self.rig.engine.begin(self.wire, request, Origin(url, {}, self.rig.config, "", self.project, attached))
        self.sent = (runner.command.body or body).decode()
        raws = [json.dumps(item, separators=(",", ":")).encode() for item in reply]
        runner.handle(events.Accepted(), events.ReplyEnded(raws, complete=complete), events.Emitted())
        assert runner.turn.problems == []
        if purpose is Purpose.TURN:
            self.branch = runner.branch.id

    def say(self, prompt, answer="Done.", **options):
        if prompt:
            self.history.append(self.client.user(prompt))
        self.request(reply := self.words(answer), **options)
        self.history += reply

    def read(self, output, prompt="", call_id=None, name="a.txt"):
        """One step of a tool loop. The result goes with the next request."""
        if prompt:
            self.history.append(self.client.user(prompt))
        self.request(reply := self.call(call_id := call_id or f"call_{uuid.uuid4().hex}", name))
        self.history += [*reply, *self.client.results([(call_id, "Read", output)])]

    def compact(self, summary, keep=0):
        older, kept = self.history[: len(self.history) - keep], self.history[len(self.history) - keep :]
        self.request(self.words(summary), purpose=Purpose.COMPACTION, history=[*older, self.client.user("Summarise.")])
        self.history = [self.client.user(f"Earlier: {summary}"), *kept]

    def words(self, text):
        if self.wire.name == "gemini":
            return [{"role": "model", "parts": [{"text": text}]}]
        if self.wire.name == "chat":
            return [{"role": "assistant", "content": text}]
        kind = "text" if self.wire.name == "anthropic" else "output_text"
        return [{"role": "assistant", "content": [{"type": kind, "text": text}]}]

    def call(self, call_id, name):
        arguments = {"file_path": name}
        function = {"name": "Read", "arguments": json.dumps(arguments)}
        block = {"type": "tool_use", "id": call_id, "name": "Read", "input": arguments}
        forms = {
            "anthropic": {"role": "assistant", "content": [block]},
            "responses": {"type": "function_call", "call_id": call_id} | function,
            "chat": {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
            "gemini": {
                "role": "model",
                "parts": [{"functionCall": {"id": call_id, "name": "Read", "args": arguments}}],
            },
        }
        return [forms[self.wire.name]]

    @property
    def conversation(self):
        return self.rig.archive.store.branch(self.branch).conversation

    def use(self, tool, **arguments):
        try:
            return self.rig.engine.call_tool(self.branch, tool, arguments).text
        except ToolError as error:
            return str(error)

    def finds(self, word):
        return word in self.use("search_context", query=word).replace(f'"{word}"', "")

    def opened(self):
        """All that `decompress` gives, when asked for every message of every conversation in the archive."""
        names = [name for (name,) in self.rig.archive.database.rows("SELECT DISTINCT subagent FROM delegations")]
        pages = []
        for suffix in ("", *(f"@{name}" for name in names)):
            number = 1
            while "<bili-originals" in (page := self.use("decompress", blockId=f"m1-m99999{suffix}", page=number)):
                pages.append(page)
                number += 1
        return "\n".join(pages)

    def exported(self, *, full=False):
        archive, name = self.rig.archive, self.conversation
        capsule = gather(archive, name, full=True) if full else unpack_capsule(export_capsule(archive, name))
        return str([capsule, document(archive, archive.ledger.head(name), full=full)])


def marks(text):
    return {int(number) for number in re.findall(r"\bmark(\d+)x\b", text)}
