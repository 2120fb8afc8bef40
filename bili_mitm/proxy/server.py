"""Runs the proxy on its port, in this process or in workers, and takes it down."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial

from msgspec import structs

from bili_mitm import __version__
from bili_mitm.config import Config
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import ca, control, records
from bili_mitm.daemon.handover import Handover
from bili_mitm.daemon.launch import Network
from bili_mitm.forgetting import retention
from bili_mitm.proxy import idle, logs
from bili_mitm.proxy.addresses import OwnAddress, Target
from bili_mitm.proxy.launches import Caller
from bili_mitm.proxy.serving import setup as checked
from bili_mitm.proxy.serving.draining import Signals
from bili_mitm.proxy.serving.instance import Instance
from bili_mitm.proxy.serving.pool import Pool
from bili_mitm.proxy.serving.setup import Setup
from bili_mitm.proxy.transport.tuning import tune

logger = logging.getLogger(__name__)


def run(config: Config, *, background: bool = False, handover: Handover | None = None) -> None:
    """Serve until SIGTERM or SIGINT, or in the background until idle."""
    tune()
    is_personal = background or handover is not None
    if is_personal:  # it reads the same config file as `bili start`, and must not fail with that one's certificate
        plain = structs.replace(config.gateway, workers=1, cert_file=None, key_file=None, ca_dir=None)
        config = structs.replace(config, gateway=plain)
    launches = handover.launches.values() if handover else ()
    hosts = opened_hosts([*config.mitm.domains, *(host for launch in launches for host in launch.cloud_hosts)])
    logs.start(logs.file(), to_stderr=not background)
    key_pair, metrics_token = checked.key_pair(config.gateway), "" if is_personal else checked.metrics_token()
    Network.from_environment(os.environ)  # a mistake in it is told here, and not by each worker
    has_tokens = False if is_personal else checked.has_tokens(config.gateway)
    if handover:
        listener = socket.socket(fileno=handover.listener)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # launchd does not set it
    else:
        host = checked.address(config.host, may_have_tokens=has_tokens is not False)
        listener = control.listen(host, config.port, or_any_port=background)
    with listener:
        shared = config.gateway.ca_dir
        authority = ca.shared_authority(checked.path(shared), hosts) if shared else ca.authority(hosts)
        own, is_trusting = (
            OwnAddress(*listener.getsockname()[:2]),
            is_personal or checked.trusts_loopback(config.gateway),
        )
        setup = Setup(config, own, hosts, authority, key_pair, metrics_token, is_trusting)
        announce = partial(_announce, setup, background=background, has_tokens=has_tokens is not False)
        asyncio.run(_serve(listener, setup, handover, announce, background=background))


async def _serve(
    listener: socket.socket, setup: Setup, handover: Handover | None, announce: Callable[[], None], *, background: bool
) -> None:
    is_personal = background or handover is not None
    signals, workers = Signals(drains=not is_personal), setup.config.gateway.workers
    async with AsyncExitStack() as stack:
        proxy: Pool | Instance
        launched: Callable[[], list[Caller]] = list
        if workers > 1:
            proxy = Pool(setup)
            await stack.enter_async_context(proxy.running())
        else:
            proxy, resumes = Instance(setup), bool(handover and handover.resumes)
            launched = proxy.launches.live
            for launch_id, launch in handover.launches.items() if handover else ():
                proxy.launches.add(launch_id, launch)
            await stack.enter_async_context(proxy.running(background=background, resumes=resumes))
            if background:
                watching = idle.watch(proxy, idle.idle_seconds(), signals.stop_at_once)
                stack.callback(asyncio.create_task(watching).cancel)
        proxy.open_port(listener)
        # Before the record, so that whoever finds the proxy also finds its log.
        logger.info("bili %s (pid %d) is listening on %s%s", __version__, os.getpid(), *_description(setup))
        record = records.publish(
            host=setup.own.host,
            port=setup.own.port,
            secret=setup.secret,
            ca_file=setup.authority.cert_file,
            background=background,
            tls=bool(setup.key_pair),
            workers=workers,
        )
        stack.callback(records.withdraw)
        if handover:
            handover.complete(record)
        pruning = retention.enforce(setup.config.retention, lambda: _in_use(launched()), is_personal=is_personal)
        stack.callback(asyncio.create_task(pruning).cancel)
        announce()
        await signals.serve_until_stopped(proxy, setup, lambda: bool(launched()))
    logger.info("Stopped")


def _in_use(live: Sequence[Caller]) -> retention.InUse:
    """What running agents need of the user's archive."""
    return retention.InUse([c.conversation for c in live], [b for c in live for b in c.attached])


def _description(setup: Setup) -> tuple[str, str]:
    """The proxy's URL, and what to say after it."""
    own, workers = setup.own, setup.config.gateway.workers
    url = Target("https" if setup.key_pair else "http", own.host, own.port).origin
    return url, f", with {workers} workers" if workers > 1 else ""


def _announce(setup: Setup, *, background: bool, has_tokens: bool) -> None:
    own, config, (url, workers) = setup.own, setup.config, _description(setup)
    is_open = own.is_loopback and (setup.trusts_loopback or not has_tokens)
    prefix, proxy = ("", url) if is_open else ("~TOKEN/", url.replace("://", "://bili:TOKEN@"))
    if not background:
        lines = [
            f"bili is ready at {url}{workers}. Ctrl-C stops it.",
            f"  As a base URL:  {url}/bili/{prefix}https://api.anthropic.com",
            f"  As a proxy:     HTTPS_PROXY={proxy}, trusting {setup.authority.cert_file}",
        ]
        if records.database_id() and not is_open and not config.gateway.ca_dir:
            lines.append("                  That CA is this machine's alone. --ca-dir gives several proxies one.")
        if records.database_id():
            lines.append("  Its archives:   in the database that BILI_DATABASE_URL names")
        elif not setup.trusts_loopback:  # the variable is easily left out of one gateway's service
            lines.append("  Its archives:   in SQLite, on this machine. BILI_DATABASE_URL shares them among proxies.")
        if config.mitm.domains and not config.gateway.ca_dir and not ca.reinstall_warning(setup.authority):
            lines.append(f"  Also opening:   {', '.join(config.mitm.domains)}. No reinstall of the CA is needed.")
        print("\n".join(lines), flush=True)
    if not own.is_loopback and not setup.key_pair:
        logger.warning(
            "This port has no TLS, so tokens and base-URL requests cross the network in the clear. "
            "--tls-cert and --tls-key turn it on"
        )
