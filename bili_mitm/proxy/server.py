"""Puts the proxy together, runs it and takes it down."""

import asyncio
import ipaddress
import logging
import os
import secrets
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial

from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.master import Master
from mitmproxy.options import Options
from mitmproxy.proxy.mode_servers import RegularInstance
from mitmproxy.utils import asyncio_utils

import certs
from bili_mitm import __version__, access_tokens
from bili_mitm.config import Config
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import ca, control, records
from bili_mitm.daemon.handover import Handover
from bili_mitm.daemon.launch import Network
from bili_mitm.errors import BiliError
from bili_mitm.forgetting import retention
from bili_mitm.proxy import logs
from bili_mitm.proxy.access.callers import RestartGrace
from bili_mitm.proxy.access.plugin_launches import PluginLaunches
from bili_mitm.proxy.addresses import OwnAddress, Target
from bili_mitm.proxy.assembly import assembled
from bili_mitm.proxy.idle import Idle, idle_seconds
from bili_mitm.proxy.launches import Launches
from bili_mitm.proxy.relay import KEEP_ALIVE_SECONDS
from bili_mitm.proxy.transport.layers import NextLayer
from bili_mitm.proxy.transport.tls import Tls
from bili_mitm.proxy.transport.tuning import GreedyReader, tune

logger = logging.getLogger(__name__)


def run(
    config: Config,
    *,
    background: bool = False,
    handover: Handover | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT, or in the background until idle."""
    tune()
    launches = handover.launches.values() if handover else ()
    hosts = opened_hosts([*config.mitm.domains, *(host for launch in launches for host in launch.cloud_hosts)])
    logs.start(logs.file(), to_stderr=not background)
    if handover:
        listener = socket.socket(fileno=handover.listener)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # launchd does not set it
    else:
        listener = control.listen(_address(config.host), config.port, or_any_port=background)
    with listener:
        asyncio.run(_serve(listener, config, hosts, handover, background=background))


async def _serve(
    listener: socket.socket,
    config: Config,
    hosts: Sequence[str],
    handover: Handover | None,
    *,
    background: bool,
) -> None:
    own = OwnAddress(*listener.getsockname()[:2])
    launches = Launches(config, Network.from_environment(os.environ), own)
    for launch_id, launch in handover.launches.items() if handover else ():
        launches.add(launch_id, launch)
    authority = ca.authority(hosts)
    secret = secrets.token_urlsafe(32)
    async with AsyncExitStack() as stack:
        _, bili = await stack.enter_async_context(assembled(own, launches, secret, hosts, background=background))
        idle = [Idle(launches, bili.services, idle_seconds())] if background else []
        early = [PluginLaunches(launches), *([RestartGrace(launches)] if handover and handover.resumes else [])]
        master, accept = _mitmproxy(NextLayer(bili.is_read), Tls(authority, bili.network_of), *early, bili, *idle)
        port = await master.event_loop.create_server(
            lambda: asyncio.StreamReaderProtocol(GreedyReader(), accept), sock=listener
        )
        stack.callback(port.close)
        for number in (signal.SIGINT, signal.SIGTERM):
            master.event_loop.add_signal_handler(number, master.shutdown)

        record = records.publish(
            host=own.host, port=own.port, secret=secret, ca_file=authority.cert_file, background=background
        )
        stack.callback(records.withdraw)
        if handover:
            handover.complete(record)
        pruning = retention.enforce(config.retention, partial(_in_use, launches))
        stack.callback(asyncio.create_task(pruning).cancel)
        _announce(own, authority, background=background)
        if config.mitm.domains and not background and not ca.reinstall_warning(authority):
            print(f"  Also opening:   {', '.join(config.mitm.domains)}. No reinstall of the CA is needed.", flush=True)
        await master.run()
    logger.info("Stopped")


def _in_use(launches: Launches) -> retention.InUse:
    live = launches.live()
    return retention.InUse([c.conversation for c in live], [b for c in live for b in c.attached])


def _mitmproxy(*addons: object) -> tuple[Master, Callable[[asyncio.StreamReader, asyncio.StreamWriter], None]]:
    """A master that opens no port of its own, and the handler for connections to bili's."""
    # A model may think in silence for longer than mitmproxy's ten minutes. WebSockets pass as raw bytes.
    master = Master(Options(server=False, websocket=False, tcp_timeout=KEEP_ALIVE_SECONDS))
    connections = Proxyserver()  # type: ignore[no-untyped-call]
    master.addons.add(*addons, connections)  # type: ignore[no-untyped-call]
    port = RegularInstance.make("regular", connections)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Given the coroutine itself, Python 3.12 logs a traceback for each connection that is still open at exit.
        asyncio_utils.create_task(port.handle_stream(reader, writer), name="client", keep_ref=True)

    return master, accept


def _address(host: str) -> str:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise BiliError(f"the host must be an IP address of this machine, such as 127.0.0.1, not {host!r}.") from None
    if not address.is_loopback and not access_tokens.names():
        raise BiliError(
            f"on {host}, which is beyond loopback, every request needs a token, and there is none yet. "
            "`bili token add NAME` makes one."
        )
    return str(address)


def _announce(own: OwnAddress, authority: certs.Authority, *, background: bool) -> None:
    url = Target("http", own.host, own.port).origin
    prefix, proxy = ("", url) if own.is_loopback else ("~TOKEN/", url.replace("://", "://bili:TOKEN@"))
    logger.info("bili %s (pid %d) is listening on %s", __version__, os.getpid(), url)
    if not background:
        print(
            f"bili is ready at {url}. Ctrl-C stops it.\n"
            f"  As a base URL:  {url}/bili/{prefix}https://api.anthropic.com\n"
            f"  As a proxy:     HTTPS_PROXY={proxy}, trusting {authority.cert_file}",
            flush=True,
        )
    if not own.is_loopback:
        logger.warning("This port has no TLS, so tokens and base-URL requests cross the network in the clear")
