"""Keeps a copy of a model request and its reply as they pass, to report their usage. None of their text is stored."""

from dataclasses import dataclass, field, replace

from mitmproxy import http

from bili_mitm.accounting.accounts import Account
from bili_mitm.engine.pipeline import Engine
from bili_mitm.proxy.transport import bodies
from bili_mitm.proxy.transport.forwarding import ModelRequest
from bili_mitm.wires.base import Purpose, Usage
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
    """A request under passthrough, with the copies of what was sent and received."""

    request: ModelRequest  # without its body
    sent: Copy = field(default_factory=Copy)
    received: Copy = field(default_factory=Copy)

    def enter(self, response: http.Response, engine: Engine) -> Usage:
        """Put the reply's bill in the ledger, where it is also the baseline's."""
        request = replace(self.request, body=bytes(self.sent.data))
        wire, read = request.read(Splitter())
        if read.purpose is Purpose.COUNT or not (read.items or read.continues):  # its reply is of another shape
            return Usage()
        answer = bodies.decoded(bytes(self.received.data), response.headers.get("content-encoding", "").lower())
        usage = wire.read_reply(answer).usage
        if usage.input:
            account = Account(engine.archive, CONVERSATION, request.url, request.caller.config, read.cache_for_an_hour)
            account.unchanged(read.model, usage)
        return usage
