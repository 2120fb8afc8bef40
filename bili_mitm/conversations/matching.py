"""Compares a request's history with a stored branch, item by item."""

from dataclasses import dataclass
from itertools import compress, count
from operator import ne

from bili_mitm.archive.store import Store
from bili_mitm.conversations.branches import Branch, chains
from bili_mitm.items import Item, Kind, Outline
from bili_mitm.wires.base import Request, Wire

PLACEHOLDER_TOKENS = 100  # what a client leaves of a result can be longer than a short result was


@dataclass(frozen=True)
class Match:
    """The branch that a history continues, and how."""

    branch: Branch
    shared: int  # the history begins with so many of its items. With none, the client has compacted it.
    extends: bool = False  # those were all that the branch had
    changed: tuple[int, ...] = ()  # the shared positions at which the client sends another version than last time
    last_ref: int = 0  # with no shared items, the last of the branch's refs that the history goes on from
    attached: bool = False  # the user has given the branch to a new conversation as its memory


@dataclass(frozen=True)
class Incoming:
    """A request's history, ready to be compared."""

    wire: Wire
    request: Request
    outlines: list[Outline]
    keys: list[int]

    def item(self, at: int) -> Item:
        return self.wire.item(self.request.items[at])


def compare(store: Store, branch: Branch, incoming: Incoming) -> Match:
    """How far the two agree. They still do where the client has shortened an old item."""
    outlines, length = incoming.outlines, len(branch.keys)
    if incoming.keys[:length] == branch.keys:
        return Match(branch, length, extends=True)
    shared, changed, blanked = min(length, len(outlines)), [], []
    for at in compress(count(), map(ne, incoming.keys, branch.keys)):
        if not _is_version(branch, at, outlines[at]):
            if not _may_be_blanked(store, branch, at, incoming):
                shared = at
                break
            blanked.append(at)
        changed.append(at)
    # Another result for the same call is a blanked one only if the model's next reply is the same. Otherwise the
    # client has run the call again. The reply to the branch's last items is not among them yet.
    known = min(shared + (shared == length), len(outlines))
    last_reply = next((at for at in reversed(range(known)) if outlines[at].reply), 0)
    shared = next((at for at in blanked if at > last_reply), shared)
    return Match(branch, shared, shared == length, tuple(at for at in changed if at < shared))


def _is_version(branch: Branch, at: int, outline: Outline) -> bool:
    """Whether it is the item as first sent, or one that says it was rewritten and is the same but for that."""
    entry, before = branch.entries[at], branch.entries[at - 1].chain if at else 0
    return outline.key == entry.key or (outline.rewritten and chains([outline], before) == [entry.chain])


def _may_be_blanked(store: Store, branch: Branch, at: int, incoming: Incoming) -> bool:
    """Whether it answers calls with less than the stored item did, and adds no words of the user's."""
    outline, entry = incoming.outlines[at], branch.entries[at]
    if not outline.answers or outline.tokens > max(entry.tokens, PLACEHOLDER_TOKENS * len(outline.answers)):
        return False
    return not outline.prompt or _prompts(incoming.item(at)) <= _prompts(store.item(entry.original))


def _prompts(item: Item) -> set[str]:
    return {part.text for part in item.of(Kind.PROMPT)}
