"""Splits a body without reading again the items that an earlier request had.

A history only grows, so most of a body is a stretch of bytes seen before. Its hash and its items' offsets are
remembered. When they match, the stretch is swapped for one stand-in item, the wire reads the short body that is left,
and the items are put back as slices. The stand-in must come out as the second item, which proves the stretch's place.

A stretch is kept under its anchor: a hash of the bytes before the last round offset within it. So one is found at once
among those of hundreds of conversations. One that has moved in the body is found only among the newest few.
"""

import re
import secrets
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xxhash import xxh3_128

from bili_mitm.caching import Cache
from bili_mitm.wires.base import Request, Wire
from bili_mitm.wires.rawjson import MALFORMED, SEED, Raw, mark

SEARCHED = 32  # of the newest stretches
ANCHOR_STEP, ANCHOR_BYTES = 8192, 2048
STRETCH_BYTES, SPAN_BYTES = 2000, 180  # of memory
LEAST_BYTES = 100_000
NEWEST = 3  # items that are always read, as is the first: they say what a request is for, and their breakpoints move
ENDS = 160  # bytes at each end, by which a stretch is looked for
DRIFT = 8192  # how far it may have moved, as the fields before it change
COMMA = re.compile(rb"\s*,\s*")


@dataclass(frozen=True, eq=False)
class Stretch:
    wire: Wire
    start: int
    head: bytes
    tail: bytes
    mark: int
    spans: list[tuple[int, int]]  # of its items, from its start
    marks: Sequence[int]  # likewise
    tools: frozenset[str]
    mcp_call: str  # Codex may have named bili's tools in the stretch

    @property
    def length(self) -> int:
        return self.spans[-1][1]

    @property
    def memory(self) -> int:
        return STRETCH_BYTES + SPAN_BYTES * len(self.spans)

    def find(self, body: bytes) -> int:
        """Where both its ends lie in another body, or -1."""
        start = max(0, self.start - DRIFT)
        while (start := body.find(self.head, start, self.start + DRIFT)) >= 0:
            if body.endswith(self.tail, start, start + self.length):
                break
            start += 1
        return start


class Splitter:
    def __init__(self) -> None:
        self._known = Cache[int, Stretch](lambda stretch: stretch.memory)  # by anchor
        self._newest: deque[int] = deque(maxlen=SEARCHED)
        self._stand_in = b'{"role":"user","content":"%b"}' % secrets.token_hex(16).encode()

    def read(self, wire: Wire, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        if len(body) < LEAST_BYTES:
            return wire.read(url, headers, body)
        for key in self._anchors(body):
            if not (known := self._known.get(key)) or known.wire is not wire or (start := known.find(body)) < 0:
                continue
            hashing = xxh3_128(memoryview(body)[start : start + known.length], SEED)
            if hashing.intdigest() == known.mark and (request := self._around(known, url, headers, body, start)):
                self._known.discard(key)
                self._remember(wire, request, body, start, known.spans, hashing)
                return request
        request = wire.read(url, headers, body)
        request = replace(request, marks=list(map(mark, request.items)))
        if len(request.items) > NEWEST + 1 and (start := body.find(request.items[1])) >= 0:
            spans = [(0, len(request.items[1]))]
            self._remember(wire, request, body, start, spans, xxh3_128(request.items[1], SEED))
        return request

    def _anchors(self, body: bytes) -> Iterator[int]:
        """Under which a stretch of this body may be kept, the likeliest first."""
        yield from (anchor(body, end) for end in range(len(body), ANCHOR_STEP, -ANCHOR_STEP))
        yield from tuple(self._newest)

    def _around(self, known: Stretch, url: str, headers: Mapping[str, str], body: bytes, start: int) -> Request | None:
        try:
            request = known.wire.read(url, headers, body[:start] + self._stand_in + body[start + known.length :])
        except MALFORMED:
            return None
        if len(request.items) < NEWEST + 2 or request.items[1] != self._stand_in:
            return None
        stretch = memoryview(body)[start:]
        items = [request.items[0], *(stretch[begin:end] for begin, end in known.spans), *request.items[2:]]
        marks = [mark(items[0]), *known.marks, *map(mark, request.items[2:])]
        if not request.mcp_call and request.tools == known.tools:
            request = replace(request, mcp_call=known.mcp_call)
        return replace(request, items=items, marks=marks)

    def _remember(
        self, wire: Wire, request: Request, body: bytes, start: int, spans: list[tuple[int, int]], hashing: xxh3_128
    ) -> None:
        """Lengthen a stretch, whose bytes `hashing` has had, to all but the newest items."""
        hashed = spans[-1][1]
        spans = spans + spans_of(request.items[1 + len(spans) : -NEWEST], body, start, hashed)
        stretch, marks = memoryview(body)[start : start + spans[-1][1]], request.marks[1 : 1 + len(spans)]
        hashing.update(stretch[hashed:])
        head, tail = bytes(stretch[:ENDS]), bytes(stretch[-ENDS:])
        known = Stretch(wire, start, head, tail, hashing.intdigest(), spans, marks, request.tools, request.mcp_call)
        self._known.put(key := anchor(body, start + known.length), known)
        if key in self._newest:
            self._newest.remove(key)
        self._newest.appendleft(key)


def anchor(body: bytes, end: int) -> int:
    end -= end % ANCHOR_STEP
    return hash((end, mark(body[max(0, end - ANCHOR_BYTES) : end])))


def spans_of(items: Sequence[Raw], body: bytes, start: int, end: int) -> list[tuple[int, int]]:
    """Where the items lie that follow `start + end`, for as long as they do."""
    spans = []
    for item in items:
        comma = COMMA.match(body, start + end)
        if not comma or not body.startswith(item, comma.end()):
            break
        end = comma.end() - start + len(item)
        spans.append((end - len(item), end))
    return spans
