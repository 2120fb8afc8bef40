"""`bili env`."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from bili_mitm import config, paths
from bili_mitm.cli import shells, subscription, terminal
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import ca
from bili_mitm.daemon.launch import Launch, Network
from bili_mitm.daemon.lease import running_proxy
from bili_mitm.daemon.records import Record
from certs import Authority
from certs.files import fingerprint, joined, keep
from launchers import Route, environment
from launchers.notes import NO_TOOLS
from launchers.shell import Shell

LASTS = (
    "The proxy at {url} stays until `bili stop` or a reboot, and programs with these variables depend on it. "
    "`bili service install` keeps it running."
)


def show(shell: str | None, *, unset: bool, as_json: bool) -> None:
    """The environment is the user's own by now: `main` has undone any earlier `bili env`."""
    record = None
    if unset:
        variables = _own_values()
    else:
        record, route = _route()
        if sys.stderr.isatty() and not route.passthrough:  # a script may evaluate all that it is given
            subscription.say_once()
        variables = dict(environment.applied({}, Shell(os.environ).command(route).variables, os.environ))
    if as_json:
        terminal.print_json(variables)
        return
    dialect = shells.DIALECTS[shell] if shell else shells.current()
    sys.stdout.buffer.write(os.fsencode(dialect.script(variables)))
    sys.stdout.buffer.flush()
    if sys.stdout.isatty():
        command = "bili env --unset" if unset else "bili env"
        lasts = f"\n{LASTS.format(url=record.url)}" if record else ""
        print(f"\nNothing is set yet. To apply these, run: {dialect.applies.format(command)}{lasts}", file=sys.stderr)


def _own_values() -> dict[str, str | None]:
    nowhere = Route("", "", lambda _: "", (), Path(), opened_hosts())
    names = [*Shell(os.environ).command(nowhere).variables, environment.UNDO, NO_TOOLS]
    return {name: os.environ.get(name) for name in names}


def _route() -> tuple[Record, Route]:
    settings = config.load()
    hosts = opened_hosts(settings.mitm.domains)
    record = running_proxy(settings.port, hosts)
    label = _register(record, settings)
    # Other shells share the bundles, and their proxies may open other hosts.
    current = Authority(Path(record.ca_file).parent)
    ours = [str(authority.cert_file) for authority in (current, *current.others()) if authority.is_sound()]
    route = Route(
        proxy_url=record.url.replace("://", f"://bili:{label}@"),
        prefix=f"{record.url}/bili/~{label}/",
        trust=partial(_trust, ours),
        mcp_command=(),
        folder=ca.folder(),
        hosts=hosts,
        passthrough=settings.passthrough,
    )
    return record, route


def _register(record: Record, settings: config.Config) -> str:
    """Gives the proxy this shell's way out and settings, as a nameless launch that lasts as long as the proxy.

    An editor outlives the shell that it came from. Shells that are alike share the launch, so that running this in any
    of them after a restart serves them all.
    """
    network, file = Network.from_environment(os.environ), paths.config_file()
    own = settings if record.background or file.exists() else None
    label = f"env-{fingerprint(msgspec.json.encode(network) + os.fsencode(file))}"
    launch = Launch("", "", record.pid, network, own)
    record.call("PUT", f"/__bili/launches/{label}", msgspec.json.encode(launch))
    return label


def _trust(ours: Sequence[str], own: Sequence[str]) -> str:
    """Named for its sources and not its content, so that a path pasted into an editor's settings stays right."""
    path = ca.folder() / f"env-{fingerprint(os.fsencode(os.pathsep.join(own)))}.pem"
    return str(keep(path, joined([*ours, *ca.bundle_sources(own)])))
