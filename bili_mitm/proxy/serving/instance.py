"""The proxy of one process: mitmproxy with bili's addons. It serves a port, or the connections of a worker."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Protocol

from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.master import Master
from mitmproxy.options import Options
from mitmproxy.proxy.mode_servers import RegularInstance
from mitmproxy.utils import asyncio_utils
from msgspec import structs

from bili_mitm.daemon.launch import Network, Tally
from bili_mitm.location import USER, database_url, locate
from bili_mitm.models import counting
from bili_mitm.proxy.access.callers import RestartGrace
from bili_mitm.proxy.access.limits import Limiter
from bili_mitm.proxy.access.mirror import Mirror
from bili_mitm.proxy.access.plugin_launches import PluginLaunches
from bili_mitm.proxy.assembly import assembled
from bili_mitm.proxy.launches import Launches
from bili_mitm.proxy.relay import KEEP_ALIVE_SECONDS
from bili_mitm.proxy.serving.certificate import Certificate
from bili_mitm.proxy.serving.figures import HOLDERS, Figures, Meter, Sums, summed
from bili_mitm.proxy.serving.port import Port
from bili_mitm.proxy.serving.routes import Routes
from bili_mitm.proxy.serving.setup import Setup
from bili_mitm.proxy.serving.traffic import Traffic
from bili_mitm.proxy.transport.layers import NextLayer
from bili_mitm.proxy.transport.tls import Tls
from bili_mitm.proxy.transport.tuning import GreedyReader

POLL_SECONDS = 0.02
HEARTBEAT_SECONDS = 2
CATCH_UP_SECONDS = 0.2  # for the last reply to be counted
VOCABULARY_SECONDS = 3  # the longest that readiness waits for it. Until it has loaded, proxies estimate differently


class Parent(Limiter, Sums, Protocol):
    """What a worker asks of the process that knows all workers."""


class Instance:
    def __init__(self, setup: Setup, parent: Parent | None = None) -> None:
        self._setup, self._parent = setup, parent
        self.launches = Launches(setup.config, Network.from_environment(os.environ), setup.own)
        self._connections = Proxyserver()  # type: ignore[no-untyped-call]
        self.traffic, self._meter = Traffic(self._connections), Meter()
        self._port: Port | None = None
        self._opening: set[asyncio.Task[object]] = set()  # connections
        self._heartbeat: Mirror[int, int] | None = None

    @asynccontextmanager
    async def running(self, *, background: bool = False, resumes: bool = False) -> AsyncIterator[None]:
        """With `resumes` it takes the place of a proxy that died, whose launches are about to register again."""
        setup, launches, parent = self._setup, self.launches, self._parent
        total_of = parent.total if parent else None
        async with assembled(
            setup.own,
            launches,
            setup.secret,
            setup.hosts,
            background=background,
            trusts_loopback=setup.trusts_loopback,
            limits=parent,
            total_of=total_of,
        ) as (gate, bili):
            self.gate, self.services, self._started = gate, bili.services, time.monotonic()
            certificate = Certificate(setup.key_pair) if setup.key_pair else None
            for_port = certificate.context if certificate else None
            self._routes = Routes(setup, gate, certificate, self, parent or self, background=background)
            # A model may think in silence for longer than mitmproxy's ten minutes. WebSockets pass as raw bytes.
            master = Master(Options(server=False, websocket=False, tcp_timeout=KEEP_ALIVE_SECONDS))
            master.addons.add(  # type: ignore[no-untyped-call]
                NextLayer(bili.is_read, needs_tls=bool(certificate)),
                Tls(setup.authority, bili.network_of, for_port, launches.are_expected),
                self.traffic,
                self._routes,
                PluginLaunches(launches, gate),
                *([RestartGrace(launches)] if resumes else []),
                bili,
                self._meter,
                self._connections,
            )
            self._mode = RegularInstance.make("regular", self._connections)
            mitmproxy = asyncio.create_task(master.run())
            await asyncio.sleep(0)  # it begins by forgetting any earlier call to shut down
            beating = asyncio.create_task(self._beat()) if database_url() and not background else None
            try:
                yield
            finally:
                self.close_port()
                if beating:
                    beating.cancel()
                master.shutdown()  # type: ignore[no-untyped-call]
                await mitmproxy

    async def _beat(self) -> None:
        """Without it, a proxy that gets no request would not know that its database is down."""
        self._heartbeat = Mirror(locate(USER), "database", lambda database: dict(database.rows("SELECT 1, 1")))
        with closing(self._heartbeat):
            while True:
                await self._heartbeat.refresh()
                await asyncio.sleep(HEARTBEAT_SECONDS)

    def open_port(self, listener: socket.socket) -> None:
        self._port = Port(listener, lambda client: self.take(client.detach()))

    def close_port(self) -> None:
        if self._port:
            self._port.close()

    def take(self, descriptor: int) -> bool:
        """Serve a connection that has been accepted."""
        loop, client = asyncio.get_running_loop(), socket.socket(fileno=descriptor)
        protocol = asyncio.StreamReaderProtocol(GreedyReader(), self._accept)
        self._opening.add(task := loop.create_task(loop.connect_accepted_socket(lambda: protocol, client)))
        task.add_done_callback(self._opening.discard)
        return True

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if writer.get_extra_info("peername") is None:  # reset already, as a balancer's check of the port is
            writer.close()
            return
        self.traffic.keep(writer)
        # Given the coroutine itself, Python 3.12 logs a traceback for each connection that is still open at exit.
        asyncio_utils.create_task(self._mode.handle_stream(reader, writer), name="client", keep_ref=True)

    @property
    def is_starting(self) -> bool:
        return time.monotonic() < self._started + VOCABULARY_SECONDS and counting.is_loading()

    @property
    def is_draining(self) -> bool:
        return self.traffic.is_draining

    @property
    def has_database(self) -> bool:
        return self.services.is_available and not (self._heartbeat and self._heartbeat.failure)

    def begin_draining(self) -> None:
        self.traffic.is_draining = True

    async def finish(self) -> None:
        """Returns once every reply has left, every connection is closed, and the archive has all that it is owed."""
        await asyncio.gather(*self._opening, return_exceptions=True)
        while self.traffic.close_idle():
            await asyncio.sleep(POLL_SECONDS)
        services = self.services
        settling = asyncio.create_task(services.settle())
        try:
            while not settling.done() and (services.is_available or services.busy or services.backlog):
                await asyncio.wait([settling], timeout=POLL_SECONDS)
        finally:
            settling.cancel()  # in an outage it would wait for the database, though nothing is owed

    async def figures(self) -> Figures:
        figures = await asyncio.to_thread(Figures.of, self.services.totals().values())  # there may be thousands
        figures.add(Figures(self._meter.counts))
        figures.counts["probes",] = self._routes.probes
        figures.counts["archive_dropped",] = self.services.dropped
        for name, level in (
            ("workers", 1),
            ("connections", self.traffic.connections),
            ("any_requests", self.traffic.requests),
            ("requests_in_flight", self._meter.in_flight),
            ("archive_backlog", self.services.backlog),
            ("without_database", not self.has_database),
        ):
            figures.levels[name,] = level
        return figures

    async def total(self, tenant: str) -> Tally:
        if tenant == HOLDERS:
            totals = [total for name, total in self.services.totals().items() if name != USER]
            return structs.replace(await asyncio.to_thread(summed, totals), quota=[])  # each has a plan of their own
        if tenant not in self.services.totals():
            return Tally()
        service = self.services.of(tenant)
        await service.catch_up(CATCH_UP_SECONDS)
        return service.total
