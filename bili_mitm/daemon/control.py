"""Starts and stops proxy processes."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil

from bili_mitm import paths
from bili_mitm.daemon import handover, records
from bili_mitm.daemon.launch import Launch
from bili_mitm.daemon.records import ProxyError, Record
from bili_mitm.errors import BiliError

START_SECONDS = 60.0
STOP_SECONDS = 10.0
POLL_SECONDS = 0.02


def listen(host: str, port: int, *, or_any_port: bool) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if port and or_any_port:
            return listen(host, 0, or_any_port=False)
        if error.errno == errno.EADDRINUSE:
            raise BiliError(
                f"port {port} is taken. If bili has it, `bili stop` frees it; or choose another with --port."
            ) from error
        raise BiliError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    # asyncio sets this only on sockets of its own making. Accepted connections inherit it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def turn_to_start() -> AbstractContextManager[int | None]:
    """The start lock, if this process may start a proxy now."""
    return try_lock(paths.data_dir() / "start.lock")


@contextmanager
def try_lock(file: Path) -> Iterator[int | None]:
    """The lock's descriptor, unless another process has it. The system frees it when its holders die."""
    with open(file, "ab", opener=_private) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield lock.fileno()


class Starting:
    """A background proxy that is loading. Connections to its port queue until it is ready, and fail if it ends."""

    def __init__(
        self, listener: socket.socket, launches: Mapping[str, Launch], turn: int | None, *, resumes: bool = False
    ) -> None:
        """It takes over the listener, and keeps the turn until it is ready."""
        self.port: int = listener.getsockname()[1]
        self._log = paths.data_dir() / "start.log"
        self._log.unlink(missing_ok=True)  # an older proxy may still be writing to it
        self._channel, far_end = socket.socketpair()
        self._channel.settimeout(START_SECONDS)
        given = handover.Handover(listener.fileno(), turn, dict(launches), resumes)
        with listener, far_end, open(self._log, "ab", opener=_private) as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bili_mitm.proxy", handover.FLAG],
                stdin=far_end.fileno(),
                stdout=output,
                stderr=output,
                pass_fds=[given.listener] if turn is None else [given.listener, turn],
                cwd="/",
                env=_environment(),
                start_new_session=True,
                # A launcher blocks signals while its agent runs, and a child would inherit that.
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
            )
        given.send(self._channel)

    def ready(self) -> Record:
        """Wait for it, once. Raises ProxyError with the cause if it cannot start."""
        try:
            with self._channel:
                if record := handover.answer(self._channel):
                    return record
        except TimeoutError:
            self._process.kill()
            self._process.wait()
            raise ProxyError(f"the proxy was not ready after {START_SECONDS:.0f} s (see {self._log})") from None
        status = self._process.wait()
        lines = self._log.read_text(errors="replace").strip().splitlines() or [f"it exited with status {status}"]
        raise ProxyError(f"the proxy could not start: {lines[-1].removeprefix('bili: ')} (see {self._log})")


def start() -> Record:
    """Start a background proxy on a free port, and wait until it is ready."""
    return Starting(listen(records.HOST, 0, or_any_port=False), {}, None).ready()


def stop(record: Record) -> None:
    """Ask a proxy to finish without draining, and kill it if it will not. Returns once it is gone."""
    for number in (signal.SIGINT, signal.SIGKILL):
        if process := record.process():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        deadline = time.monotonic() + STOP_SECONDS
        while record.process() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)


def _environment() -> dict[str, str]:
    """The proxy leaves the user's folder, so paths that are relative to it become absolute."""
    env = os.environ | {"BILI_DATA_DIR": str(paths.data_dir()), "BILI_HOST": records.HOST}
    if env.get("BILI_CONFIG_FILE"):
        env["BILI_CONFIG_FILE"] = str(paths.config_file().absolute())
    return env


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
