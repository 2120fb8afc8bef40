"""Reads the usage of the requests that pass untouched, from a copy of the reply. None of their text is stored."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from mitmproxy import http

from bili_mitm.accounting.accounts import Account
from bili_mitm.accounting.bookkeeper import NO_CONVERSATION, Bookkeeper, Holder
from bili_mitm.archive import Archive
from bili_mitm.conversations import titles
from bili_mitm.errors import is_outage
from bili_mitm.proxy.transport import bodies
from bili_mitm.proxy.transport.forwarding import ModelRequest
from bili_mitm.wires.base import Purpose, Request, Wire
from bili_mitm.wires.rawjson import MALFORMED
from bili_mitm.wires.splitter import Splitter

CLASSIFIED = b"<transcript>"  # opens what Claude Code's auto mode gives its classifier

type Enter = Callable[[Archive, Bookkeeper], Account]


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

    def enter(self, response: http.Response, archive: Archive, bookkeeper: Bookkeeper) -> Account:
        request = replace(self.request, body=bytes(self.sent.data))
        answer = bodies.decoded(bytes(self.received.data), response.headers.get("content-encoding", "").lower())
        return enter(request, *request.read(Splitter()), answer, NO_CONVERSATION, archive, bookkeeper)


@dataclass
class Untouched:
    """A request that is no part of a history that bili holds, such as for a title."""

    request: ModelRequest
    wire: Wire
    read: Request
    body: bytes  # to send
    received: Copy = field(default_factory=Copy)

    def enter(self, archive: Archive, bookkeeper: Bookkeeper) -> Account:
        conversation, answer = self.request.caller.conversation or NO_CONVERSATION, bytes(self.received.data)
        try:
            if titles.is_asked_for(self.read):
                titles.note(archive, self.wire, self.read, conversation, answer)
        except Exception as error:
            if not is_outage(error):  # in which the conversation keeps its first words as its title
                raise
        return enter(self.request, self.wire, self.read, answer, conversation, archive, bookkeeper)


def enter(
    request: ModelRequest,
    wire: Wire,
    read: Request,
    answer: bytes,
    conversation: str,
    archive: Archive,
    bookkeeper: Bookkeeper,
) -> Account:
    """Put a reply's bill in the ledger. Returns the account, which says what was entered."""
    config = request.caller.config
    account = Account(archive, Holder(conversation), request.url, config, read.cache_for_an_hour, bookkeeper)
    if read.purpose is Purpose.COUNT or not (read.items or read.continues):  # its reply is of another shape
        return account
    try:
        usage = wire.read_reply(answer).usage
    except MALFORMED:  # it was cut off
        return account
    if not usage.input:
        return account
    if read.purpose is Purpose.OTHER and not read.continues:
        is_classifier = not read.stream and any(CLASSIFIED in bytes(raw) for raw in read.items[-1:])
        account.beside(read.model, usage, is_classifier=is_classifier)
    else:
        account.unchanged(read.model, usage)
    return account
