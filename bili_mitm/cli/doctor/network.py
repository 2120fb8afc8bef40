"""The proxies that run, the port, and the variables that decide where requests go."""

import os
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from bili_mitm import config
from bili_mitm.cli.doctor.findings import Finding, Level
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import build, control, records, state
from bili_mitm.daemon.launch import CA_VARIABLES, Network
from bili_mitm.errors import BiliError
from launchers import environment

CONNECT_SECONDS = 3


def proxies() -> Iterator[Finding]:
    if not (running := records.running()):
        yield Finding(Level.OK, "not running; a launch starts it")
    for record in running:
        try:
            problems = state.of(record).total.problems
        except records.ProxyError as error:
            yield Finding(Level.PROBLEM, str(error), "`bili stop` ends it, and the next launch starts another.")
            continue
        yield Finding(Level.OK, f"running at {record.url} (pid {record.pid})")
        if record.build != build.stamp():
            yield Finding(Level.NOTE, f"the one at {record.url} runs other code than this command. `bili stop` ends it")
        yield from (Finding(Level.WARNING, problem, "`bili logs` has the details.") for problem in problems)


def port() -> Iterator[Finding]:
    settings = config.read().config
    if any(record.port == settings.port for record in records.running()):
        yield Finding(Level.OK, f"bili has {settings.port}")
        return
    try:
        control.listen(settings.host, settings.port, or_any_port=False).close()
    except BiliError as error:
        yield Finding(
            Level.WARNING,
            f"`bili start` cannot listen on {settings.host}, port {settings.port}: {_cause(error)}. "
            "Launchers find another port",
            'Stop what has the port, or set "port" or "host" in the config file.',
        )
    else:
        yield Finding(Level.OK, f"{settings.port} is free" if settings.port else "bili takes any free one")


def _cause(error: BiliError) -> str:
    number = getattr(error.__cause__, "errno", None) or 0
    return os.strerror(number).lower() if number > 0 else "no such address"


def variables() -> Iterator[Finding]:
    for name in CA_VARIABLES:
        if (file := os.environ.get(name)) and not (Path(file).is_file() and os.access(file, os.R_OK)):
            yield Finding(Level.WARNING, f"{name} names {file}, which cannot be read", f"Correct or unset {name}.")
    # `main` has put the user's own values back in os.environ. The process still knows what it was started with.
    shell = psutil.Process().environ()
    if environment.UNDO in shell and (url := shell.get("HTTPS_PROXY")) != os.environ.get("HTTPS_PROXY"):
        yield from _left_by_bili(url or "")
    try:
        network = Network.from_environment(os.environ)
    except BiliError as error:
        what, _, fix = str(error).partition(". ")
        yield Finding(Level.PROBLEM, what, fix)
        return
    yield _way_out(network.https_proxy)
    entries = environment.no_proxy_entries(network.no_proxy)
    if covering := [entry for entry in entries if any(environment.covers(entry, host) for host in opened_hosts())]:
        yield Finding(
            Level.NOTE,
            f"NO_PROXY covers a provider ({', '.join(covering)}). Launchers and `bili env` allow for that, "
            "but a program that you give HTTPS_PROXY by hand would bypass bili",
        )


def _left_by_bili(url: str) -> Iterator[Finding]:
    if url and not any(record.port == urlsplit(url).port for record in records.running()):
        yield Finding(
            Level.PROBLEM,
            "this shell's variables name a bili proxy that has stopped",
            'Run `eval "$(bili env)"` again, or `eval "$(bili env --unset)"`.',
        )


def _way_out(url: str | None) -> Finding:
    if not url:
        return Finding(Level.OK, "no proxy is set, so bili connects to providers directly")
    parts, shown = urlsplit(url), url.rpartition("@")[2].rpartition("://")[2]
    try:
        address = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
        socket.create_connection(address, CONNECT_SECONDS).close()
    except (OSError, UnicodeError):
        return Finding(
            Level.WARNING,
            f"your proxy at {shown} takes no connection, so requests through it would fail",
            "Start it or join its network, or else unset HTTPS_PROXY, HTTP_PROXY and ALL_PROXY.",
        )
    return Finding(Level.OK, f"bili goes out through your proxy at {shown}")
