"""What a scripted model is shown, and what it may answer. The same for every API."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Any, NamedTuple


class Result(NamedTuple):
    name: str
    call_id: str
    text: str


@dataclass(frozen=True)
class Prompt:
    """A request that the provider accepted."""

    api: str  # "anthropic", "responses", "chat", "gemini" or "converse"
    url: str
    model: str
    tokens: int
    cached_tokens: int
    thinking: int  # how many earlier reasoning blocks reached the model
    may_call: bool  # false when the request forbids tool calls
    headers: dict[str, str] = field(repr=False)  # names in lower case
    body: dict[str, Any] = field(repr=False)
    raw: bytes = field(repr=False)  # the body, decompressed
    tools: list[str] = field(repr=False)
    text: str = field(repr=False)  # everything the model can read, tool definitions included
    results: list[Result] = field(repr=False)
    said: list[str] = field(repr=False)  # the text parts of the user's turns


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)  # a string calls a Responses custom tool
    namespace: str | None = None
    dangerous: bool = False  # the check behind Anthropic's `safeguards` flags it


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    thinking: str = "Let me work out the next step."
    delay: float | Event = 0  # silence before the first byte: for so many seconds, or until the event is set
    pause: float | Event = 0  # the same, halfway through the reply
    truncated: bool = False  # the reply says that it ran out of output tokens
    cut: bool = False  # drop the connection halfway through the reply
    input_tokens: int | None = None  # report this usage instead of the true one; the bill stays true
    call_ids: bool = True  # false: Gemini and Chat Completions leave it to the client to name the calls
    headers: Mapping[str, str] = field(default_factory=dict)  # more for the response, such as a quota


@dataclass(frozen=True)
class Failure:
    """An HTTP error in place of a reply. `body` replaces the API's own error shape."""

    status: int
    message: str = "simulated failure"
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


type Model = Callable[[Prompt], Reply | Failure]
