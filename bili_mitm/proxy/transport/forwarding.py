"""A model request as the addon hands it over, and the way of a reply back to the client."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from aiohttp import ClientError, ClientPayloadError, ClientResponse, web

from bili_mitm.proxy.launches import Caller
from bili_mitm.proxy.transport import bodies
from bili_mitm.proxy.transport.responder import Responder
from bili_mitm.wires import side_requests, wire_for
from bili_mitm.wires.base import Request, Wire
from bili_mitm.wires.splitter import Splitter

# The reply is passed on decoded and framed anew, so these no longer describe it.
FRAMING = {"connection", "content-encoding", "content-length", "keep-alive", "transfer-encoding"}


class Send(Protocol):
    """POST a body with the client's headers, changed as given (None removes one), to the request's URL or another.

    It follows no redirect and decodes the reply. It raises aiohttp's ClientError when the provider cannot be reached.
    """

    def __call__(self, body: bytes, changes: Mapping[str, str | None], url: str = "") -> Awaitable[ClientResponse]: ...


@dataclass(frozen=True)
class ModelRequest:
    url: str  # the provider's, with its query, which may hold a key
    headers: Mapping[str, str]  # names in lower case
    body: bytes  # as it came, still content-encoded
    send: Send
    caller: Caller

    def read(self, splitter: Splitter) -> tuple[Wire, Request]:
        body = bodies.decoded(self.body, self._coding)
        wire = wire_for(self.url, body)
        assert wire
        read = splitter.read(wire, self.url, self.headers, body)
        return wire, side_requests.recognised(read, self.headers, self.caller.agent, self.caller.pid)

    def encoded(self, body: bytes | None) -> bytes:
        """Another body, encoded as the client's was; with None, the client's own."""
        return self.body if body is None else bodies.encoded(body, self._coding)

    @property
    def _coding(self) -> str:
        return self.headers.get("content-encoding", "").lower()


def headers_of(upstream: ClientResponse) -> list[tuple[str, str]]:
    return [(name, value) for name, value in upstream.headers.items() if name.lower() not in FRAMING]


def response_like(upstream: ClientResponse) -> web.StreamResponse:
    return web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers_of(upstream))


def whole_like(upstream: ClientResponse, body: bytes) -> web.Response:
    return web.Response(status=upstream.status, reason=upstream.reason, headers=headers_of(upstream), body=body)


def error_body(status: int, message: str) -> dict[str, object]:
    """An error that every provider's client can show: all of them read `error.message`."""
    return {"type": "error", "error": {"type": "bili_error", "code": status, "message": f"bili: {message}"}}


def error_response(status: int, message: str) -> web.Response:
    return web.json_response(error_body(status, message), status=status)


async def gather(upstream: ClientResponse) -> bytes:
    """A whole reply, which a server could otherwise make as large as it likes."""
    body = bytearray()
    async for chunk in upstream.content.iter_any():
        body += chunk
        if len(body) > bodies.MOST_BYTES:
            raise ClientPayloadError(f"its reply is larger than {bodies.MOST_BYTES >> 20} MiB")
    return bytes(body)


async def pipe(
    upstream: ClientResponse, client: Responder, copy: Callable[[bytes], object] = lambda _: None
) -> web.StreamResponse:
    """Pass a reply through as it arrives."""
    response = response_like(upstream)
    await client.begin(response)
    try:
        async for chunk in upstream.content.iter_any():
            copy(chunk)
            await client.write(chunk)
    except ClientError:
        client.cut()
    return response
