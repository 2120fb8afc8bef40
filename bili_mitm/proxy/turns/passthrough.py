"""Keeps a copy of a model request and its reply as they pass, to report their usage. None of their text is stored."""

from dataclasses import dataclass, field, replace

from mitmproxy import http

from bili_mitm.accounting.prices import provider_of, tariff_for
from bili_mitm.archive.spending import Kind
from bili_mitm.engine.pipeline import Engine
from bili_mitm.proxy.transport import bodies
from bili_mitm.proxy.transport.forwarding import ModelRequest
from bili_mitm.proxy.turns.question import read_reply
from bili_mitm.wires.base import Usage
from bili_mitm.wires.splitter import Splitter

CONVERSATION = "passthrough"  # what `bili stats` lists all such requests under


@dataclass
class Copy:
    """A stream callback for mitmproxy."""

    data: bytearray = field(default_factory=bytearray)

    def __call__(self, chunk: bytes) -> list[bytes]:
        if len(self.data) <= bodies.MOST_BYTES:
            self.data += chunk
        return [chunk] if chunk else []  # an empty chunk would end a chunked body


@dataclass
class Observed:
    request: ModelRequest  # without its body
    sent: Copy = field(default_factory=Copy)
    received: Copy = field(default_factory=Copy)

    def enter(self, response: http.Response, engine: Engine) -> Usage:
        """Put the reply's bill in the ledger, where it is also that of the agent alone."""
        request = replace(self.request, body=bytes(self.sent.data))
        wire, read = request.read(Splitter())
        answer = bodies.decoded(bytes(self.received.data), response.headers.get("content-encoding", "").lower())
        usage = read_reply(wire, answer).usage
        if usage.input:
            settings = request.caller.config.compress_for(request.url, read.model)
            bill = tariff_for(read.model, settings, cache_for_an_hour=read.cache_for_an_hour).bill(usage)
            bills = {Kind.AGENT: bill, Kind.ALONE: bill}
            engine.archive.spending.add(CONVERSATION, provider_of(request.url), read.model, bills)
        return usage
