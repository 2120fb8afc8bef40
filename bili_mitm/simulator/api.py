"""The protocol that each simulated API implements, and the helpers they share."""

import json
import math
import re
import uuid
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Protocol

from yarl import URL

from bili_mitm.simulator.billing import Usage
from bili_mitm.simulator.reading import Json, Reading
from bili_mitm.simulator.rules import Rules
from bili_mitm.simulator.script import Reply

DELTAS = 3
EVENT_STREAM = "text/event-stream"


@dataclass(frozen=True)
class Request:
    url: URL
    headers: dict[str, str]
    raw: bytes
    body: Json
    stored: dict[str, list[Json]]  # by id: all the items of each response that this provider has kept
    rules: Rules


class Rejected(Exception):
    """The real provider would refuse this request."""

    def __init__(self, message: str, code: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class Api(Protocol):
    name: str
    domains: tuple[str, ...]
    paths: re.Pattern[str]  # searched for in a request's path
    stream_type: str  # the content type of a streamed reply

    def look_up(self, request: Request) -> Json | None:
        """The answer to a request that needs no model, such as a token count."""

    def read(self, request: Request) -> Reading:
        """Check a model request, raising `Rejected` as the provider would."""

    def overflow(self, tokens: int, window: int) -> Rejected: ...

    def answer(self, reading: Reading, reply: Reply, usage: Usage) -> object:
        """The body of a reply that is not streamed."""

    def stream(self, reading: Reading, reply: Reply, usage: Usage) -> Iterable[bytes]: ...

    def error(self, status: int, message: str, code: str | None) -> Json: ...


def require(rule: object, message: str, code: str | None = None) -> None:
    if not rule:
        raise Rejected(message, code)


def require_unique(values: Iterable[Hashable], message: str) -> None:
    for value, count in Counter(values).items():
        require(count == 1, message.format(value))


def require_length(field: str, value: str, most: int) -> None:
    """In OpenAI's words."""
    message = f"Invalid '{field}': string too long. Expected a string with maximum length {most}, but got a string"
    require(len(value) <= most, f"{message} with length {len(value)} instead.", "string_above_max_length")


def version(model: str) -> tuple[float, int]:
    """(5, 6) for claude-opus-5-6 or gpt-5.6. A name with no version gets the rules of the newest models."""
    found = re.search(r"-(\d{1,2})(?:[.-](\d{1,2}))?(?!\d)", model)
    return (int(found[1]), int(found[2] or 0)) if found else (math.inf, 0)


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def deltas(text: str) -> list[str]:
    size = max(1, math.ceil(len(text) / DELTAS))
    return [text[start : start + size] for start in range(0, len(text), size)]


def typed_event(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
