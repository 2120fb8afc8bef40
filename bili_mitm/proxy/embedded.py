"""bili as one addon among others, in a mitmproxy that the user runs with a CA and options of their own.

It takes the user's model requests, to any host, and those for `/bili/` and `/__bili/`. It touches no other flow.
"""

import asyncio
import logging
import os
import secrets

from mitmproxy import ctx, http
from mitmproxy.connection import Client
from mitmproxy.exceptions import OptionsError
from mitmproxy.proxy.mode_specs import ProxyMode, UpstreamMode
from mitmproxy.proxy.server_hooks import ServerConnectionHookData
from msgspec import structs

from bili_mitm import config
from bili_mitm.daemon.launch import Network
from bili_mitm.errors import BiliError
from bili_mitm.proxy.access.gate import Gate
from bili_mitm.proxy.addon import EVERY_HOST, Bili
from bili_mitm.proxy.addresses import OwnAddress, Target
from bili_mitm.proxy.assembly import assembled
from bili_mitm.proxy.launches import Launches
from bili_mitm.proxy.transport import routing

logger = logging.getLogger(__name__)

ORIGINAL = "bili_original"  # in the metadata of each flow that is bili's
OWN_PATHS = ("/bili/", "/__bili/")


class Embedded:
    _gate: Gate
    _bili: Bili
    _own: OwnAddress | None = None  # None unless it serves

    def __init__(self) -> None:
        self._settled = asyncio.Event()  # it serves, or has failed to

    def configure(self, _: set[str]) -> None:
        if ctx.options.stream_large_bodies:
            reason = "bili has to read each model request whole, so it cannot work with stream_large_bodies."
            raise OptionsError(reason)  # type: ignore[no-untyped-call]

    def running(self) -> None:
        self._settled.clear()  # mitmproxy starts a script again when its file changes
        self._serving = asyncio.create_task(self._serve())

    def done(self) -> None:
        if self._own:
            self._own = None
            self._serving.cancel()

    async def _serve(self) -> None:
        ports = [address[1] for address in ctx.master.addons.get("proxyserver").listen_addrs()]  # type: ignore[no-untyped-call]
        own = OwnAddress("127.0.0.1", next(iter(ports), 0))
        try:
            launches = Launches(config.load(), _network(), own)
            async with assembled(own, launches, secrets.token_urlsafe(32), [EVERY_HOST]) as (self._gate, self._bili):
                self._own = own
                self._settled.set()
                logger.info("bili is folding model requests")
                await asyncio.Future()
        except Exception as error:  # at its start, mitmproxy exits when an error is logged
            logger.error("bili cannot start: %s", error, exc_info=not isinstance(error, BiliError))
            self._settled.set()

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        await self._settled.wait()
        if not flow.response and await self._takes(flow):
            flow.metadata[ORIGINAL] = flow.request.copy()
            await self._bili.requestheaders(flow)

    async def _takes(self, flow: http.HTTPFlow) -> bool:
        """Anyone else's requests pass unfolded: this port is open to the network unless the user says otherwise."""
        if not self._own or flow.is_replay:  # a replay has no client to stream to
            return False
        target, client = routing.target_of(flow.request), flow.client_conn
        is_own = self._own.matches(target.host, target.port)
        if not (target.path.startswith(OWN_PATHS) if is_own else routing.is_model_request(flow.request, target)):
            return False
        return is_own or await self._gate.is_user(client)

    async def request(self, flow: http.HTTPFlow) -> None:
        if ORIGINAL in flow.metadata:
            flow.metadata[ORIGINAL].raw_content = flow.request.raw_content
            await self._bili.request(flow)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if ORIGINAL in flow.metadata:
            self._bili.responseheaders(flow)

    async def response(self, flow: http.HTTPFlow) -> None:
        if ORIGINAL in flow.metadata:
            self._bili.slots.response(flow)
            await self._bili.response(flow)
            _give_back(flow)

    async def error(self, flow: http.HTTPFlow) -> None:
        if ORIGINAL in flow.metadata:
            self._bili.slots.give_back(flow)
            await self._bili.error(flow)
            _give_back(flow)

    def client_disconnected(self, client: Client) -> None:
        if self._own:
            self._bili.slots.client_disconnected(client)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        if self._own:
            self._bili.guard.server_connect(data)

    def server_connected(self, data: ServerConnectionHookData) -> None:
        if self._own:
            self._bili.guard.server_connected(data)

    def server_connect_error(self, data: ServerConnectionHookData) -> None:
        if self._own:
            self._bili.guard.server_connect_error(data)


def _give_back(flow: http.HTTPFlow) -> None:
    """mitmproxy shows and saves the client's request, and not what bili made of it."""
    flow.request = flow.metadata.pop(ORIGINAL)
    flow.metadata.pop("model_request", None)  # left if the client broke off, and no flow file could hold it


def _network() -> Network:
    """bili sends model requests itself, so it follows mitmproxy's upstream proxy and roots as well as the user's."""
    network, options = Network.from_environment(os.environ), ctx.options
    for mode in map(ProxyMode.parse, options.mode):
        if isinstance(mode, UpstreamMode):
            credentials = f"{options.upstream_auth}@" if options.upstream_auth else ""
            url = Target(mode.scheme, *mode.address).origin.replace("://", f"://{credentials}")
            network = structs.replace(network, https_proxy=url, http_proxy=url, no_proxy="")
    files, folders = options.ssl_verify_upstream_trusted_ca, options.ssl_verify_upstream_trusted_confdir
    return structs.replace(
        network,
        ca_files=(*network.ca_files, *filter(None, [files])),
        ca_dirs=(*network.ca_dirs, *filter(None, [folders])),
    )
