"""A log's messages, in the form of their wire. A rewind or a fork gives a message a second child."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from bili_mitm.wires.rawjson import Json

MOST_TOKENS = 10**8


@dataclass
class Served:
    """What the log says of the request that a reply answered. A count of 0 is one that it does not give."""

    id: str  # the same in every log that has a copy of the reply; may be empty
    model: str
    input: int = 0
    output: int = 0
    cached_for_an_hour: bool = False
    cached: int = 0  # of the input


@dataclass
class Compaction:
    """The agent's own. The tree goes on as if it had not happened, since under bili it might not."""

    summary: str = ""
    asked: bool | None = None  # whether the user asked for it; None if the log does not say


@dataclass(eq=False)
class Message:
    parent: "Message | None"
    items: list[Json]
    time: float | None
    line: int
    served: Served | None = None  # set for a reply that cost a request
    compaction: Compaction | None = None


class Thread(NamedTuple):
    """A conversation in a log, by the ids that its agent gives in requests."""

    session: str
    parent: str  # of a subagent
    tip: Message


@dataclass
class Log(ABC):
    """Takes in a log's records in order. Raises one of the errors in `logs.DAMAGE` for a record it cannot use."""

    agent: ClassVar[str]
    command: ClassVar[str]  # the name under which the archive knows the agent
    wire: str = ""
    messages: list[Message] = field(default_factory=list)
    tip: Message | None = None
    line: int = 0
    time: float | None = None
    session: str = ""
    parent: str = ""  # the session that started this one, as a subagent
    project: str = ""  # the folder in which it began
    title: str = ""  # the agent's own

    @staticmethod
    @abstractmethod
    def folders(env: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
        """Where the agent keeps its logs, each place with a pattern for their names."""

    @staticmethod
    @abstractmethod
    def recognises(record: Json) -> bool: ...

    @abstractmethod
    def take(self, record: Json) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """Called after the last record."""

    def read_beside(self, path: Path) -> None:  # noqa: B027
        """Take in what the agent keeps about the session in other files."""

    def threads(self) -> list[Thread]:
        """Each as it last stood, which leaves out what a rewind abandoned."""
        return [Thread(self.session, self.parent, self.tip)] if self.tip else []

    def as_sent(self, messages: list[Message]) -> Iterator[tuple[Message, Json]]:
        """The items of a history, as nearly as the log tells how the agent would send them."""
        return ((message, item) for message in messages for item in message.items)

    def add(self, parent: Message | None, items: list[Json], served: Served | None = None) -> Message:
        self.tip = Message(parent, items, self.time, self.line, served)
        self.messages.append(self.tip)
        return self.tip

    def compact(self, parent: Message | None, compaction: Compaction) -> Message:
        marker = self.add(parent, [])
        marker.compaction = compaction
        return marker


def text_at(record: Json, *keys: str) -> str:
    """The first of these that is a text."""
    texts = (value for value in map(record.get, keys) if isinstance(value, str) and value)
    return next(texts, "").encode(errors="replace").decode()


def reply_id(given: str, *content: object) -> str:
    """Some relays give every reply the same id, so a copy of a reply is known by its id and its content together."""
    return given and hashlib.sha256(json.dumps([given, *content], sort_keys=True).encode()).hexdigest()


def seconds(stamp: Any) -> float | None:
    return datetime.fromisoformat(stamp).timestamp() if isinstance(stamp, str) else None


def counted(usage: Json, *names: str) -> int:
    total = sum(int(usage.get(name) or 0) for name in names)
    if not 0 <= total < MOST_TOKENS:
        raise ValueError("not a number of tokens")
    return total


def folder(env: Mapping[str, str], variable: str, default: str) -> Path:
    return Path(env.get(variable) or default).expanduser()
