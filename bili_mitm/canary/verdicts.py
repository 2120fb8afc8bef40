"""Runs the plan, and judges each fact by the archive as well as by the model's answer."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from sqlalchemy import select

from bili_mitm import paths
from bili_mitm.archive import Archive, schema
from bili_mitm.canary.plan import QUESTION, Fact, Plan
from bili_mitm.canary.talkers import Talker
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.engine.view import View
from bili_mitm.errors import BiliError
from bili_mitm.items import Kind
from bili_mitm.models import counting
from bili_mitm.wires import WIRES


class Verdict(Enum):
    IN_VIEW = "stayed in view"
    RETRIEVED = "came back through the tools"
    ELSEWHERE = "came back, but not through bili's tools"
    OVERLOOKED = "lost: it was in view, but the model did not give it"
    IGNORED = "lost: the tools returned it, but the model did not give it"
    NOT_FOUND = "lost: the model used the tools, and they did not return it"
    NOT_SOUGHT = "lost: the model did not look it up"
    UNREAD = "not tested: the model never read it"
    UNFOLDED = "not tested: nothing was folded"

    @property
    def passes(self) -> bool:
        return self in (Verdict.IN_VIEW, Verdict.RETRIEVED, Verdict.ELSEWHERE)


@dataclass(frozen=True)
class Record:
    """What the archive shows of the conversation when the question was asked, and of the lookups after it."""

    history: str
    view: str
    blocks: int
    retrieved: str

    def verdict(self, fact: Fact, answer: str) -> Verdict:
        if not (self.blocks and fact.is_in(self.history)):
            return Verdict.UNFOLDED if fact.is_in(self.history) else Verdict.UNREAD
        if fact.is_in(self.view):
            return Verdict.IN_VIEW if fact.is_in(answer) else Verdict.OVERLOOKED
        if fact.is_in(self.retrieved):
            return Verdict.RETRIEVED if fact.is_in(answer) else Verdict.IGNORED
        if fact.is_in(answer):
            return Verdict.ELSEWHERE
        return Verdict.NOT_FOUND if self.retrieved else Verdict.NOT_SOUGHT


def converse(plan: Plan, talk: Talker, project: Path, progress: Callable[[str], None]) -> str:
    """Returns the model's answer to the question."""
    for name, text in plan.files.items():
        (project / name).write_text(text)
    for doing, prompt in plan.prompts.items():
        progress(doing)
        talk(prompt)
    for name in plan.files:  # or the model could simply read them again
        (project / name).unlink(missing_ok=True)
    progress("Asking for them")
    return talk(plan.question)


def record() -> Record:
    with Archive(paths.data_dir()) as archive:
        store = archive.store
        for summary in archive.ledger.conversations():
            branch = store.branch(archive.ledger.head(summary.id))
            history = StoredHistory(store.history(branch.id), WIRES[branch.wire], archive, Outliner(counting.Counter()))
            prompts = ((at, part) for at in range(len(history)) for part in history.item(at).of(Kind.PROMPT))
            if length := next((at + 1 for at, part in prompts if QUESTION in part.text), 0):
                return _record(archive, branch.id, history, length)
    raise BiliError("the conversation did not go through bili, so nothing was tested.")


def _record(archive: Archive, branch: int, history: StoredHistory, length: int) -> Record:
    layout, positions = archive.views.layout(branch, length)[0], range(length)
    view = View([history.raw(at) for at in positions], [history.outline(at) for at in positions], history, layout)
    pieces = [piece if isinstance(piece, str) else history.wire.item(piece).text for piece in view.pieces()]
    # Hidden rounds are among the originals, though in no history.
    later = select(schema.originals.c.id).where(schema.originals.c.id > history.entries[length - 1].original)
    results = [
        part.text for row in archive.store.run(later).all() for part in archive.store.item(row.id).of(Kind.RESULT)
    ]
    return Record(
        history="\n".join(history.item(at).text for at in positions),
        view="\n".join(pieces),
        blocks=len(layout.blocks),
        retrieved="\n".join(text for text in results if "<bili-results" in text or "<bili-originals" in text),
    )
