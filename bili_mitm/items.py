"""A history as bili sees it, whichever API carried it: items made of parts."""

from enum import IntEnum, StrEnum, auto
from typing import Any

from msgspec import Struct

type Path = tuple[str | int, ...]


class Role(StrEnum):
    USER = auto()  # prompts and tool results: all that the client answers a reply with
    ASSISTANT = auto()
    SYSTEM = auto()


class Kind(StrEnum):
    PROMPT = auto()  # the user's own words
    CONTEXT = auto()  # the client's standing context: CLAUDE.md, environment, loaded skills
    INSTRUCTION = auto()  # a system message that bili does not recognise, and so treats as standing while it can
    REMINDER = auto()  # the client's words about the moment
    NOTICE = auto()  # sent in the user's place, but not their words: a command's output, a finished task, a document
    TEXT = auto()  # the assistant's words
    THINKING = auto()
    CALL = auto()
    RESULT = auto()
    MEDIA = auto()
    OTHER = auto()  # unknown to bili
    FIXTURE = auto()  # means something only in the provider's own form: a loaded tool, an encrypted summary


class Image(Struct, frozen=True, gc=False):
    media_type: str
    data: str  # base64


class Part(Struct, frozen=True, gc=False):
    kind: Kind
    text: str = ""
    path: Path = ()  # where in the item's JSON the text can be replaced
    name: str = ""  # of the tool called
    call_id: str = ""
    arguments: Any = None
    error: bool = False
    tokens: int = 0  # beyond the text: an image's, or those of encrypted reasoning
    fingerprint: str = ""  # tells apart content that has no text
    volatile: bool = False  # the client may later rewrite or drop this
    image: Image | None = None  # where it is one that every provider takes


class Item(Struct, frozen=True, gc=False):
    role: Role
    parts: tuple[Part, ...]
    rewritten: bool = False  # the client has since replaced some of what it first sent

    def of(self, *kinds: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @property
    def editable(self) -> list[Part]:
        """The parts that a patch can name. Their order holds when a client rebuilds the context around them."""
        return self.of(Kind.PROMPT, Kind.RESULT, Kind.REMINDER, Kind.NOTICE)

    @property
    def shown(self) -> list[tuple[Part, str]]:
        """All that search finds and `decompress` shows. Standing context is left out, as it never leaves the view."""
        return [
            (part, f"{part.name} {part.text}" if part.kind is Kind.CALL else part.text)
            for part in self.parts
            if part.text and part.kind not in (Kind.CONTEXT, Kind.FIXTURE)
        ]

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.shown)

    @property
    def speaker(self) -> str:
        return "tool" if self.role is Role.USER and self.of(Kind.RESULT) else self.role.value


class Quoted(str):
    """A piece of a view that quotes tools' output. A wire sends it in the tool role, and never as the user's words."""


class Answer(Struct, frozen=True):
    """What one of bili's tools gives the model."""

    text: str
    images: tuple[Image, ...] = ()
    image_tokens: int = 0


class Pin(IntEnum):
    """How firmly an item holds its place in the view."""

    NONE = 0
    WHILE_RECENT = 1
    ALWAYS = 2


class Outline(Struct, frozen=True, gc=False):
    """The little that every request needs to know about an item, so that none is parsed twice."""

    digest: bytes  # of its bytes
    key: int  # of its content, without what clients change from request to request
    alias: int  # as the key, and also without volatile parts
    role: Role
    rewritten: bool
    volatile: bool
    tokens: int  # estimated, thinking included
    thinking: int
    calls: tuple[str, ...]
    answers: tuple[str, ...]
    prompt: bool
    pointer: bool  # holds a result that only refers to an earlier one
    pin: Pin
    gist: int  # of the standing context in it, so that a repeat can replace an earlier copy

    @property
    def reply(self) -> bool:
        return self.role is Role.ASSISTANT

    @property
    def landmark(self) -> bool:
        """Whether the model, which sees no refs, can find the item from a few of its words."""
        return bool(self.calls) or self.prompt


def estimate_tokens(text: str) -> int:
    """A token for every 3.75 bytes. The provider's reported usage corrects the estimate, so it need only be steady."""
    return (len(text) if text.isascii() else len(text.encode(errors="replace"))) * 4 // 15


def message_ref(number: int) -> str:
    return f"m{number:05}"


def opening_length(outlines: list[Outline]) -> int:
    """How many items come before the first reply."""
    return next((at for at, outline in enumerate(outlines) if outline.reply), len(outlines))
