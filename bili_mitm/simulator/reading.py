"""A request as the model reads it: a flat run of pieces, each with its size and a hash of all that leads up to it."""

import base64
import hashlib
import json
import math
import struct
from dataclasses import dataclass, field
from typing import Any

from bili_mitm.simulator.script import Result

type Json = dict[str, Any]

BYTES_PER_TOKEN = 4
PNG_MAGIC = b"\x89PNG\r\n\x1a\n"


def canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def chain(prefix: str, value: object) -> str:
    return hashlib.sha256((prefix + canonical(value)).encode(errors="replace")).hexdigest()[:32]


def text_tokens(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)


def image_tokens(data: str, *, pixels_per_token: int, most: int) -> int:
    """Providers charge by area and scale large images down. An image whose size is unknown counts as a large one."""
    try:
        magic, width, height = struct.unpack(">8s8xII", base64.b64decode(data[:32]))
    except (ValueError, struct.error):
        return most
    return min(most, math.ceil(width * height / pixels_per_token)) if magic == PNG_MAGIC else most


@dataclass(frozen=True)
class Tariff:
    """A model's prices, in units of one uncached input token, and the smallest prefix it caches."""

    read: float
    output: float
    least_cached: int


@dataclass(frozen=True)
class Lease:
    """The terms on which a prefix is written to the cache."""

    seconds: float
    price: float


@dataclass
class Piece:
    prefix: str
    end: int  # tokens from the start of the request to the end of this piece
    text: str
    lease: Lease | None = None  # set where the request writes a cache entry
    looked_up: bool = True  # whether the provider looks for a cache entry that ends here


@dataclass
class Reading:
    model: str
    tariff: Tariff
    stream: bool
    may_call: bool
    pieces: list[Piece] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    thinking: int = 0
    images: int = 0
    passes: int = 1  # over the prompt. All but the first read it from the cache.
    carried: Json = field(default_factory=dict)  # what an API learns from the request and needs again for the reply

    @property
    def tokens(self) -> int:
        return self.pieces[-1].end if self.pieces else 0

    def add(self, identity: object, text: str, media_tokens: int = 0) -> Piece:
        """Append a piece. Two requests share a cached prefix as far as their pieces' identities agree."""
        prefix = chain(self.pieces[-1].prefix if self.pieces else self.model, identity)
        self.pieces.append(Piece(prefix, self.tokens + text_tokens(text) + media_tokens, text))
        return self.pieces[-1]
