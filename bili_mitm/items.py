"""A history as bili sees it, whichever API carried it: items made of parts."""

import hashlib
from enum import IntEnum, StrEnum, auto
from typing import Any

from msgspec import Struct

type Path = tuple[str | int, ...]


class Role(StrEnum):
    USER = auto()  # prompts and tool results: all that the client answers a reply with
    ASSISTANT = auto()
    SYSTEM = auto()


class Kind(StrEnum):
    """What a part is. An item's key includes its kinds, so reading a stored item differently needs `Item.keyed_as`."""

    PROMPT = auto()  # the user's own words
    CONTEXT = auto()  # the client's standing context: CLAUDE.md, environment, loaded skills
    INSTRUCTION = auto()  # any other system message
    REMINDER = auto()  # any other words of the client's. `agents.injections` tells which of them last.
    NOTICE = auto()  # sent in the user's place, but not their words: a command's output, a finished task, a document
    TEXT = auto()  # the assistant's words
    THINKING = auto()
    CALL = auto()
    RESULT = auto()
    MEDIA = auto()
    OTHER = auto()  # none of these: a hosted tool's result, a change of settings, a kind unknown to bili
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
    pdf: str = ""  # base64, where it is a PDF that came inline
    stays: bool = False  # it controls the provider, or is of a kind that is not known to be safe to fold
    subject: str = ""  # of one that stays: a later one on this subject replaces it. By default only a repeat does.
    pending: bool = False  # a call whose result may come much later, or a result that leaves its call running
    caller: str = ""  # the id of the call that this one depends on, as on the program that made it


class Item(Struct, frozen=True, gc=False):
    role: Role
    parts: tuple[Part, ...]
    rewritten: bool = False  # the client has since replaced some of what it first sent
    keyed_as: "Item | None" = None  # the cruder reading that archives have keyed it by

    def of(self, *kinds: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @property
    def editable(self) -> list[Part]:
        """The parts that a patch can name. Their order holds when a client rebuilds the context around them."""
        return self.of(Kind.PROMPT, Kind.RESULT, Kind.REMINDER, Kind.NOTICE)

    @property
    def shown(self) -> list[tuple[Part, str]]:
        """All that search finds. Standing context is left out, as it stays in the view."""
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
    IN_PLACE = 3  # always, and with the reply before it, of which it may be a part


class Outline(Struct, frozen=True, gc=False):
    """The little that every request needs to know about an item, so that none is parsed twice."""

    sha256: bytes  # of its bytes
    key: int  # of its content, without what clients change from request to request
    alias: int  # as the key, and also without volatile parts
    role: Role
    rewritten: bool
    volatile: bool
    tokens: int  # estimated, thinking included
    thinking: int
    calls: tuple[str, ...]
    answers: tuple[str, ...]
    pending: tuple[str, ...]  # those of the calls and answers that are `Part.pending`
    callers: tuple[str, ...]
    prompt: bool
    pointer: bool  # holds a result that only refers to an earlier one
    pins: tuple[tuple[int, Pin], ...]  # by the hash of each subject that it is pinned for, until a later item has that
    ends: tuple[int, ...]  # the other subjects that it puts out of force

    @property
    def pin(self) -> Pin:
        return max((pin for _, pin in self.pins), default=Pin.NONE)

    @property
    def in_exchange(self) -> bool:
        """Whether it is valid only beside the rest of its exchange."""
        return self.reply or bool(self.answers)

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


def hashed(*texts: object) -> int:
    """64 bits, as SQLite stores them."""
    digest = hashlib.sha256("\0".join(map(str, texts)).encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], signed=True)


def message_ref(number: int) -> str:
    return f"m{number:05}"


def opening_length(outlines: list[Outline]) -> int:
    """How many items come before the first reply."""
    return next((at for at, outline in enumerate(outlines) if outline.reply), len(outlines))
