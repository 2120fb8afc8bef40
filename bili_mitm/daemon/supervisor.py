"""Keeps a launch going for the sessions that outlive its launcher, as with Claude Code's `/background`.

Such a session still names the launch: its id in a proxy URL, or a file in its private folder. So when the launcher
ends, a supervisor takes over its lease for as long as any process or running session does. The folder stays for longer,
while the agent keeps a stopped session. If that starts again, it runs `wake_command`, which starts a new supervisor.
"""

import glob
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
import psutil

from bili_mitm import paths
from bili_mitm.daemon import control
from bili_mitm.daemon.launch import Launch
from bili_mitm.daemon.lease import Lease
from bili_mitm.errors import BiliError
from launchers import environment
from launchers.files import write_private

FILE = "launch.json"
COMMAND = (sys.executable, "-P", "-m", "bili_mitm.daemon.supervisor")  # it runs in the launch's folder
WAKE = "--wake"
EXIT_SECONDS = 0.3  # for an agent's helpers to follow it
START_SECONDS = 10.0  # for a saved session to show as running
POLL_SECONDS = 1.0
BLOCKS_PROMPT = 2  # as a hook's exit status


class Stored(msgspec.Struct, frozen=True):
    """A launch, as its folder keeps it."""

    folder: str
    id: str
    port: int
    launch: Launch
    running_sessions: str  # a pattern for the files in which the agent lists these, with their arguments
    saved_sessions: str  # likewise

    @classmethod
    def read(cls, folder: Path) -> "Stored | None":
        try:
            return msgspec.json.decode((folder / FILE).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self) -> None:
        """Without what may hold credentials."""
        kept = msgspec.structs.replace(self, launch=msgspec.structs.replace(self.launch, aws=None))
        write_private(Path(self.folder, FILE), msgspec.json.encode(kept).decode())

    def is_named_in(self, text: str) -> bool:
        return self.id in text or Path(self.folder).name in text

    def processes(self) -> list[psutil.Process]:
        """Those that depend on the launch. A command that got the user's variables back has only a note of bili's."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                values = [value for name, value in process.environ().items() if name != environment.UNDO]
                if self.is_named_in(" ".join([*values, *process.cmdline()])):
                    found.append(process)
        return found

    def is_saved(self, read: Callable[[str], str] | None = None) -> bool:
        return self.is_named_in((read or _text_of)(self.saved_sessions))

    def is_listed_as_running(self) -> bool:
        return self.is_named_in(_text_of(self.running_sessions))

    def is_outlived(self) -> bool:
        """Asked when the agent has just ended."""
        if self.is_saved():
            return True
        _, left = psutil.wait_procs(self.processes(), EXIT_SECONDS)
        return bool(left and self.processes())


def new_folder() -> Path:
    """A launch's private folder. Its name stays unique across reboots. Raises OSError if the disk is full."""
    parent = paths.data_dir() / "launches"
    parent.mkdir(mode=0o700, exist_ok=True)
    (folder := parent / f"{os.getpid()}-{os.urandom(8).hex()}").mkdir(mode=0o700)
    try:
        write_private(folder / FILE, "{}")
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def remove_unused(parent: Path) -> None:
    """The folders of killed launchers, and of saved sessions that the user has deleted since."""
    read = cache(_text_of)
    for folder in parent.glob("[0-9]*"):
        if not (pid := folder.name.partition("-")[0]).isdecimal() or psutil.pid_exists(int(pid)):
            continue
        stored = Stored.read(folder)
        if not (stored and (stored.is_saved(read) or stored.processes())):
            shutil.rmtree(folder, ignore_errors=True)


def wake_command(folder: Path) -> str:
    """For a shell. It returns once the launch's proxy is ready."""
    return f"cd {shlex.quote(str(folder))} && {shlex.join([*COMMAND, WAKE])}"


def start(stored: Stored, *, stdout: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
    """Its environment must not name the launch, or it and its proxy would keep each other going."""
    env = {name: value for name, value in environment.restored(os.environ).items() if not stored.is_named_in(value)}
    if env.get("BILI_CONFIG_FILE"):
        env["BILI_CONFIG_FILE"] = str(paths.config_file().absolute())
    return subprocess.Popen(
        COMMAND,
        cwd=stored.folder,
        env=env | {"BILI_DATA_DIR": str(Path(stored.folder).parents[1])},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _supervise(stored: Stored) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # a launcher blocks signals while its agent runs
    if stored.is_saved() or stored.processes():
        lease = Lease(msgspec.structs.replace(stored.launch, pid=os.getpid(), folder=""), stored.port, (), stored.id)
        lease.watch(give_up=lambda: None)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # which ends the wait of WAKE
        _wait_until_unused(stored)
        with suppress(BiliError):
            lease.release()
    if not stored.is_saved():
        shutil.rmtree(stored.folder, ignore_errors=True)


def _wait_until_unused(stored: Stored) -> None:
    """A look at every process is dear, so one that depends on the launch is watched until it ends."""
    last_use = time.monotonic()
    while Path(stored.folder).exists():
        if found := stored.processes():
            with suppress(psutil.Error):
                while found[0].is_running() and found[0].status() != psutil.STATUS_ZOMBIE:
                    time.sleep(POLL_SECONDS)
        elif stored.is_listed_as_running():
            time.sleep(START_SECONDS)
        elif stored.is_saved() and time.monotonic() - last_use < START_SECONDS:
            time.sleep(POLL_SECONDS)
            continue
        else:
            return
        last_use = time.monotonic()


def _text_of(pattern: str) -> str:
    texts = []
    for file in glob.glob(pattern):  # noqa: PTH207 - the pattern is a whole path
        with suppress(OSError):
            texts.append(Path(file).read_text(errors="replace"))
    return " ".join(texts)


def main() -> None:
    if not (stored := Stored.read(Path.cwd())):
        return
    with control.try_lock(Path(FILE)) as lock:  # a launch has one supervisor at a time
        if lock is None:
            return
        if WAKE not in sys.argv:
            try:
                _supervise(stored)
            except BiliError as error:
                print(error)
            return
    output = start(stored, stdout=subprocess.PIPE).stdout
    if output and (failure := output.read().decode().strip()):
        print(f"bili: {failure}. `bili {stored.launch.agent} --resume` continues this session.", file=sys.stderr)
        sys.exit(BLOCKS_PROMPT)


if __name__ == "__main__":
    main()
