"""TLS towards the client, with a certificate from bili's CA, and towards the provider, with the launch's roots."""

from collections.abc import Callable
from contextlib import suppress

from cryptography import x509
from mitmproxy.addonmanager import Loader
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.connection import Client
from mitmproxy.tls import TlsData
from OpenSSL import SSL

from bili_mitm.daemon import ca
from bili_mitm.daemon.launch import Network
from bili_mitm.proxy.transport.trust import Trust
from certs import Authority
from certs.signing import Signer


class Tls:
    """Stands in for mitmproxy's TlsConfig, which keeps its own CA on disk and one set of roots for all clients."""

    def __init__(
        self,
        authority: Authority,
        network_of: Callable[[Client], Network],
        operators: Callable[[], SSL.Context] | None,
        has_plugins: Callable[[], bool],
    ) -> None:
        """`operators` gives the context with the operator's certificate for the port, if there is one."""
        self._operators, self._has_plugins = operators, has_plugins
        self._authority = authority
        self._load_ca()
        self._network_of = network_of
        self._trust = Trust(lambda: SSL.Context(SSL.TLS_CLIENT_METHOD))
        self._stock = TlsConfig()

    def load(self, loader: Loader) -> None:
        self._stock.load(loader)  # type: ignore[no-untyped-call]

    def tls_start_client(self, data: TlsData) -> None:
        """Until a CONNECT has named a host, the client is asking for the proxy itself."""
        if address := data.context.server.address:
            self._reload_ca()
            context = _context_for(address[0].lower(), self._signer, self._chain)
        elif self._operators and not (data.conn.sni == ca.LOOPBACK and self._has_plugins()):
            context = self._operators()
        else:
            context = _context_for(ca.LOOPBACK, _signer_of(ca.loopback_authority()), [])
        data.ssl_conn = SSL.Connection(context)
        data.ssl_conn.set_accept_state()

    async def tls_start_server(self, data: TlsData) -> None:
        roots = await self._trust.context(self._network_of(data.context.client))
        data.conn.alpn_offers = data.conn.alpn_offers or _offers(data.context.client)
        # The stock hook turns on verification and the host name check. Both stay when the context is swapped.
        self._stock.tls_start_server(data)
        assert data.ssl_conn
        data.ssl_conn.set_context(roots)

    def _reload_ca(self) -> None:
        """`bili ca` changes the files. While they are missing or half written, the CA in memory serves on."""
        with suppress(OSError, ValueError):
            if self._authority.stamp() != self._stamp and self._authority.is_sound():
                self._load_ca()

    def _load_ca(self) -> None:
        stamp, sponsor = self._authority.stamp(), self._authority.sponsor()
        signer = _signer_of(self._authority)
        self._chain = [_signer_of(sponsor).vouch_for(signer)] if sponsor else []
        self._stamp, self._signer = stamp, signer


def _context_for(host: str, signer: Signer, chain: list[x509.Certificate]) -> SSL.Context:
    cert, key = signer.issue(x509.DNSName(host))
    context = SSL.Context(SSL.TLS_SERVER_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.use_certificate(cert)
    context.use_privatekey(key)
    for link in chain:
        context.add_extra_chain_cert(link)
    context.set_alpn_select_callback(_choose_protocol)  # type: ignore[arg-type]
    return context


def _signer_of(authority: Authority) -> Signer:
    return Signer(authority.cert_file.read_bytes(), authority.key_file.read_bytes())


def _choose_protocol(_: SSL.Connection, offers: list[bytes]) -> object:
    """HTTP/2, on which mitmproxy takes a large body more slowly, only for a client that speaks nothing else."""
    return next((name for name in (b"http/1.1", b"h2") if name in offers), SSL.NO_OVERLAPPING_PROTOCOLS)


def _offers(client: Client) -> list[bytes]:
    """The provider is spoken to in the client's protocol, so that a request passes unchanged."""
    return [b"h2", b"http/1.1"] if client.alpn == b"h2" else [b"http/1.1"]
