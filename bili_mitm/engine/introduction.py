"""Tells the model of a past that its history does not show: what was compacted or attached, and project memory."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bili_mitm import printable, wording
from bili_mitm.archive import Archive
from bili_mitm.archive.store import Entry
from bili_mitm.conversations import attachments, handoff, recall
from bili_mitm.conversations.compaction import LEAST_ENDING
from bili_mitm.conversations.matching import Match
from bili_mitm.engine import planning
from bili_mitm.engine.attempt import Attempt
from bili_mitm.folding.blocks import CALL_TOKENS
from bili_mitm.folding.layout import Aside, History, Note
from bili_mitm.folding.quoting import one_line
from bili_mitm.items import estimate_tokens, message_ref

HANDOFF_TOKENS = 2750  # for all that is attached. What is left of 3,000 covers the estimate's error.
LEAST_HANDOFF_TOKENS = 400
MOST_COMPACTIONS = 20  # that a handoff looks back through, beside the conversation's beginning
REF = re.compile(r"\bm\d{5,}\b(?!@)")


@dataclass(frozen=True)
class Introduction:
    """For the first request of a history. What it says is stored, and sent again unchanged from then on."""

    archive: Archive
    attempt: Attempt
    history_of: Callable[[list[Entry], str], History]  # given a branch's entries and its wire

    def asides(self, match: Match | None, attached: Sequence[int], *, recalls_by_default: bool) -> tuple[Aside, ...]:
        snapshot, said = self.attempt.snapshot, list[tuple[str, str]]()
        assert snapshot.branch
        if match and match.attached:
            heads = attachments.standing(self.archive.store, snapshot.request, attached)
            self.archive.memory.attach(snapshot.branch.id, heads[1:])
            room = max(LEAST_HANDOFF_TOKENS, min(HANDOFF_TOKENS, snapshot.budget.limit // 4) // max(len(heads), 1))
            said += [self._handoff(head, room, is_own_past=head == match.branch.id) for head in heads]
        elif match and match.last_ref:
            said.append((wording.text("compacted", retrieval=self._retrieval()), ""))
        said += [(text, "") for text in self._memory(snapshot.branch.conversation, by_default=recalls_by_default)]
        at = next((at for at, outline in enumerate(snapshot.outlines) if outline.prompt), 0) - 1
        return tuple(
            Aside(at, text, estimate_tokens(text + quotes) + CALL_TOKENS * bool(quotes), quotes)
            for text, quotes in said
        )

    def _retrieval(self) -> str:
        return planning.retrieval_help(self.attempt.snapshot.request, planning.retrieval_tools(self.attempt))

    def _memory(self, conversation: str, *, by_default: bool) -> Iterator[str]:
        request, memory = self.attempt.snapshot.request, self.archive.memory
        can_search = attachments.is_main(request) and "search_context" in planning.retrieval_tools(self.attempt)
        if can_search and (project := memory.recalled_by(conversation, by_default=by_default)):
            call = planning.written_call(request, "search_context", '{query: "…", scope: "project"}')
            yield recall.notice(memory.recent(project, recall.LISTED, but=conversation), call)

    def _handoff(self, head: int, room: int, *, is_own_past: bool) -> tuple[str, str]:
        store = self.archive.store
        row = store.branch(head)
        about, suffix = store.about(row.conversation), "" if is_own_past else f"@{row.conversation}"
        guide = wording.text(
            "attached",
            agent=one_line(about.agent or about.wire, 20),
            time=printable.moment(row.updated),
            last=message_ref(store.newest_ref(head)),
            title=wording.quoted(recall.title(about.title)),
            retrieval=self._retrieval(),
        )
        is_users_own = bool(store.repository(row.conversation))  # a capsule may have come from anyone

        def written(made: handoff.Handoff) -> tuple[str, str]:
            words, quotes = made if is_users_own else ("", f"{made.words}\n{made.quotes}".strip())
            pieces = f"{guide}\n{words}".strip(), quotes and f"<bili-handoff>\n{quotes}\n</bili-handoff>"
            text, quoted = (REF.sub(lambda ref: ref[0] + suffix, piece) for piece in pieces)
            return text, quoted

        def size(made: handoff.Handoff) -> int:
            whole = "\n".join(written(made))
            return max(self.attempt.snapshot.history.count(whole), estimate_tokens(whole)) + CALL_TOKENS

        return written(handoff.handoff(*self._notes(head), size, room))

    def _notes(self, head: int) -> tuple[list[Note], Note | None]:
        """On each history that the branch's lineage has had, since one begins anew at a compaction; and its answer."""
        store, notes, answer = self.archive.store, list[Note](), None
        lineage = [(store.branch(branch), reach) for branch, reach in store.lineage(head)]
        ends = [
            lineage[0],
            *(parent for (child, _), parent in pairwise(lineage) if not child.shared),
        ]
        handoffs = self.archive.views.handoffs(lineage[0][0].session_id)
        for row, reach in [*ends[:-1][:MOST_COMPACTIONS], ends[-1]]:
            if entries := [entry for entry in store.history(row.id, with_reply=True) if entry.ref <= reach]:
                layout, _ = self.archive.views.layout(row.id, len(entries), reach)
                history = self.history_of(entries, row.wire)
                summaries = [
                    one.ending
                    for one in handoffs
                    if one.conversation == row.conversation and len(one.ending) >= LEAST_ENDING
                ]
                notes[:0] = handoff.notes_in(history, layout.up_to(len(entries)), summaries)
                answer = answer or handoff.last_answer(history)
        return notes, answer
