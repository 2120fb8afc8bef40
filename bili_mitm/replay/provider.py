"""Reports a request's usage as its provider would.

The simulator's cache decides what is read and written. Its readers are not used: they check signatures that only
they can issue, and they parse all of every request, which takes too long for months of logs.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bili_mitm.conversations.outlines import Outliner
from bili_mitm.folding.layout import HOUR_WRITE_PRICE, Budget
from bili_mitm.items import Outline
from bili_mitm.models.facts import HOUR
from bili_mitm.simulator.billing import PromptCache
from bili_mitm.simulator.reading import Lease, Piece, Reading, Tariff
from bili_mitm.wires.base import Request, Usage, Wire
from bili_mitm.wires.rawjson import Raw

BREAKPOINT = re.compile(rb'"cache_control":\{[^}]*')
AN_HOUR = Lease(HOUR, HOUR_WRITE_PRICE)
LEAST_CACHED = 1024


@dataclass
class Provider:
    wire: Wire
    outliner: Outliner
    scale: float  # its tokens for each that bili estimates
    cache: PromptCache = field(default_factory=PromptCache)
    head: tuple[object, ...] = ()  # all that identifies the last request's preamble
    outlines: Sequence[Outline] = ()  # of the last request's items
    pieces: list[Piece] = field(default_factory=list)  # its preamble, and then each item
    markers: list[bytes] = field(default_factory=list)  # each item's cache breakpoint, if it has one

    def serve(self, request: Request, outlines: Sequence[Outline], terms: Budget, now: float) -> Usage:
        self._read(request, outlines)
        usual, written = Lease(terms.cache_lifetime, terms.write_price), self._written(request, terms)
        for piece, marker in written:
            piece.lease = AN_HOUR if b'"1h"' in marker and usual.seconds < HOUR else usual
        reading = Reading(request.model, Tariff(terms.read_price, 0, LEAST_CACHED), False, True, self.pieces)
        usage = self.cache.quote(reading, now)
        self.cache.store(reading, now)
        for piece, _ in written:
            piece.lease = None
        paid_writes = usage.written.total() if terms.write_price > 1 else 0
        return Usage(usage.input, usage.cached, paid_writes, hour_write=usage.written[AN_HOUR])

    def _read(self, request: Request, outlines: Sequence[Outline]) -> None:
        """Only what differs from the last request. To the cache, an item is the same with a breakpoint as without."""
        preamble = sum(self.outliner.size(bytes(raw).replace(b',"ttl":"1h"', b"")) for raw in request.preamble)
        if self.head != (head := (request.model, request.tools, preamble)):
            self.head, self.outlines, self.pieces = head, (), [Piece(str(hash(head)), int(preamble * self.scale), "")]
        kept = [*map(operator.is_, self.outlines, outlines), False].index(False)
        del self.pieces[kept + 1 :], self.markers[kept:]
        for raw, outline in zip(request.items[kept:], outlines[kept:], strict=True):
            last = self.pieces[-1]
            prefix = str(hash((last.prefix, outline.key, outline.tokens)))
            self.pieces.append(Piece(prefix, last.end + round(outline.tokens * self.scale), ""))
            self.markers.append(marker_in(raw))
        self.outlines = outlines

    def _written(self, request: Request, terms: Budget) -> list[tuple[Piece, bytes]]:
        """The pieces at which a cache entry ends, with their breakpoints. Where writing is free, any prefix is kept."""
        front, *items = self.pieces
        if terms.write_price <= 1:
            return [(piece, b"") for piece in self.pieces]
        if self.wire.name != "anthropic":
            return [(items[-1], b"")]
        marked = [(piece, marker) for piece, marker in zip(items, self.markers, strict=True) if marker]
        return [(front, marker_in(request.preamble[-1])), *marked, (items[-1], b"")]


def marker_in(raw: Raw) -> bytes:
    return bytes(found[0]) if (found := BREAKPOINT.search(raw)) else b""


def resized(usage: Usage, factor: float) -> Usage:
    """The same request with all its input multiplied."""
    read, write, hour = (int(tokens * factor) for tokens in (usage.cache_read, usage.cache_write, usage.hour_write))
    return replace(usage, input=round(usage.input * factor), cache_read=read, cache_write=write, hour_write=hour)


def warmed(usage: Usage, share: float) -> Usage:
    """The same request with at least this share of its input read from the cache, and so not written to it."""
    more = max(0, int(usage.input * min(share, 1)) - usage.cache_read)
    write, hour = (max(0, tokens - more) for tokens in (usage.cache_write, usage.hour_write))
    return replace(usage, cache_read=usage.cache_read + more, cache_write=write, hour_write=hour)
