"""What a turn is told (events), and what it asks for (commands). Each command names the events that answer it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from bili_mitm.accounting.baseline import Round
from bili_mitm.conversations.branches import Version
from bili_mitm.folding.layout import Layout
from bili_mitm.items import Answer, Kind, Part
from bili_mitm.wires.base import Reply, Usage, Wire

# Events


@dataclass(frozen=True)
class Refused:
    """The provider has answered with an error, as a status or as the first event of a stream."""

    status: int
    body: bytes = b""
    headers: Sequence[tuple[str, str]] = ()

    def retry_after(self, default: float) -> float:
        """The seconds that the provider asks to wait."""
        said = next((value for name, value in self.headers if name.lower() == "retry-after"), "")
        return float(said) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", said) else default


@dataclass(frozen=True)
class Accepted:
    """The provider has taken the request, and its reply has begun."""


@dataclass(frozen=True)
class ReplyEnded:
    """One round's reply is over. It is not `complete` if it was cut off, or bili could not read it."""

    items: Sequence[bytes] = ()
    usage: Usage = field(default_factory=Usage)
    complete: bool = False
    truncated: bool = False  # the model was stopped before it had finished
    ids: Sequence[str] = ()  # of the rounds so far, where a later request can continue from one

    @classmethod
    def of(cls, reply: Reply) -> Self:
        return cls(reply.items(), reply.usage, reply.complete, reply.truncated, reply.ids)


@dataclass(frozen=True)
class Emitted:
    """The client has its answer."""

    overstated: bool = False  # with a usage that should make it compact


@dataclass(frozen=True)
class ToolCalled:
    answer: Answer
    layout: Layout | None = None  # the one that `compress` asks for


@dataclass(frozen=True)
class DigestArrived:
    """A summary request is over. The text is empty if it failed, came late, was cut or called a tool."""

    text: str = ""
    usage: Usage = field(default_factory=Usage)

    @classmethod
    def of(cls, wire: Wire, reply: Reply | None) -> Self:
        if not reply:
            return cls()
        parts = [part for raw in reply.items() for part in wire.item(raw).parts]
        sound = reply.complete and not reply.truncated and not any(part.kind is Kind.CALL for part in parts)
        return cls("".join(part.text for part in parts if sound and part.kind is Kind.TEXT).strip(), reply.usage)


@dataclass(frozen=True)
class Stored:
    layout: Layout  # as the archive holds it
    version: Version


@dataclass(frozen=True)
class Stale:
    """The branch has changed since the version that a command named, so nothing was done. This is how it stands."""

    layout: Layout
    version: Version


@dataclass(frozen=True)
class Done:
    """A command with no other result has been carried out."""


@dataclass(frozen=True)
class Failed:
    """A command for the archive has raised. Any of them may be answered so."""

    error: Exception


type Event = Refused | Accepted | ReplyEnded | Emitted | ToolCalled | DigestArrived | Stored | Stale | Done | Failed

# Commands for the driver, which talks to the provider and the client


@dataclass(frozen=True)
class Send:
    """Send a request to the provider: Accepted or Refused."""

    body: bytes | None  # None for the client's own bytes
    hidden: frozenset[str]  # the tools whose calls the client must not see
    delay: float = 0  # seconds to wait first


@dataclass(frozen=True)
class Relay:
    """Pass the reply on as it arrives, less its hidden calls: ReplyEnded."""


@dataclass(frozen=True)
class Emit:
    """End the client's reply, or give it this error: Emitted."""

    error: Refused | None = None


@dataclass(frozen=True)
class Ask:
    """Send a summary request, of which the client sees nothing: DigestArrived."""

    url: str
    body: bytes
    patience: float  # seconds


@dataclass(frozen=True)
class Finish:
    """The turn is over, and takes no more events."""


DriverCommand = Send | Relay | Emit | Ask | Finish

# Commands for the archive


@dataclass(frozen=True)
class Store:
    """Store a layout if the branch is still at this version: Stored or Stale."""

    layout: Layout
    version: Version


@dataclass(frozen=True)
class StoreRounds:
    """Store the rounds of a joined reply, which the next view needs in place of the client's echo of it: Done."""

    rounds: Sequence[bytes]
    hidden: frozenset[str]
    ids: Sequence[str]
    owed: Sequence[bytes]  # bili's answers to the newest round
    final: bool  # no round follows


@dataclass(frozen=True)
class StoreReply:
    """Store all that the model has said in this turn: Done."""

    items: Sequence[bytes]
    hidden: frozenset[str]
    complete: bool


@dataclass(frozen=True)
class CallTool:
    """Run one of bili's tools on the turn's view: ToolCalled."""

    call: Part


@dataclass(frozen=True)
class Learn:
    """Keep this for the branch's next turn: Done."""

    changes: Mapping[str, Any]  # to its calibration
    accepted: Version | None = None  # that of the layout that the provider has taken


@dataclass(frozen=True)
class Record:
    """Enter a round in the ledger: Done."""

    round: Round


@dataclass(frozen=True)
class RecordSummary:
    """Enter a summary request in the ledger: Done."""

    model: str
    usage: Usage


@dataclass(frozen=True)
class ClaimSummary:
    """Become the branch's one summary request under way, if it is still at this version: Done or Stale."""

    version: Version


@dataclass(frozen=True)
class WithdrawOrder:
    """Note that `bili compact` has been carried out: Done."""

    order: int
    outcome: str = ""  # for the user, if it made no summary


type ArchiveCommand = (
    Store | StoreRounds | StoreReply | CallTool | Learn | Record | RecordSummary | ClaimSummary | WithdrawOrder
)
type Command = DriverCommand | ArchiveCommand
