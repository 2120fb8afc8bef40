"""Finds the branch that a client has compacted, and how much of it the new history goes on from.

That is what was summarised, and then what the client has kept word for word. Whatever else the branch holds was
abandoned by a rewind before the compaction.
"""

from bisect import bisect_right

from bili_mitm.archive.views import RelayedSummary
from bili_mitm.conversations.branches import Branch, Branches
from bili_mitm.conversations.matching import Incoming, Match
from bili_mitm.conversations.replies import find_echo
from bili_mitm.items import Kind, Role, opening_length

KEPT_ITEMS = 64  # how near a branch's end the round is that a client keeps
LEAST_ENDING = 40  # a shorter summary proves nothing without the client's id


def continued(branches: Branches, incoming: Incoming) -> Match | None:
    """The branch whose relayed summary, or whose last round, this history has kept."""
    if handoff := _handoff(branches, incoming):
        return _keeping_tail(branches, incoming, handoff) or _summarised(branches, handoff)
    for branch in map(branches.get, branches.archive.store.of_session(incoming.request.session_id)):
        if _resends_import(branches, branch, incoming):
            return Match(branch, 0)
        if (start := _kept_result(branch, incoming)) is not None:
            return Match(branch, 0, last_ref=_last_kept(branches, branch, start, incoming))
    return None


def _resends_import(branches: Branches, branch: Branch, incoming: Incoming) -> bool:
    """Whether the history is all of an imported one again, in a form that its log did not tell exactly."""
    store = branches.archive.store
    if branch.head.clock or not store.is_fresh_import(branch.id):
        return False
    first_reply = next((e.key for e in branch.entries if store.item(e.original).role is Role.ASSISTANT), None)
    return first_reply in incoming.keys


def _kept_result(branch: Branch, incoming: Incoming) -> int | None:
    """The position of the first result near the branch's end that the history has too."""
    kept = {outline.key for outline in incoming.outlines if outline.answers}
    return next((at for at in range(len(branch.keys))[-KEPT_ITEMS:] if branch.keys[at] in kept), None)


def _handoff(branches: Branches, incoming: Incoming) -> RelayedSummary | None:
    session_id = incoming.request.session_id
    if not (handoffs := branches.archive.views.handoffs(session_id)):
        return None
    opening = map(incoming.item, range(opening_length(incoming.outlines)))
    text = "".join("".join(part.text.split()) for item in opening for part in item.parts)
    found = [handoff for handoff in handoffs if handoff.ending in text]
    if found and found[0].session_id == session_id != "":
        return found[0]
    found = [handoff for handoff in found if len(handoff.ending) >= LEAST_ENDING]
    if _of_several(found):  # chance has given two conversations this summary, so it takes more to tell which
        keeping = [handoff for handoff in found if _keeps_result(branches, incoming, handoff)]
        found = keeping or [handoff for handoff in found if not _was_continued(branches, handoff)]
    return found[0] if found and not _of_several(found) else None


def _of_several(handoffs: list[RelayedSummary]) -> bool:
    return len({handoff.conversation for handoff in handoffs}) > 1


def _keeps_result(branches: Branches, incoming: Incoming, handoff: RelayedSummary) -> bool:
    match = _keeping_tail(branches, incoming, handoff)
    return match is not None and _kept_result(match.branch, incoming) is not None


def _was_continued(branches: Branches, handoff: RelayedSummary) -> bool:
    return branches.archive.store.compacted_since(handoff.conversation, handoff.branch)


def _summarised(branches: Branches, handoff: RelayedSummary) -> Match:
    branch = branches.get(handoff.branch)
    return Match(branch, 0, last_ref=min(handoff.ref, branches.archive.store.newest_ref(branch.id)))


def _keeping_tail(branches: Branches, incoming: Incoming, handoff: RelayedSummary) -> Match | None:
    """For a client that had only the older part summarised. The rest is in the branch that this part came from."""
    branch = branches.get(handoff.branch)
    if branch.head.side:
        if not (row := branches.archive.store.branch(branch.id)).shared:
            return None
        branch, start = branches.get(row.parent), row.shared
        turn_end = _end_of_loop(branches, branch, start)
    else:
        start = turn_end = bisect_right(branch.entries, handoff.ref, key=lambda entry: entry.ref)
    last_ref = _last_kept(branches, branch, turn_end, incoming)
    if turn_end > start:
        last_ref = last_ref or branch.entries[turn_end - 1].ref
    return Match(branch, 0, last_ref=last_ref) if last_ref else None


def _end_of_loop(branches: Branches, branch: Branch, cut: int) -> int:
    """The position of the next prompt, for a cut inside a tool loop. The agents that send their history to be
    summarised rewind only to a prompt, so such a cut is the agent's own, and abandons nothing of that turn."""
    item, entries = branches.archive.store.item, branch.entries
    if not item(entries[cut - 1].original).of(Kind.CALL, Kind.RESULT):
        return cut
    return next((at for at in range(cut, len(entries)) if item(entries[at].original).of(Kind.PROMPT)), len(entries))


def _last_kept(branches: Branches, branch: Branch, start: int, incoming: Incoming) -> int:
    """The last ref of the run from a position on that the history has too; 0 if there is none.

    The run ends at a prompt or reply that the history lacks. A client may drop or shorten anything else.
    """
    archive, keys, last_ref = branches.archive, set(incoming.keys), 0
    answered = {call for outline in incoming.outlines for call in outline.answers}
    for entry, key in zip(branch.entries[start:], branch.keys[start:], strict=True):
        if keys.isdisjoint((key, entry.key)):
            item = archive.store.item(entry.original)
            if item.role is Role.ASSISTANT or item.of(Kind.PROMPT):
                return last_ref
            if answered.isdisjoint(result.call_id for result in item.of(Kind.RESULT)):
                continue
        last_ref = entry.ref
    own = archive.replies.own(branch.id, len(branch.entries))
    echo = find_echo(own, incoming.wire, incoming.request.items, incoming.outlines, 0)
    return echo.reply.entries[-1].ref if echo else last_ref
