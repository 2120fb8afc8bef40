"""OpenCode and Pi compact by writing their history out as one message, which can be many times the window.

Such a transcript shares no item with its branch, but it quotes the branch line by line. That tells which it is.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from bili_mitm.conversations.branches import Branch, Branches
from bili_mitm.conversations.identity import Match
from bili_mitm.folding.evidence import TELLING_LINE
from bili_mitm.items import Item, Kind, Role
from bili_mitm.wires.base import Request, Wire

# The second form is Pi's, for the earlier part of a turn that it cuts in two.
FORMS = (
    re.compile(r"(?:.*\n\n)?<conversation>\n((?s:.*))\n</conversation>"),
    re.compile(r"# Conversation\n((?s:.*))\n\n# Instructions\n"),
)
LABEL = re.compile(r"^\[[A-Z][a-z ]+\]: ")  # who is speaking
# Lines that quote nothing: a call in the agent's notation, and Pi's mark of a cut.
AGENTS_OWN = ("[Assistant tool call", "[... ")
RESULT_CHARS = 2000  # both cut a result here
LINE_CHARS = 200  # by which a line is known
LEAST_LINES = 3  # to be quoted from after the opening, which two conversations may share


@dataclass(frozen=True, kw_only=True)
class Source(Match):
    """The branch that a transcript was written from."""

    length: int  # so many of its items are in the transcript. The client keeps the others, or has given them up.
    at: int  # the position of the message that holds it
    before: str  # that message up to the transcript
    after: str  # and from where the branch has no more of it: a last reply has never been sent back


def source(branches: Branches, wire: Wire, request: Request) -> Source | None:
    """Of the branches under the client's id, the one that holds most of the transcript; the newest, among equals."""
    if not (located := locate(wire, request)):
        return None
    at, found = located
    store, quotes = branches.archive.store, quotes_in(found[1])

    @cache
    def quoted_from(original: int) -> tuple[Role, set[str]]:
        item = store.item(original)
        return item.role, quotes.keys() & lines_of(item)

    best: Branch | None = None
    held: dict[str, int] = {}
    for branch in map(branches.get, store.hinted(request.hint)):
        if best and branch.keys[:2] != best.keys[:2]:
            continue  # only a fork of it can hold more, so the histories before earlier compactions need no reading
        positions = positions_in(branch, quoted_from)
        if len(positions) > max(len(held), len(quotes) // 2):
            best, held = branch, positions
    if not best:
        return None
    before, after = found.string[: found.start(1)], found.string[found.start(1) + max(quotes[line] for line in held) :]
    return Source(best, 0, length=max(held.values()) + 1, at=at, before=before, after=after)


def locate(wire: Wire, request: Request) -> tuple[int, re.Match[str]] | None:
    """The message with the transcript. It need not be the last: on Claude, Pi's settings follow it."""
    for at, item in enumerate(map(wire.item, request.items)):
        for form in FORMS:
            if item.editable and (found := form.match(item.editable[-1].text)):
                return at, found
    return None


def quotes_in(written: str) -> dict[str, int]:
    """The telling lines of a transcript, each with the offset at which it first ends."""
    quotes: dict[str, int] = {}
    for found in re.finditer(".+", written):
        line = LABEL.sub("", found[0]).strip()[:LINE_CHARS]
        if len(line) >= TELLING_LINE and not found[0].startswith(AGENTS_OWN):
            quotes.setdefault(line, found.end())
    return quotes


def lines_of(item: Item) -> list[str]:
    """Those that a transcript would have."""
    texts = (part.text[:RESULT_CHARS] if part.kind is Kind.RESULT else part.text for part in item.parts)
    return [line.strip()[:LINE_CHARS] for text in texts for line in text.split("\n")]


def positions_in(branch: Branch, quoted_from: Callable[[int], tuple[Role, set[str]]]) -> dict[str, int]:
    """Where the branch first has each quoted line. Empty if they do not show that it is the one quoted."""
    positions: dict[str, int] = {}
    opening = len(branch.entries)
    for at, entry in enumerate(branch.entries):
        role, lines = quoted_from(entry.original)
        if role is Role.ASSISTANT:
            opening = min(opening, at)
        for line in lines:
            positions.setdefault(line, at)
    return positions if sum(at >= opening for at in positions.values()) >= LEAST_LINES else {}
