"""Gives a conversation the title that its agent has had a model write. That request passes unchanged."""

import json
import re
from contextlib import suppress

from bili_mitm import printable
from bili_mitm.archive import Archive
from bili_mitm.items import Kind
from bili_mitm.wires.base import Purpose, Request, Wire
from bili_mitm.wires.rawjson import MALFORMED

# Claude Code and Codex ask for JSON whose first property is the title. OpenCode says so in its system prompt.
FORMATS = ("output_config", "output_format", "text")
SCHEMA = re.compile(rb'"properties":\s*\{\s*"title":')
GENERATOR = b"You are a title generator."
HEAD = 500  # bytes of a system prompt


def is_asked_for(request: Request) -> bool:
    if request.purpose is not Purpose.OTHER or not request.items:
        return False
    has_schema = any(SCHEMA.search(request.fields.get(name, b"")) for name in FORMATS)
    return has_schema or any(GENERATOR in bytes(raw[:HEAD]) for raw in (*request.preamble, *request.items[:1]))


def note(archive: Archive, wire: Wire, request: Request, latest: str, reply: bytes) -> None:
    """Codex asks under an id of its own. It means its `latest` conversation, if it quotes how that began."""
    try:
        store, answer = archive.store, wire.read_reply(reply)
    except MALFORMED:  # it was cut off
        return
    text = "".join(part.text for raw in answer.items() for part in wire.item(raw).of(Kind.TEXT))
    with suppress(ValueError, LookupError, TypeError):
        text = json.loads(text)["title"] or ""
    title = printable.title(archive.database.denylist.clean(str(text).encode(errors="replace").decode()))
    if not (title and answer.complete) or title.startswith("{"):
        return
    quoted = " ".join(wire.item(request.items[-1]).text.split())
    with archive.writing():
        if branch := store.current_of_session(request.session_id):
            store.set_title(store.conversation_of(branch), title)
        elif (began := archive.ledger.titles([latest]).get(latest)) and began in quoted:
            store.set_title(latest, title)
