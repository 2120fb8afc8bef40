"""The data that folding works on, and produces."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import Protocol

from msgspec import Struct, field, structs

from bili_mitm.items import Item, Outline, Quoted, estimate_tokens

# The most tokens of each, at a fidelity of 1. The trail is longer where no digest stands beside it.
TRAILS, TRAILS_ALONE, DIGESTS, WORKING_SET = 2400, 12_000, 3200, 12_000
INSTRUCTIONS = 40_000  # tokens that even a small view keeps of them, if that is no more than half of it
HOUR_WRITE_PRICE = 2


class History(Protocol):
    """A conversation's items by position, each as first seen."""

    def __len__(self) -> int: ...

    def outline(self, at: int) -> Outline: ...

    def item(self, at: int) -> Item: ...

    def ref(self, at: int) -> int: ...

    def tokens(self, at: int) -> int:
        """Of the item as the provider is sent it, with any hidden rounds that it stands for."""

    def count(self, text: str) -> int: ...


@dataclass(frozen=True)
class Budget:
    window: int
    limit: int  # past this a fold is forced
    tail_tokens: int
    tail_exchanges: int
    read_price: float  # of a cached token, as a share of an uncached one
    write_price: float
    cache_lifetime: float  # seconds
    binds_thinking: bool
    mode: str
    nudge_growth: int
    fidelity: float  # over 1 keeps more in view, under 1 costs less
    caches_any_prefix: bool  # or only whole earlier requests, so that a fold rewrites everything
    output_price: float = 5
    surcharge_above: int = 0  # a request of more tokens has all its input multiplied in price; 0 if none has
    surcharge: float = 1  # by this
    window_is_set: bool = False  # by the user, so that it is no guess
    scale: float = 1  # the provider's tokens for each that these sizes are given in

    def real(self, tokens: int) -> int:
        """As the provider would count them, to three figures."""
        return int(float(f"{tokens * self.scale:.3g}"))

    @property
    def ceiling(self) -> int:
        """The largest view that is sent without cutting into the tail."""
        return int(self.window * 0.97)

    @property
    def words(self) -> int:
        """How much of the user's earlier words stays verbatim."""
        return self.limit // 5

    @property
    def folds_above(self) -> int:
        """The limit, or the size from which the provider charges more if that comes first."""
        return min(self.limit, self.surcharge_above or self.limit)

    def trails(self, *, alone: bool) -> int:
        """How much the blocks may hold of the engine's notes."""
        return min(int((TRAILS_ALONE if alone else TRAILS) * self.fidelity), self.limit // 8)

    @property
    def digests(self) -> int:
        """How much the blocks may hold of the model's digests."""
        return self.limit // 6

    @property
    def distils_above(self) -> int:
        """Past so many tokens of digests, the model is asked for one in their place."""
        return min(int(DIGESTS * self.fidelity), self.digests * 2 // 3)

    @property
    def context(self) -> int:
        """How much the blocks may hold of the client's instructions. Only a history of months has more."""
        return max(self.limit // 4, min(self.limit // 2, INSTRUCTIONS))

    def working_set(self, preamble: int) -> int:
        room = max(0, self.limit - preamble - self.tail_tokens)
        return min(int(WORKING_SET * self.fidelity), room // 6)


class Topic(StrEnum):
    USER = auto()  # the user's words
    CLIENT = auto()  # what the client sent in the user's place
    CONTEXT = auto()  # an instruction of the client's
    PLAN = auto()
    TODO = auto()  # a change to the tasks, or the open work that a digest named
    DIGEST = auto()
    SAID = auto()  # a sentence of the assistant's
    LINE = auto()  # a call with its outcome
    FILE = auto()  # a file that was changed; only in blocks of archive format 1


REQUEST = 1  # the rank of a prompt among the user's words


class Note(Struct, frozen=True, array_like=True):
    """One thing that a block says. When a block must shrink, the lowest ranks go first."""

    topic: Topic
    ref: int
    text: str
    rank: int = 0
    about: str = ""  # a later note about the same thing replaces this one
    times: int = 1  # how many notes it stands for
    quote: str = ""  # of a tool's output
    span: tuple[int, int] = (0, 0)  # of a sentence: where it starts in its message, and how long that is
    seen_ref: int = 0  # of a digest: the newest message that its writer had seen

    @property
    def tokens(self) -> int:
        return estimate_tokens(self.text) + estimate_tokens(self.quote) + 2


class Block(Struct, frozen=True, dict=True):
    number: int
    tier: int  # 0 for a trail
    start: int  # the positions it covers, the end excluded
    end: int
    first_ref: int
    last_ref: int
    sources: tuple[int, ...]  # the numbers of the blocks that it replaced
    notes: tuple[Note, ...]
    text: str  # kept as first sent, so that no new wording can disturb a view
    tokens: int
    covers: int  # the tokens of its originals
    quotes: str = ""  # all that comes of tools' output, which follows its text in the tool role
    seen_ref: int = 0  # the newest message that its writers had seen; 0 in a block of archive format 1

    @cached_property
    def weights(self) -> Counter[Topic]:
        """The tokens of its notes on each topic."""
        weights = Counter[Topic]()
        for note in self.notes:
            weights[note.topic] += note.tokens
        return weights

    @property
    def pieces(self) -> list[str]:
        return [self.text, Quoted(self.quotes)] if self.quotes else [self.text]

    @property
    def newest_ref(self) -> int:
        """Of all that it may speak of. A branch that parted earlier must not see it."""
        return max(self.last_ref, self.seen_ref, *(note.seen_ref for note in self.notes))


def weight(blocks: Sequence[Block], *topics: Topic) -> int:
    return sum(block.weights[topic] for block in blocks for topic in topics)


class Digest(Struct, frozen=True):
    """The answer to a summary request, held out of the view until the next fold. It is empty if that failed."""

    text: str
    seen: int  # the length of the history that the model had before it
    replaces: int = 0  # it distils the digests up to this ref
    frontier: int = 0  # of the view that the model had before it


class Patch(Struct, frozen=True):
    """Another text for one part of a live item."""

    at: int
    part: int  # its index in `Item.editable`
    text: str
    growth: int  # in tokens
    images: int = 0  # so many of the item's first images give way to the text; the part is then -1


class Aside(Struct, frozen=True):
    """bili's words after a live item, or at position -1 before them all."""

    at: int
    text: str
    tokens: int
    quotes: str = ""  # all that comes of tools' output, which follows its text in the tool role


class Layout(Struct, frozen=True, omit_defaults=True):
    """All that makes a view differ from its history."""

    blocks: tuple[Block, ...] = ()
    guide: str = ""  # stands before the first block
    working_set: str = ""  # stands after the last
    working_tokens: int = 0
    patches: tuple[Patch, ...] = ()
    asides: tuple[Aside, ...] = ()
    digests: tuple[Digest, ...] = ()
    thinking_from: int = 0  # bound thinking before this position is dropped
    nudged_at: int = 0  # the length of the history at the last nudge, until the model next folds
    tools: tuple[str, ...] = ()  # those that bili adds; with any, it also replays its hidden rounds
    settled_for_an_hour: bool = False  # have the provider cache all up to the last block for an hour
    refused_at: int = 0  # the length of the history when it became degraded
    overstated_at: int = 0  # the history's bytes when the agent was last given a usage that should make it compact
    redacted: bool = False  # a secret was removed from the view, so thinking that is bound to it must go
    # The provider refused a view: add no tools, and fold only what must be.
    degraded: bool = field(default=False, name="wary")  # the name that archives store it under

    @property
    def alters(self) -> bool:
        return bool(self.blocks or self.patches or self.asides or self.tools)

    def up_to(self, length: int) -> "Layout":
        """For a history that shares only so many items with the one that this was made for."""
        return structs.replace(
            self,
            patches=tuple(patch for patch in self.patches if patch.at < length),
            asides=tuple(aside for aside in self.asides if aside.at < length),
            digests=tuple(digest for digest in self.digests if digest.seen <= length),
        )

    def without_thinking(self, end: int) -> "Layout":
        """Bound thinking before a position is dropped for good: a provider refuses any that comes back."""
        return structs.replace(self, thinking_from=max(self.thinking_from, end))

    def only_adds_to(self, earlier: "Layout") -> bool:
        """Whether a view of this layout begins with the view of the earlier one."""
        names = ("blocks", "working_set", "patches", "thinking_from", "tools")  # asides are only ever added at the end
        return all(getattr(self, name) == getattr(earlier, name) for name in names)

    @property
    def frontier(self) -> int:
        return self.blocks[-1].end if self.blocks else 0
