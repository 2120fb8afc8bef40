"""The shared port: the one that plugins have written into agents' configs, and that the service listens on."""

import json
import os
import random
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from bili_mitm import paths
from bili_mitm.daemon import control, records
from bili_mitm.daemon.handover import Handover
from bili_mitm.daemon.lease import CALL_SECONDS, suits
from bili_mitm.daemon.records import HOST, ProxyError, Record
from bili_mitm.errors import BiliError

FILE = "standing.json"
# Below the ports that systems hand out by themselves, and above those that development servers favour.
QUIET_PORTS = range(20_000, 32_000)
ACTIVATION_SECONDS = 20.0  # outlasts the pause before a service manager restarts a proxy that has crashed
FIRST_PASSED = 3  # the descriptor of a socket from the service manager: sd_listen_fds(3)


class PortTaken(ProxyError):
    pass


class Claim(msgspec.Struct):
    port: int = 0
    holders: list[str] = []  # files. The claim lasts while one of them exists
    service: str = ""  # the file of a service whose manager keeps the port open


def port(data_dir: Path | None = None) -> int | None:
    claim = _claim(data_dir)
    return claim.port if any(Path(holder).exists() for holder in claim.holders) else None


def choose(wanted: int) -> int:
    """The shared port, or failing that the wanted one, or any: the first that no other program has."""
    return next(each for each in (port(), wanted, *random.sample(QUIET_PORTS, 100)) if each and is_usable(each))


def claim(number: int, holder: Path, *, held: bool = False) -> None:
    before = _claim()
    holders = [other for other in before.holders if Path(other).exists() and other != str(holder)]
    service = str(holder) if held else before.service if number == before.port else ""
    if (made := Claim(number, sorted([*holders, str(holder)]), service)) != before:
        from certs.files import write_private

        write_private(paths.data_dir() / FILE, msgspec.json.encode(made))


def holders() -> list[Path]:
    """The service's file and each plugin's journal, wherever the agent's folder is."""
    return list(filter(Path.exists, map(Path, _claim().holders)))


def proxy_on(number: int) -> Record | None:
    return next((record for record in records.running() if (record.host, record.port) == (HOST, number)), None)


def is_usable(number: int) -> bool:
    with suppress(BiliError):
        control.listen(HOST, number, or_any_port=False).close()
        return True
    return bool(proxy_on(number) or _activated(number))


def ensure(number: int, hosts: Sequence[str]) -> Record:
    """The proxy on this port. One that another agent has started must not take this one into another archive."""
    record = _found_or_started(number, hosts)
    if record.background and record.database != records.database_id():
        raise ProxyError(
            f"the proxy on port {number} serves an agent with another BILI_DATABASE_URL. "
            "End that agent, or give all of them one archive with `bili service install`"
        )
    return record


def _found_or_started(number: int, hosts: Sequence[str]) -> Record:
    """One from before an upgrade is replaced if no agent uses it."""
    record = proxy_on(number) or _activated(number)
    if record and not _is_outdated(record, hosts):
        return record
    with _turn() as turn:
        if record := proxy_on(number):
            if not _is_outdated(record, hosts):
                return record
            control.stop(record)
        return control.Starting(_listen(number), {}, turn).ready()


@contextmanager
def vacated(number: int) -> Iterator[int]:
    """Stops any proxy that was started on demand there, and lets none start meanwhile. Gives the start lock."""
    with _turn() as turn:
        if (record := proxy_on(number)) and record.background:
            control.stop(record)
        yield turn


def take_over(number: int) -> Handover:
    """The port for the service: from its manager or, for a service that version 0.1.0 installed, by binding it."""
    if os.environ.pop("LISTEN_FDS", ""):
        return Handover(FIRST_PASSED, None, {}, resumes=True)
    with vacated(number) as turn:
        return Handover(_listen(number).detach(), os.dup(turn), {}, resumes=True)


def _activated(number: int) -> Record | None:
    """The service's proxy, which its manager starts for any connection. An empty one gives nothing away."""
    claim = _claim()
    if not (claim.port == number and claim.service and Path(claim.service).exists()):
        return None
    try:
        socket.create_connection((HOST, number), CALL_SECONDS).close()
    except OSError:
        return None
    deadline = time.monotonic() + ACTIVATION_SECONDS
    while not (record := proxy_on(number)) and time.monotonic() < deadline:
        time.sleep(control.POLL_SECONDS)
    return record


def _listen(number: int) -> socket.socket:
    try:
        return control.listen(HOST, number, or_any_port=False)
    except BiliError:
        raise PortTaken(f"another program has port {number}, where bili should be") from None


@contextmanager
def _turn() -> Iterator[int]:
    deadline = time.monotonic() + control.START_SECONDS
    while time.monotonic() < deadline:
        with control.turn_to_start() as turn:
            if turn is not None:
                yield turn
                return
        time.sleep(control.POLL_SECONDS)
    raise ProxyError("another process has been starting the proxy for a minute")


def _is_outdated(record: Record, hosts: Sequence[str]) -> bool:
    """Only a proxy that was started on demand is replaced."""
    if not record.background or suits(record, hosts):
        return False
    try:
        return not json.loads(record.call("GET", "/__bili/launches", timeout=CALL_SECONDS))
    except ProxyError:
        return True


def _claim(data_dir: Path | None = None) -> Claim:
    try:
        return msgspec.json.decode(((data_dir or paths.data_dir()) / FILE).read_bytes(), type=Claim)
    except (OSError, msgspec.DecodeError):
        return Claim()
