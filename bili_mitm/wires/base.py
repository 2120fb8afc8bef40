"""The one protocol behind which every provider API sits."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from bili_mitm import wording
from bili_mitm.agents.profile import Purpose as Purpose
from bili_mitm.items import Answer, Item, Kind, Part
from bili_mitm.wires import rawjson
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wires.streams import Framing, ReplyStream
from bili_mitm.wording import Tool, names

ANSWER_TOKENS = 16_000  # for the answer to a question of bili's, thinking included
MOST_TOOLS = 128  # in a request to OpenAI, Azure, Copilot, Groq or Gemini


@dataclass(frozen=True)
class Request:
    fields: dict[str, Raw]
    items: list[Raw]
    model: str
    purpose: Purpose
    stream: bool
    marks: Sequence[int] = ()  # `rawjson.mark` of each item, where that is known without hashing them all
    preamble: tuple[Raw, ...] = ()  # the system prompt and the tools, where they are not items
    tools: frozenset[str] = frozenset()
    # Whether bili may add its own. Not where the provider would refuse them, the model could not call them, or words
    # from a hidden round would spoil a reply of JSON.
    takes_tools: bool = True
    quotes_as_calls: bool = True  # whether the provider takes a call that its model never made: see `quotes`
    safeguards: bool = False  # the provider checks the reply's calls against what the user's messages say
    mcp_call: str = ""  # how the model writes a call to one of bili's MCP tools; empty when it has none
    session_id: str = ""  # the client's id for the conversation
    parent_session_id: str = ""  # for a subagent, that of the conversation that started it
    continues: str = ""  # the id of the reply after which the provider holds the rest of the history
    cache_for_an_hour: bool = False
    settled_for_an_hour: bool = False  # set by bili: have all up to the last block cached for an hour
    subscription: bool = False  # the user pays by a plan or by the request, not by the token
    moves_files: bool = False  # the client takes its files out of the history's end at each prompt, and adds them anew
    keepalive: bytes = b": keep-alive\n\n"  # what this client takes, at any point of a stream, as a sign of life


@dataclass(frozen=True)
class Usage:
    """The tokens that a reply is billed for."""

    input: int = 0  # all of it, cached or not
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    hour_write: int = 0  # of `cache_write`, where the provider says that it is kept for an hour
    later_passes: int = 0  # of `input`, where the provider ran the model again after a tool or a compaction of its own

    @property
    def prompt(self) -> int:
        """The size of the request as it was sent; 0 if the report does not show it."""
        return self.input - self.later_passes


class Declined(Exception):
    """The request is answered with this 400 body, which makes the client send one that bili can fold."""

    def __init__(self, body: Json) -> None:
        self.body = body


@dataclass
class Reply(ABC):
    """Reads the provider's reply, and joins several rounds into the one reply that the client sees."""

    hidden: frozenset[str]  # the tools whose calls the client must not see
    round: int = 0
    call_ids: list[str] = field(default_factory=list)  # of every call, from the moment it begins
    ids: list[str] = field(default_factory=list)  # of the rounds, where a later request can continue from one
    withheld: list[Json] = field(default_factory=list)  # events that the client may or may not get
    decided: dict[int, Json | None] = field(default_factory=dict)  # by their `id`, what it then gets for each
    concealing: bool = False  # this round has a hidden call
    opened: bool = False  # the client has had the event that opens a reply
    complete: bool = False
    truncated: bool = False  # the model was stopped before it had finished
    failure: Json | None = None  # an error that came as an event
    usage: Usage = field(default_factory=Usage)

    def begin(self) -> None:
        """Start on a round."""
        self.round += 1
        self.concealing = self.complete = self.truncated = False
        self.failure, self.usage, self.withheld = None, Usage(), []

    @property
    def joining(self) -> bool:
        """Whether the client's reply differs from the provider's."""
        return self.round > 1 or self.concealing

    def opening(self, event: Json) -> Json | None:
        """The event that opens a round, unless the client has had one. A first round may have failed without any."""
        is_first, self.opened = not self.opened or self.round == 1, True
        return event if is_first else None

    @abstractmethod
    def event(self, event: Json) -> Json | None:
        """Take in an event. Returns what the client gets now: the same object, a changed copy, or nothing."""

    def end(self, *, announced: bool) -> None:  # noqa: B027
        """The stream is over, with `[DONE]` or without. For an API in which no event completes a reply."""

    @abstractmethod
    def closing(self) -> list[Json]:
        """The events that were held back, made to end the joined reply."""

    @abstractmethod
    def whole(self, document: Json) -> Json:
        """Take in a round that was not streamed. Returns the joined reply so far."""

    @abstractmethod
    def items(self) -> list[bytes]:
        """This round's output as the next request must hold it."""

    def overstated(self, event: Json, tokens: int) -> Json | None:
        """An event or a whole reply that reports so many tokens, if it has the usage of a reply that ends a turn.

        The excess is given as cached input, which adds least to the cost that the agent shows.
        """
        return None


class Wire(ABC):
    name: ClassVar[str]
    paths: ClassVar[re.Pattern[str]]
    client_keeps_call_ids: ClassVar[bool] = True
    drops_thinking: ClassVar[bool] = False  # whether `without_thinking` does anything
    framing: ClassVar[Framing]

    @abstractmethod
    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        """Split a body into items, and say who sent it and why."""

    @abstractmethod
    def item(self, raw: Raw) -> Item: ...

    @abstractmethod
    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        """The request with the view in place of its history, and the tools added. A `str` is bili's own words."""

    @abstractmethod
    def question(self, request: Request, url: str, model: str, system: str, texts: Sequence[str]) -> tuple[str, bytes]:
        """The URL and body of a request of bili's own, with no tools and no history, sent as the client sends its."""

    @abstractmethod
    def reply(self, hidden: frozenset[str]) -> Reply: ...

    @abstractmethod
    def results(self, answers: Sequence[tuple[Part, Answer]]) -> list[bytes]:
        """The items that answer these calls."""

    @abstractmethod
    def error_event(self, status: int, message: str) -> Json:
        """What tells a client that a stream already under way has failed."""

    @abstractmethod
    def is_image(self, piece: Json) -> bool:
        """Whether this element of an item's content is an image."""

    @abstractmethod
    def replace_image(self, holder: Json, image: Json, notice: str) -> Json | None:
        """What stands in an image's place. None if its holder takes no text there, and has been told elsewhere."""

    def takes(self, body: bytes) -> bool:
        """Whether this body is its own, at a path that a wire listed after it also has."""
        return True

    def error_frame(self, status: int, message: str) -> bytes:
        return self.framing.frame(self.error_event(status, message))

    def stream(self, reply: Reply, failed: Callable[[str, Exception], None]) -> ReplyStream:
        return ReplyStream(reply, self.framing, failed)

    def read_reply(self, body: bytes) -> Reply:
        """A reply that has arrived whole, whether it was streamed or not."""
        reply = self.reply(frozenset())
        reply.begin()
        if body.lstrip().startswith(b"{"):
            reply.whole(json.loads(body))
        for event in filter(None, map(self.framing.event, self.framing.frames().feed(body))):
            reply.event(event)
        reply.end(announced=False)
        return reply

    def without_images(self, raw: Raw, count: int, notice: str) -> bytes:
        """The item with a notice in place of each of its first images."""
        document = rawjson.load(raw)
        found = [(holder, pieces, piece) for holder, pieces in contents(document) for piece in pieces]
        for holder, pieces, image in [place for place in found if self.is_image(place[2])][:count]:
            at, text = pieces.index(image), self.replace_image(holder, image, notice)
            pieces[at : at + 1] = [text] if text else []
        return rawjson.dump(document)

    def folder(self, request: Request) -> str:
        """The working folder, where an agent that serves several from one process names it."""
        return ""

    def replay(self, rounds: Sequence[bytes], echo: Sequence[Raw], answers: Sequence[Raw]) -> list[Raw]:
        """An exchange as the provider saw it, given the joined reply that the client echoes and its answers."""
        return [*rounds, *answers]

    def continuing(self, request: Request, reply: str, owed: Sequence[bytes]) -> bytes | None:
        """The request, made to continue another reply that the provider holds, with results that this one lacks."""
        return None

    def without_thinking(self, raw: Raw) -> Raw | None:
        """The item without reasoning that is bound to what came before it; None if nothing is left."""
        return raw

    def restore(self, raw: Raw, first: bytes) -> Raw:
        """What to send for a volatile item whose bytes differ from the version first seen."""
        return raw

    def text_value(self, part: Part, text: str) -> Any:
        """The JSON value that holds a text at the part's path."""
        return text

    def with_texts(self, raw: Raw, texts: Mapping[int, str]) -> bytes:
        """The item with the texts of some editable parts, given by index, replaced."""
        document, parts = rawjson.load(raw), self.item(raw).editable
        for index, text in texts.items():
            *steps, last = parts[index].path
            holder = document
            for step in steps:
                holder = holder[step]
            holder[last] = self.text_value(parts[index], text)
        return rawjson.dump(document)

    def echo_key(self, reply: Sequence[Item], hidden: frozenset[str]) -> str:
        """What a reply has in common with the client's echo of it, which trims text and normalises arguments."""
        parts = [part for item in reply for part in item.parts]
        text = "".join("".join(part.text.split()) for part in parts if part.kind is Kind.TEXT)
        calls = [part for part in parts if part.kind is Kind.CALL and part.name not in hidden]
        if self.client_keeps_call_ids:
            return " ".join([text, *(call.call_id for call in calls)])
        return " ".join([text, *(call.name + json.dumps(call.arguments, sort_keys=True) for call in calls)])


def mcp_call(tools: frozenset[str]) -> str:
    """The form of a call to bili's MCP tools, under whatever prefix the client gave them."""
    for name in sorted(tools):
        if names.over_mcp(name) == "search_context":
            return name.removesuffix("search_context") + "{tool}({arguments})"
    return ""


def contents(holder: Any) -> Iterator[tuple[Json, list[Json]]]:
    """Each list of content in an item, with the object that holds it. Those inside results come first."""
    if not isinstance(holder, dict):
        return
    for name in ("content", "output", "parts", "functionResponse", "function_response", "toolResult"):
        value = holder.get(name)
        for inner in value if isinstance(value, list) else [value]:
            yield from contents(inner)
        if isinstance(value, list) and all(isinstance(piece, dict) for piece in value):
            yield holder, value


def has_room(tools: int) -> bool:
    """Whether bili's tools fit beside so many. A client that sends more than the limit has a provider without one."""
    return not MOST_TOOLS - len(wording.tools()) < tools <= MOST_TOOLS


def only[T](fields: Mapping[str, T], *wanted: str) -> dict[str, T]:
    return {name: fields[name] for name in wanted if name in fields}


def load_tools(raw: Raw) -> list[Json]:
    return [tool for tool in rawjson.load(raw) or () if isinstance(tool, dict)]


_known_tools = rawjson.remembered(load_tools)


def tool_list(raw: Raw | None) -> list[Json]:
    """For reading only."""
    return [] if raw is None else _known_tools(raw)
