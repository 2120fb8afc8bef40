"""All that the page can ask of an archive. Each question is a JSON object, and so is its answer."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from bili_mitm.accounting import stats
from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.ledger import Sample
from bili_mitm.archive.selection import Selection
from bili_mitm.config import Config
from bili_mitm.errors import BiliError
from bili_mitm.export.forms import exported
from bili_mitm.export.lookup import look_up
from bili_mitm.folding import layout
from bili_mitm.forgetting import deletion, plans
from bili_mitm.location import Location
from bili_mitm.page import cards, marks, tree
from bili_mitm.page.view import CurrentView
from bili_mitm.search import finder
from bili_mitm.search.corpus import Address, Filter

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Number = Annotated[int, Meta(ge=0, lt=10**15)]
HITS = 30
DAYS, RECENT = 14, 8


@dataclass(frozen=True)
class Desk:
    archive: Archive
    config: Config


class Question(Struct):
    def answer(self, desk: Desk) -> object:
        raise NotImplementedError


class Pulse(Question):
    """What tells the page that something has changed."""

    conversation: Name | None = None

    def answer(self, desk: Desk) -> object:
        ledger = desk.archive.ledger
        return {"all": ledger.stamp(), "one": ledger.stamp(self.conversation) if self.conversation else None}


class Filtered(Question, kw_only=True):
    """The filters of the commands, in the same words."""

    project: str = ""
    agent: str = ""
    since: str = ""
    until: str = ""

    def selection(self, desk: Desk) -> Selection:
        local = desk.archive.store.has_local_projects
        return Selection.parse(self.project, self.agent, self.since, self.until, local=local)


class Conversations(Filtered):
    def answer(self, desk: Desk) -> object:
        return desk.archive.ledger.conversations(selection=self.selection(desk))


class Savings(Filtered):
    def answer(self, desk: Desk) -> object:
        found = stats.read(desk.archive, desk.config, DAYS, RECENT, self.selection(desk), only_living=True)
        return found.public() | {"titles": desk.archive.ledger.titles(list(found.conversations))}


class Search(Filtered):
    query: Annotated[str, Meta(max_length=2000)]
    conversation: Name | None = None

    def answer(self, desk: Desk) -> object:
        archive = desk.archive
        lineage = archive.store.lineage(archive.ledger.head(self.conversation)) if self.conversation else None
        only = Filter() if lineage else Filter(selection=self.selection(desk))
        hits = finder.Search.of(archive).find(self.query, HITS, lineage, only)
        successors = plans.successors(archive)
        holders = [self._holder(hit.address, successors) for hit in hits]
        titles = archive.ledger.titles(holders)
        return [
            {
                "conversation": name,
                "title": titles.get(name, ""),
                "ref": hit.address.ref,
                "time": hit.address.time,
                "length": min(len(hit.text), cards.LONGEST_HIT),
                "found": marks.found(self.query, hit.text, 0, len(hit.text)),
                **{name: getattr(hit, name) for name in ("role", "tool", "offset", "text")},
            }
            for hit, name in zip(hits, holders, strict=True)
        ]

    def _holder(self, address: Address, successors: dict[str, str]) -> str:
        """The conversation to open a hit in. A fork reaches its parent's messages, even a forgotten parent's."""
        if self.conversation and not address.elsewhere:
            return self.conversation
        return successors.get(address.conversation, address.conversation)


class OfOne(Question):
    """About the conversation that an id, or its beginning, names."""

    conversation: Name

    def answer(self, desk: Desk) -> object:
        head = desk.archive.ledger.head(self.conversation)
        self.conversation = desk.archive.store.branch(head).conversation
        return self.about(desk, head)

    def about(self, desk: Desk, head: int) -> object:
        raise NotImplementedError


class Reading(OfOne):
    """Answered from one state of the archive, in which a proxy may be replacing the last reply."""

    def answer(self, desk: Desk) -> object:
        with desk.archive.database.reading():
            return super().answer(desk)


class Conversation(Reading):
    def about(self, desk: Desk, head: int) -> object:
        archive, name = desk.archive, self.conversation
        samples = archive.ledger.samples(name)
        return {
            "summary": archive.ledger.conversations(only=name)[0],
            "spending": stats.lines(archive.spending.totals("conversation", [name]), desk.config)[name].public(),
            "compacting": bool(archive.views.order(name)),
            "compacted": archive.views.order_outcome(name),
            "samples": {field: [sample[at] for sample in samples] for at, field in enumerate(Sample._fields)},
        }


class View(Reading):
    start: Number | None = None

    def about(self, desk: Desk, head: int) -> object:
        view = CurrentView(desk.archive, head, self.start)
        preamble = desk.archive.ledger.course(self.conversation).preamble
        return {"preamble": preamble, "start": view.start, "pieces": list(view.pieces())}


class Blocks(Reading):
    def about(self, desk: Desk, head: int) -> object:
        return tree.roots(desk.archive, head)


class Block(Reading):
    number: Number

    def about(self, desk: Desk, head: int) -> object:
        archive, lineage = desk.archive, desk.archive.store.lineage(head)
        if not (block := archive.views.block(lineage, self.number)):
            raise BiliError(f"block b{self.number} is no longer part of this conversation, which has been rewound.")
        parts = cards.block_card(block, with_text=True).parts
        return {"parts": parts, "children": list(tree.children(archive, lineage, block))}


class Originals(Reading):
    first: Number
    last: Number

    def about(self, desk: Desk, head: int) -> object:
        return tree.originals(desk.archive, desk.archive.store.lineage(head), self.first, self.last)


class Ref(Reading):
    ref: Annotated[str, Meta(pattern=r"\A[mb]\d{1,15}\Z")]
    hit: cards.Hit | None = None

    def about(self, desk: Desk, head: int) -> object:
        archive, lineage = desk.archive, desk.archive.store.lineage(head)
        [shown], [summary] = look_up(archive, head, self.ref), archive.ledger.conversations(only=self.conversation)
        place = {"summary": summary, "holders": [holder.ref for holder in shown.holders]}
        if isinstance(stored := shown.stored, layout.Block):
            return place | {
                "card": cards.block_card(stored, with_text=True, hit=self.hit),
                "children": list(tree.children(archive, lineage, stored)),
                "abandoned": not archive.views.block(lineage, stored.number),
            }
        card = cards.message_card(archive.store.item(stored.original), stored.ref, stored.time, self.hit)
        return place | {"card": card} | tree.place_of(archive, head, stored.ref)


class Compact(OfOne):
    instructions: Annotated[str, Meta(max_length=10_000)] = ""

    def about(self, desk: Desk, head: int) -> object:
        desk.archive.views.place_order(self.conversation, self.instructions)
        return {}


class Withdraw(OfOne):
    """Takes back `Compact`, or dismisses its outcome."""

    def about(self, desk: Desk, head: int) -> object:
        desk.archive.views.drop_order(self.conversation)
        return {}


class Export(OfOne):
    form: Literal["markdown", "json", "capsule"]
    full: bool = False

    def about(self, desk: Desk, head: int) -> object:
        return {"text": exported(desk.archive, self.conversation, self.form, full=self.full).decode()}


class Losses(OfOne):
    """What `Forget` would delete and which subagents it would leave, with the seal that agrees to just that."""

    def about(self, desk: Desk, head: int) -> object:
        plan = plans.forgetting(desk.archive, [self.conversation])
        spared = [name for name in bundle.family(desk.archive, self.conversation) if name not in plan.conversations]
        titles, leftovers = desk.archive.ledger.titles(spared), desk.archive.space.leftovers
        return {"losses": plan.losses, "spared": titles, "seal": _seal(plan), "leftovers": leftovers}


class Forget(OfOne):
    seal: str

    def about(self, desk: Desk, head: int) -> object:
        def planned() -> plans.Plan:
            if _seal(plan := plans.forgetting(desk.archive, [self.conversation])) != self.seal:
                raise BiliError("nothing was deleted, as one of these conversations has just changed. Try again.")
            return plan

        try:
            deletion.carry_out(desk.archive, planned)
        except deletion.UnfinishedError as error:
            return {"warning": str(error)}
        return {}


def _seal(plan: plans.Plan) -> str:
    return sha256(msgspec.json.encode(plan.losses, order="deterministic")).hexdigest()


READS = (Pulse, Conversations, Savings, Search, Conversation, View, Blocks, Block, Originals, Ref, Export, Losses)
CHANGES = (Compact, Withdraw, Forget)
QUESTIONS: dict[str, type[Question]] = {kind.__name__.lower(): kind for kind in (*READS, *CHANGES)}


def answer(location: Location, config: Config, name: str, body: bytes) -> bytes:
    """Raises BiliError, with words for the user."""
    try:
        question = msgspec.json.decode(body, type=QUESTIONS[name])
    except (KeyError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BiliError(f"that is not a question that the page can ask ({error}).") from error
    with Archive(location) as archive:
        return msgspec.json.encode(question.answer(Desk(archive, config)))
