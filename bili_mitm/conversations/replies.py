"""Stores a reply when it ends, and knows it again when the client sends it back."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from bili_mitm.archive import Archive
from bili_mitm.archive.replies import StoredReply, echo_hash, kinds_hash
from bili_mitm.archive.store import NO_LIMIT, Entry
from bili_mitm.conversations.branches import Branch, Branches, place_of
from bili_mitm.conversations.outlines import hashed
from bili_mitm.items import Item, Kind, Outline, Role, estimate_tokens
from bili_mitm.wires.base import Purpose, Wire
from bili_mitm.wires.rawjson import Raw

ENDING = 400  # characters of a summary that identify it
SUMMARY = re.compile(r"<summary>((?:(?!<summary>).)*?)</summary>", re.S)
NEWEST_REPLIES = 6  # among which an echo is looked for. Aider puts up to four of its own making after the model's.


class Echo(NamedTuple):
    """A stored reply, and the items in which the client has sent it back."""

    reply: StoredReply
    span: range
    items: list[Item]


def store_reply(
    branches: Branches,
    wire: Wire,
    branch: Branch,
    length: int,
    purpose: Purpose,
    items: Sequence[bytes],
    hidden: frozenset[str],
    *,
    complete: bool,
) -> None:
    """Store the output of all the rounds of a request, whose history had this length.

    Of a summary for the client's compaction only the end is kept, as the whole comes back in the next history.
    """
    archive, output = branches.archive, [(raw, wire.item(raw)) for raw in items]
    archive.database.make_durable()  # and with it the request: if the conversation ends here, nothing brings them again
    if purpose in (Purpose.COMPACTION, Purpose.TRANSCRIPT):
        if complete:
            _store_handoff(archive, branch, purpose, [item for _, item in output])
        return
    if not (shown := list(_shown(output, hidden))):
        return
    store, replies, shown_items = archive.store, archive.replies, [item for _, item in shown]
    with archive.writing():
        if not (accepted := replies.accept(branch.id, branch.entries[length - 1].chain, length)):
            return
        holder = branch.id if complete else replies.side_branch(branch.id, length)
        if complete and accepted.has_reply:
            replies.discard(branch.id, length)
        rounds = 0
        if any(call.name in hidden for _, item in output for call in item.of(Kind.CALL)):
            rounds = rounds_of(archive, wire, branch.id, branch.entries[:length], shown_items, hidden) or 0
        refs = store.take_refs(branch.conversation, len(shown))
        originals = replies.add_originals(wire.name, [raw for raw, _ in shown])
        entries = [
            Entry(ref, kinds_hash(item), 0, original, estimate_tokens(item.text), rounds)
            for ref, original, item in zip(refs, originals, shown_items, strict=True)
        ]
        store.add_entries(holder, length, entries, accepted.moment, echo_hash(wire, shown_items, hidden))


def rounds_of(
    archive: Archive, wire: Wire, branch: int, before: Sequence[Entry], reply: Sequence[Item], hidden: frozenset[str]
) -> int | None:
    """The row of the hidden rounds that a reply was joined from: 0 if the history had none, None if it had others."""
    rows = archive.views.rounds_after(place_of(wire.name, before), branch)
    return rows.get(hashed(wire.echo_key(reply, hidden))) if rows else 0


def _shown(output: Sequence[tuple[bytes, Item]], hidden: frozenset[str]) -> Iterator[tuple[bytes, Item]]:
    """The items of which the client has seen something: not bili's answers, nor what only led to a call of bili's."""
    for is_answer, run in groupby(output, lambda pair: pair[1].role is Role.USER and bool(pair[1].of(Kind.RESULT))):
        items = [] if is_answer else list(run)
        conceals = any(call.name in hidden for _, item in items for call in item.of(Kind.CALL))
        for raw, item in items:
            if not conceals or any(part.name not in hidden for part in item.of(Kind.TEXT, Kind.CALL)):
                yield raw, item


def _store_handoff(archive: Archive, branch: Branch, purpose: Purpose, summary: Sequence[Item]) -> None:
    """Note which history a summary is of."""
    ending = ending_of(summary)
    with archive.writing():
        if not archive.store.exists(branch.id):
            return
        if purpose is Purpose.COMPACTION:
            archive.views.add_handoff(branch.id, ending, NO_LIMIT)
        elif (row := archive.store.branch(branch.id)).parent:  # the transcript only repeats that branch
            archive.views.add_handoff(row.parent, ending, row.fork_ref)


def ending_of(summary: Sequence[Item]) -> str:
    """What the client will keep of a summary, whichever way it trims it."""
    text = "\n".join(part.text for item in summary for part in item.of(Kind.TEXT, Kind.FIXTURE))
    return "".join((SUMMARY.findall(text) or [text])[-1].split())[-ENDING:]


def find_echo(
    stored: Sequence[StoredReply], wire: Wire, items: Sequence[Raw], outlines: Sequence[Outline], start: int
) -> Echo | None:
    """One of these replies among a history's items from `start` on. It is nearly always the first reply there."""
    spans = reply_spans(outlines, start) if stored else []
    for span in dict.fromkeys([*spans[:1], *reversed(spans[-NEWEST_REPLIES:])]):
        echo = [wire.item(items[at]) for at in span]
        wanted = echo_hash(wire, echo)
        if reply := next((reply for reply in stored if reply.echo == wanted), None):
            return Echo(reply, span, echo)
    return None


def reply_spans(outlines: Sequence[Outline], start: int = 0, stop: int | None = None) -> list[range]:
    """The positions of each reply. A run of the model's items counts as one."""
    runs = groupby(range(start, len(outlines) if stop is None else stop), lambda at: outlines[at].reply)
    return [range(run[0], run[-1] + 1) for run in (list(run) for is_reply, run in runs if is_reply)]
