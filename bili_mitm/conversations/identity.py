"""Finds the branch that a history continues, by its content. The client's id only says where to look first."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from bili_mitm.archive.store import Store
from bili_mitm.conversations.branches import Branch, Branches, chains
from bili_mitm.items import Item, Kind, Outline, opening_length
from bili_mitm.wires.base import Request, Wire

RECENT_ITEMS = 64  # how near the end of one history another is expected to go on from it
ENDING = 400  # characters of a summary that identify it
TELLING = 40  # a shorter summary proves nothing without the client's id
SUMMARY = re.compile(r"<summary>((?:(?!<summary>).)*?)</summary>", re.S)


@dataclass(frozen=True)
class Match:
    """A history begins with `shared` of the branch's items. With none, the client has compacted that branch."""

    branch: Branch
    shared: int
    extends: bool = False  # those were all that the branch had
    attached: bool = False  # instead, the user has given the branch to a new conversation as its memory


def find(branches: Branches, wire: Wire, request: Request, outlines: list[Outline]) -> Match | None:
    keys = [outline.key for outline in outlines]
    opening = opening_length(outlines)

    def best(candidates: Sequence[Branch]) -> Match | None:
        matches = [match_with(b, outlines, keys) for b in candidates if b.wire == wire.name and not b.side]
        telling = [match for match in matches if is_telling(match, request.hint, outlines, opening)]
        return max(telling, key=lambda m: (m.shared, m.branch.hint == request.hint, m.extends), default=None)

    # The usual request adds a reply and its answers to a branch in memory.
    match = best([branch for branch in reversed(branches.recent.values()) if branch.hint == request.hint])
    if match and match.extends and replies(outlines[match.shared :]) <= 1:
        return match
    candidates = [match.branch] if match else []
    candidates += map(branches.get, stored_candidates(branches.archive.store, request.hint, outlines))
    return best(candidates) or compacted(branches, wire, request, outlines)


def stored_candidates(store: Store, hint: str, outlines: list[Outline]) -> list[int]:
    """The branches under the id, those that end near the history's end, and those that share the most with it."""
    hashes = chains(outlines)
    found = [*store.hinted(hint), *store.ending_in(hashes[-RECENT_ITEMS:])]
    held = bisect_left(hashes, True, key=lambda chain: not store.holding(chain))
    if held > opening_length(outlines):
        found += store.holding(hashes[held - 1])
    return list(dict.fromkeys(found))


def replies(outlines: Sequence[Outline]) -> int:
    """A run of the model's items counts as one."""
    return sum(is_reply for is_reply, _ in groupby(outline.reply for outline in outlines))


def match_with(branch: Branch, outlines: list[Outline], keys: list[int]) -> Match:
    shared = shared_length(branch, outlines, keys)
    return Match(branch, shared, extends=shared == len(branch.entries))


def shared_length(branch: Branch, outlines: list[Outline], keys: list[int]) -> int:
    if keys[: len(branch.keys)] == branch.keys:
        return len(branch.keys)
    for at, (entry, outline) in enumerate(zip(branch.entries, outlines, strict=False)):
        if entry.key != outline.key:
            before = branch.entries[at - 1].chain if at else 0
            if not outline.rewritten or chains([outline], before) != [entry.chain]:
                return at
    return min(len(branch.keys), len(keys))


def is_telling(match: Match, hint: str, outlines: list[Outline], opening: int) -> bool:
    """Whether the shared items show one conversation, and not two that merely open alike."""
    if outlines[0].rewritten and outlines[0].key != match.branch.keys[0]:
        return any(outline.calls for outline in outlines[: match.shared])
    return match.shared > opening or (match.extends and match.shared == opening and match.branch.hint == hint)


def start_was_rewritten(branches: Branches, outlines: list[Outline]) -> bool:
    """Whether a history that opens anew goes on from the end of a recent, shorter one."""
    keys = {outline.key for outline in outlines[opening_length(outlines) :][-RECENT_ITEMS:]}
    recent = (branch for branch in branches.recent.values() if not branch.side)
    return any(branch.keys[-1] in keys and len(branch.keys) < len(outlines) for branch in recent)


def ending_of(summary: Sequence[Item]) -> str:
    """What the client will keep of a summary, whichever way it trims it."""
    text = "\n".join(part.text for item in summary for part in item.of(Kind.TEXT, Kind.FIXTURE))
    return "".join((SUMMARY.findall(text) or [text])[-1].split())[-ENDING:]


def compacted(branches: Branches, wire: Wire, request: Request, outlines: list[Outline]) -> Match | None:
    """The branch whose relayed summary, or whose last round, this history has kept."""
    archive = branches.archive
    if handoffs := archive.views.handoffs():
        opening = (wire.item(raw) for raw in request.items[: opening_length(outlines)])
        text = "".join("".join(part.text.split()) for item in opening for part in item.parts)
        for handoff in sorted(handoffs, key=lambda handoff: handoff.hint != request.hint):
            if handoff.ending in text and (len(handoff.ending) >= TELLING or handoff.hint == request.hint != ""):
                return Match(branches.get(handoff.branch), 0)
    kept = {outline.key for outline in outlines if outline.answers}
    for branch in map(branches.get, archive.store.hinted(request.hint)):
        if kept.intersection(branch.keys[-RECENT_ITEMS:]):
            return Match(branch, 0)
    return None
