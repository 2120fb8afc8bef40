"""OpenCode and Pi compact by writing their history out as one message, which can be many times the window.

Such a transcript shares no item with its branch, but it quotes the branch line by line. That tells which it is,
and where in it the client's history ends: what the branch holds beyond that may have been abandoned by a rewind.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from bili_mitm import agents
from bili_mitm.archive.store import Entry
from bili_mitm.conversations.branches import Branch, Branches
from bili_mitm.conversations.matching import Match
from bili_mitm.folding.working_set.evidence import TELLING_LINE
from bili_mitm.items import Item, Kind, Role
from bili_mitm.wires.base import Request, Wire

LABEL = re.compile(r"^\[[A-Z][a-z ]+\]: ")  # who is speaking
RESULT_CHARS = 2000  # both cut a result here
LINE_CHARS = 200  # by which a line is known
LEAST_LINES = 3  # to be quoted from after the opening, which two conversations may share


@dataclass(frozen=True, kw_only=True)
class Source(Match):
    """The branch that a transcript was written from."""

    length: int  # so many of its items are in the transcript. The client keeps the others, or has given them up.
    at: int  # the position of the message that holds it
    before: str  # that message up to the transcript
    after: str  # and from where the branch's history has no more of it: a last reply has never been sent back


class Trace(NamedTuple):
    """What a transcript shows of one stored item."""

    role: Role
    quoted: set[str]  # its telling lines that the transcript has
    missing: bool  # it is a prompt, and the transcript lacks it


def source(branches: Branches, wire: Wire, request: Request) -> Source | None:
    """Of the branches under the client's id, the one that holds most of the transcript; the newest, among equals."""
    if not (located := locate(wire, request)):
        return None
    at, found = located
    store, quotes, lines = branches.archive.store, quotes_in(found[1]), set(lines_in(found[1]))

    @cache
    def trace(original: int) -> Trace:
        item = store.item(original)
        prompts = [first_line(part.text) for part in item.of(Kind.PROMPT)]
        # A client may send a tool's image as a message of the user's, which its transcript leaves out.
        missing = bool(prompts) and lines.isdisjoint(prompts) and not item.of(Kind.MEDIA)
        return Trace(item.role, quotes.keys() & lines_of(item), missing)

    best: Branch | None = None
    held: dict[str, int] = {}
    entries: list[Entry] = []
    for branch in map(branches.get, store.of_session(request.session_id)):
        if best and branch.keys[:2] != best.keys[:2]:
            continue  # only a fork of it can hold more, so the histories before earlier compactions need no reading
        replies = branches.archive.replies.own(branch.id, len(branch.entries))
        own = branch.entries + [entry for reply in replies for entry in reply.entries]
        positions = positions_in(own, trace)
        if len(positions) > max(len(held), len(quotes) // 2):
            best, held, entries = branch, positions, own
    if not best or not (sent := {line: position for line, position in held.items() if position < len(best.entries)}):
        return None
    rest = set(lines_in(found[1][max(quotes[line] for line in held) :]))
    end = max(held.values()) + 1
    end += short_items((store.item(entry.original) for entry in entries[end:]), rest)
    before, after = found.string[: found.start(1)], found.string[found.start(1) + max(quotes[line] for line in sent) :]
    length = max(sent.values()) + 1
    return Source(best, 0, last_ref=entries[end - 1].ref, length=length, at=at, before=before, after=after)


def locate(wire: Wire, request: Request) -> tuple[int, re.Match[str]] | None:
    """The message with the transcript. It need not be the last: on Claude, Pi's settings follow it."""
    for at, item in enumerate(map(wire.item, request.items)):
        for form in agents.TRANSCRIPTS:
            if item.editable and (found := form.match(item.editable[-1].text)):
                return at, found
    return None


def quotes_in(written: str) -> dict[str, int]:
    """The telling lines of a transcript, each with the offset at which it first ends."""
    quotes: dict[str, int] = {}
    for found in re.finditer(".+", written):
        line = first_line(LABEL.sub("", found[0]))
        if len(line) >= TELLING_LINE and not found[0].startswith(agents.TRANSCRIPT_NOTATION):
            quotes.setdefault(line, found.end())
    return quotes


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0].strip()[:LINE_CHARS]


def lines_in(written: str) -> list[str]:
    """All the lines of a transcript, without the speakers' labels."""
    return [first_line(LABEL.sub("", line)) for line in written.split("\n")]


def lines_of(item: Item, *kinds: Kind) -> list[str]:
    """Those of an item that a transcript would have, from its parts of some kinds or of all."""
    parts = item.of(*kinds) if kinds else item.parts
    texts = (part.text[:RESULT_CHARS] if part.kind is Kind.RESULT else part.text for part in parts)
    return [first_line(line) for text in texts for line in text.split("\n") if line.strip()]


def positions_in(entries: list[Entry], trace: Callable[[int], Trace]) -> dict[str, int]:
    """Where a branch first has each quoted line. Empty if they do not show that it is the one quoted."""
    positions: dict[str, int] = {}
    opening = len(entries)
    for at, entry in enumerate(entries):
        role, quoted, missing = trace(entry.original)
        if role is Role.ASSISTANT:
            opening = min(opening, at)
        if missing and sum(position >= opening for position in positions.values()) >= LEAST_LINES:
            break  # lines further on are there by chance, such as those of a file that was read again
        for line in quoted:
            positions.setdefault(line, at)
    return positions if sum(at >= opening for at in positions.values()) >= LEAST_LINES else {}


def short_items(following: Iterable[Item], rest: set[str]) -> int:
    """How many of the items after the last telling line are in the rest of the transcript."""
    count = 0
    for number, item in enumerate(following, 1):
        lines = lines_of(item, Kind.PROMPT, Kind.TEXT, Kind.RESULT, Kind.NOTICE)
        if not rest.issuperset(lines):
            break
        count = number if lines else count
    return count
