"""Puts the addon together with all that it needs running, for bili's own mitmproxy and for the user's."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing

from bili_mitm.daemon.launch import Tally
from bili_mitm.location import USER, locate
from bili_mitm.proxy.access.gate import Gate
from bili_mitm.proxy.access.holders import holders_at
from bili_mitm.proxy.access.host_guard import HostGuard
from bili_mitm.proxy.access.limits import Limiter, Limits, Slots
from bili_mitm.proxy.access.page_keys import PageKeys
from bili_mitm.proxy.addon import Bili
from bili_mitm.proxy.addresses import OwnAddress
from bili_mitm.proxy.admin import Admin
from bili_mitm.proxy.launches import Launches
from bili_mitm.proxy.page import Page
from bili_mitm.proxy.relay import Relay
from bili_mitm.proxy.transport.destinations import Destinations
from bili_mitm.proxy.transport.upstream import Upstream
from bili_mitm.proxy.turns.services import Services


@asynccontextmanager
async def assembled(
    own: OwnAddress,
    launches: Launches,
    secret: str,
    hosts: Sequence[str],
    *,
    background: bool = False,
    trusts_loopback: bool = True,
    limits: Limiter | None = None,
    total_of: Callable[[str], Awaitable[Tally]] | None = None,
) -> AsyncIterator[tuple[Gate, Bili]]:
    async with AsyncExitStack() as stack:
        services = Services()
        stack.push_async_callback(services.close)
        config, own_ports = launches.caller(None).config, {own.port}
        destinations = Destinations(config.gateway.allowed_hosts, own_ports)
        stack.push_async_callback(destinations.close)
        upstream = Upstream(destinations)
        stack.push_async_callback(upstream.close)
        # While a background proxy is away, another program can take its port and read the browser's key.
        page = Page(stack.enter_context(closing(PageKeys(locate(USER), salt=secret if background else ""))))
        admin = Admin(services, launches, page, secret, hosts, passthrough=config.passthrough, total_of=total_of)
        relay = Relay(admin.application())
        await relay.start()
        stack.push_async_callback(relay.close)
        own_ports.add(relay.port)
        holders = stack.enter_context(closing(holders_at(locate(USER))))
        gate = Gate(own, secret, holders, launches, trusts_loopback=trusts_loopback)
        guard, slots = HostGuard(destinations), Slots(limits or Limits(config.gateway))
        yield gate, Bili(own, hosts, launches, relay, upstream, gate, guard, slots, services)
