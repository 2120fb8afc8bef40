"""One launch's hold on a proxy, from before its agent starts until after it ends."""

import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from bili_mitm.config import Config
from bili_mitm.daemon import build, ca, control, records
from bili_mitm.daemon.control import Starting
from bili_mitm.daemon.launch import Launch, Network, Tally
from bili_mitm.daemon.records import ProxyError, Record
from bili_mitm.errors import BiliError

CALL_SECONDS = 5.0
WATCH_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 10.0


class Lease:
    """Registers the launch with a proxy of this build, database and hosts, which is started if there is none.

    Any other proxy is left alone: it serves the launches that it has, and exits once it is idle.
    """

    def __init__(self, launch: Launch, port: int, hosts: Sequence[str], resumes: str = "") -> None:
        """Does not wait for a proxy that it starts, which takes this port if it is free, and opens these hosts.

        To resume the launch with a given id, it needs a proxy on this very port, and waits for it.
        """
        self.id, self.port = resumes or os.urandom(16).hex(), port
        self._path = f"/__bili/launches/{self.id}"
        self._launch = launch
        self.problems: list[str] = []
        self._released = threading.Event()
        self._waiting = threading.Lock()

        def start(turn: int | None) -> Starting:
            try:
                self.ca_file = str(ca.authority(hosts).cert_file)
                listener = control.listen(records.HOST, port, or_any_port=True)
            except BiliError as error:
                raise ProxyError(f"the proxy could not start: {error}") from error
            return Starting(listener, {self.id: self._launch_for(background=True)}, turn)

        proxy = self._rejoin() if resumes else self._join(lambda record: suits(record, hosts), start)
        if isinstance(proxy, Record):
            self.ca_file = proxy.ca_file
        self.port = proxy.port  # for good, since the agent knows no other
        self._proxy: Record | Starting | ProxyError = proxy

    def ready(self) -> Record:
        """The proxy, once it serves. Raises ProxyError if it could not start."""
        with self._waiting:
            if isinstance(self._proxy, Starting):
                try:
                    self._proxy = self._proxy.ready()
                except ProxyError as error:
                    self._proxy = error
            if isinstance(self._proxy, ProxyError):
                raise self._proxy
            return self._proxy

    def watch(self, give_up: Callable[[], None]) -> None:
        """From now on, bring the proxy back whenever it dies. Calls `give_up` if it never comes up at all."""
        threading.Thread(target=self._watch, args=[give_up], daemon=True).start()

    def release(self, successor: int | None = None) -> Tally:
        """Ends the launch, or leaves it to the process with this pid. Gives its figures so far."""
        self._released.set()
        try:
            proxy = self.ready()
            if successor:
                self._launch = msgspec.structs.replace(self._launch, pid=successor)
                self._register(proxy)
            figures = proxy.call("GET" if successor else "DELETE", self._path, timeout=CALL_SECONDS)
            tally = msgspec.json.decode(figures, type=Tally)
        except (ProxyError, msgspec.DecodeError) as error:
            raise ProxyError("; ".join([f"no figures for this run: {error}", *self.problems])) from error
        tally.problems += self.problems
        return tally

    def _watch(self, give_up: Callable[[], None]) -> None:
        try:
            self.ready()
        except ProxyError:
            give_up()
            return
        pause = WATCH_SECONDS
        while not self._released.wait(pause):
            if self.ready().process():
                continue
            try:
                proxy = self._rejoin()
                self._note("the proxy stopped and was restarted, so the figures cover only the time since")
                self._proxy = proxy
                pause = WATCH_SECONDS
            except (ProxyError, OSError) as error:
                self._note(f"the proxy stopped and could not be restarted: {error}")
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _rejoin(self) -> Record:
        return self._join(lambda record: record.port == self.port, self._restart)

    def _restart(self, turn: int | None) -> Record:
        try:
            listener = control.listen(records.HOST, self.port, or_any_port=False)
        except BiliError as error:
            raise ProxyError(f"another program has taken port {self.port}") from error
        return Starting(listener, {self.id: self._launch_for(background=True)}, turn, resumes=True).ready()

    def _join[T](self, fits: Callable[[Record], bool], start: Callable[[int | None], T]) -> Record | T:
        """Waits for a proxy rather than for the lock, whose holder may have been suspended."""
        tried = set()
        deadline = time.monotonic() + control.START_SECONDS
        while True:
            with control.turn_to_start() as turn:
                for record in records.running():
                    if record.takes_launches and record not in tried:
                        tried.add(record)
                        if not fits(record):
                            continue
                        with suppress(ProxyError):  # it is just exiting, or hangs
                            self._register(record)
                            return record
                if turn is not None or time.monotonic() > deadline:
                    return start(turn)
            time.sleep(control.POLL_SECONDS)

    def _register(self, record: Record) -> None:
        launch = msgspec.json.encode(self._launch_for(background=record.background))
        record.call("PUT", self._path, launch, timeout=CALL_SECONDS)

    def _launch_for(self, *, background: bool) -> Launch:
        if background and self._launch.config is None:  # its own settings are those of whichever launch started it
            return msgspec.structs.replace(self._launch, config=Config())
        return self._launch

    def _note(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


def running_proxy(port: int, hosts: Sequence[str]) -> Record:
    """A proxy that is ready, for a command that starts no agent. It stays while this process runs."""
    launch = Launch("shell", "", os.getpid(), Network.from_environment(os.environ))
    return Lease(launch, port, hosts).ready()


def suits(record: Record, hosts: Sequence[str]) -> bool:
    """A proxy that the user has started may open more hosts than were asked for."""
    if record.build != build.stamp() or not record.takes_launches:
        return False
    try:
        opened = set(json.loads(record.call("GET", "/__bili/health", timeout=CALL_SECONDS))["upstreams"])
    except ProxyError:
        return False
    return opened == set(hosts) if record.background else opened >= set(hosts)
