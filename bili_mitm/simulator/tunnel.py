"""An HTTP proxy that leads nowhere but to the simulator, so clients reach "api.anthropic.com" with no DNS."""

import asyncio
import ssl
from collections.abc import Callable
from typing import cast

import trustme

from bili_mitm.simulator.apis import APIS

# Names under .test are reserved for testing (RFC 6761); here they stand for a user's own gateway.
DOMAINS = tuple(f".{domain}" for domain in ("test", *(domain for api in APIS for domain in api.domains)))


class Tunnel(asyncio.Protocol):
    """Reads the head of one connection, then hands the connection to the simulator's web server."""

    def __init__(self, server: Callable[[], asyncio.Protocol], authority: trustme.CA, connects: list[str]) -> None:
        self._server = server
        self._authority = authority
        self._connects = connects
        self._received = b""
        self._opening: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if self._opening or b"\r\n\r\n" not in self._received:
            return
        if self._received.startswith(b"CONNECT "):
            head, _, self._received = self._received.partition(b"\r\n\r\n")
            host, _, port = head.split()[1].decode("latin-1").rpartition(":")
            self._opening = asyncio.create_task(self._open(host, port))
        else:
            self._hand_over(self._transport)

    async def _open(self, host: str, port: str) -> None:
        self._connects.append(host)
        if not f".{host}".endswith(DOMAINS):
            self._transport.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            self._transport.close()
            return
        self._transport.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        if port == "80":
            self._hand_over(self._transport)
            return
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert(host).configure_cert(context)
        try:
            secured = await asyncio.get_running_loop().start_tls(self._transport, self, context, server_side=True)
        except OSError:  # the client left, or does not trust the CA and reports that itself
            return
        if secured and not secured.is_closing():
            self._hand_over(secured)

    def _hand_over(self, transport: asyncio.Transport) -> None:
        handler = self._server()
        transport.set_protocol(handler)
        handler.connection_made(transport)
        handler.data_received(self._received)
