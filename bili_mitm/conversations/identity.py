"""Finds the branch that a history continues, by its content. The client's id only says where to look first.

A match opens the branch's past to the request, so items in common are not enough: many sessions open with the same
greeting. One of these must show that they are not there by chance:

- the client's id is the same, and the history goes beyond the opening or has not left it;
- they hold a call with a random id;
- they are several exchanges of some length, in the same project;
- neither has an id, and the history is exactly the branch's next step, in the same project and standing context.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bili_mitm.conversations import compaction
from bili_mitm.conversations.branches import Branch, Branches, chains
from bili_mitm.conversations.matching import Incoming, Match, compare
from bili_mitm.conversations.replies import find_echo, reply_spans
from bili_mitm.items import Item, Kind, Outline, opening_length
from bili_mitm.wires.base import Request, Wire

RECENT_ITEMS = 64  # how near the end of one history another is expected to go on from it
SMALL_TALK_REPLIES, SMALL_TALK_TOKENS = 2, 500  # so much may be the same in any two conversations, after a greeting
# Some servers count their calls instead (call_0, functions.read:3), and a wire names those without an id (read#1).
COUNTED = re.compile(r"[#:]\d+$")
LONG_RUN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{8,}")
LEAST_VARIETY = 5  # different characters in such a run


def find(branches: Branches, wire: Wire, request: Request, outlines: list[Outline], project: str = "") -> Match | None:
    incoming = Incoming(wire, request, outlines, [outline.key for outline in outlines])
    judge = Kinship(branches, incoming, project)
    match = judge.best(_one_step_back(branches, incoming))
    if match and judge.is_one_step(match) and not judge.is_doubtful(match):
        return match
    candidates = [*([match.branch] if match else []), *map(branches.get, _stored_candidates(branches, incoming))]
    return judge.best(candidates) or compaction.continued(branches, incoming)


def start_was_rewritten(branches: Branches, outlines: list[Outline], match: Match | None) -> bool:
    """Whether a history that opens anew goes on from the end of a recent, shorter one."""
    keys = {outline.key for outline in outlines[opening_length(outlines) :][-RECENT_ITEMS:]}
    # Where its conversation is known, only that counts: another may end alike.
    conversation = match.branch.conversation if match and match.last_ref and not match.attached else ""
    return branches.archive.heads.recently_ended_in(keys, len(outlines), conversation)


def _one_step_back(branches: Branches, incoming: Incoming) -> list[Branch]:
    """The usual request adds a reply and its answers to a branch under its id. These end as such a branch would."""
    start = max(0, len(incoming.keys) - RECENT_ITEMS)
    start = next((span.stop - 1 for span in reply_spans(incoming.outlines, start)[-2:-1]), start)
    keys = dict(enumerate(incoming.keys[start:], start + 1))
    return list(map(branches.at, branches.archive.heads.ending_in(incoming.request.session_id, keys))) if keys else []


def _stored_candidates(branches: Branches, incoming: Incoming) -> list[int]:
    """The branches under the id, those that end near the history's end, and those that share the most with it."""
    store, hashes = branches.archive.store, chains(incoming.outlines)
    found = [*store.of_session(incoming.request.session_id), *store.ending_in(hashes[-RECENT_ITEMS:])]
    opening = opening_length(incoming.outlines)
    if opening < len(hashes) and store.holding(hashes[opening]):
        held = bisect_left(hashes, True, opening + 1, key=lambda chain: not store.holding(chain))
        found += (holders := store.holding(hashes[held - 1]))
        if any(outline.answers for outline in incoming.outlines[held : held + 1]):
            found += store.beside(holders)  # a blanked result changes all the hashes after it
    return list(dict.fromkeys(found))


def has_random_id(outlines: Iterable[Outline]) -> bool:
    calls = (call for outline in outlines for call in outline.calls if not COUNTED.search(call))
    return any(len(set(run)) >= LEAST_VARIETY for call in calls for run in LONG_RUN.findall(call))


@dataclass(frozen=True)
class Kinship:
    """Judges which branches a history is related to, and not merely like."""

    branches: Branches
    incoming: Incoming
    project: str

    def best(self, candidates: Sequence[Branch]) -> Match | None:
        store, session_id = self.branches.archive.store, self.incoming.request.session_id
        usable = (branch for branch in candidates if branch.wire == self.incoming.wire.name and not branch.head.side)
        matches = [match for branch in usable if self._is_related(match := compare(store, branch, self.incoming))]
        if len(matches) > 1 and not session_id:  # sessions that run alike each keep to their own branch
            matches = [match for match in matches if not match.changed and self._echoes_reply(match)] or matches
        return max(
            matches, key=lambda m: (m.shared, m.branch.session_id == session_id, m.extends, not m.changed), default=None
        )

    def is_one_step(self, match: Match) -> bool:
        """Whether the history is the whole branch, and then one reply at most."""
        return match.extends and len(reply_spans(self.incoming.outlines, match.shared)) <= 1

    def is_doubtful(self, match: Match) -> bool:
        """Whether its changed results may be those of another session, which got the same replies to other results."""
        if not match.changed or self._has_same_id(match):
            return False
        return not has_random_id(self.incoming.outlines[match.changed[0] : match.shared])

    def _is_related(self, match: Match) -> bool:
        outlines, shared = self.incoming.outlines, match.shared
        if not shared or (self.is_doubtful(match) and not match.extends and not has_random_id(outlines[:shared])):
            return False
        if outlines[0].rewritten and outlines[0].key != match.branch.entries[0].key:  # it has lost its first prompt
            has_calls = any(outline.calls for outline in outlines[:shared])
            return has_random_id(outlines[:shared]) or (has_calls and self._has_same_id(match))
        opening = opening_length(outlines)
        if self._has_same_id(match):
            return shared > opening or (match.extends and shared == opening)
        if shared < opening or has_random_id(outlines[:shared]):
            return shared > opening
        project = self.branches.archive.store.about(match.branch.conversation).project
        if project and self.project and project != self.project:
            return False
        return self._is_more_than_small_talk(shared) or self._is_next_step(match, opening, project)

    def _has_same_id(self, match: Match) -> bool:
        return match.branch.session_id == self.incoming.request.session_id != ""

    def _is_more_than_small_talk(self, shared: int) -> bool:
        outlines = self.incoming.outlines
        replies = [span for span in reply_spans(outlines, 0, shared) if not outlines[span.start].pin]
        if len(replies) <= SMALL_TALK_REPLIES:
            return False
        said = (outline for outline in outlines[replies[0].stop : shared] if not outline.pin)
        return sum(outline.tokens - outline.thinking for outline in said) > SMALL_TALK_TOKENS

    def _is_next_step(self, match: Match, opening: int, project: str) -> bool:
        """A repeat of a mere opening is not: it may be a retry, or as well another session."""
        branch, outlines = match.branch, self.incoming.outlines
        has_id = branch.session_id and not self.branches.archive.store.is_fresh_import(branch.id)
        if has_id or self.incoming.request.session_id or not self.is_one_step(match) or project != self.project:
            return False
        if not reply_spans(outlines, match.shared):
            goes_on = match.shared > opening
        else:
            goes_on = self._echoes_reply(match) or not self.branches.archive.replies.after(branch.id, match.shared)
        return goes_on and (bool(project) or self._has_same_context(branch, opening))

    def _echoes_reply(self, match: Match) -> bool:
        incoming = self.incoming
        stored = self.branches.archive.replies.after(match.branch.id, match.shared) if self.is_one_step(match) else []
        return bool(find_echo(stored, incoming.wire, incoming.request.items, incoming.outlines, match.shared))

    def _has_same_context(self, branch: Branch, opening: int) -> bool:
        """Standing context is no part of an item's key, yet it is what tells one folder from another."""
        stored = (self.branches.archive.store.item(entry.original) for entry in branch.entries[:opening])
        return _context(stored) == _context(map(self.incoming.item, range(opening)))


def _context(items: Iterable[Item]) -> list[str]:
    return [part.text for item in items for part in item.of(Kind.CONTEXT)]
