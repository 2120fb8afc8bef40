"""Each running proxy keeps a record in the data folder that says how to reach it."""

import base64
import http.client
import os
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import psutil

from bili_mitm import __version__, paths
from bili_mitm.daemon import build
from bili_mitm.errors import BiliError

HOST = "127.0.0.1"
IN_NAME = ".empty"
CLOCK_SLACK = 2.0  # seconds: a process's start time is derived from the boot time, which the system rounds


class ProxyError(BiliError):
    """A proxy cannot be started or reached, or has refused a call."""


class Record(msgspec.Struct, frozen=True):
    pid: int
    started: float  # tells the proxy from a later process that was given its pid
    port: int
    secret: str
    ca_file: str
    version: str
    build: str
    background: bool
    host: str = HOST

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def process(self) -> psutil.Process | None:
        """The proxy's process, if it still runs."""
        try:
            process = psutil.Process(self.pid)
            same = abs(_start_time(process) - self.started) < CLOCK_SLACK
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.Error:
            return None

    def call(self, method: str, path: str, body: bytes | None = None, *, timeout: float = 60) -> bytes:
        """Call an admin route directly, whatever the proxy variables say. Raises ProxyError unless it succeeds."""
        headers = {"Authorization": f"Bearer {self.secret}", "Content-Type": "application/json"}
        try:
            with closing(http.client.HTTPConnection(self.host, self.port, timeout=timeout)) as connection:
                connection.request(method, path, body, headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise ProxyError(f"the proxy at {self.url} does not answer: {error}") from error
        if response.status >= 300:
            reason = content.decode(errors="replace").strip() or response.reason
            raise ProxyError(f"the proxy at {self.url} answered {response.status}: {reason}")
        return content


def publish(*, port: int, secret: str, ca_file: Path | str, background: bool, host: str = HOST) -> Record:
    """Announce this process as a proxy that is ready."""
    process = psutil.Process()
    record = Record(
        process.pid, _start_time(process), port, secret, str(ca_file), __version__, build.stamp(), background, host
    )
    draft = _file(record.pid).with_suffix(".draft")
    try:
        draft.touch(mode=0o600)
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(_file(record.pid))
    except OSError:  # the disk is full
        draft.unlink(missing_ok=True)
        with suppress(OSError):  # the agent that has started this proxy needs it, even if no other command finds it
            _empty_file_for(record).touch(mode=0o600)
    return record


def withdraw() -> None:
    for file in list(_folder().glob(f"{os.getpid()}.*")):
        file.unlink(missing_ok=True)


def running(*, tidy: bool = True) -> list[Record]:
    """The live proxies, newest first. With `tidy`, the records of dead ones are removed on the way."""
    records = []
    for file in (*_folder().glob("*.json"), *_folder().glob(f"*{IN_NAME}")):
        try:
            record = _read(file)
        except (OSError, ValueError, msgspec.DecodeError):  # just withdrawn, or written by another build
            pid = file.name.partition(".")[0]
            if tidy and not (pid.isdecimal() and psutil.pid_exists(int(pid))):
                file.unlink(missing_ok=True)
            continue
        if record.process():
            records.append(record)
        elif tidy:
            file.unlink(missing_ok=True)
    return sorted(records, key=lambda record: record.started, reverse=True)


def current() -> Record | None:
    """The live proxy that runs the same code as this process."""
    return next((record for record in running() if record.build == build.stamp()), None)


def _start_time(process: psutil.Process) -> float:
    # Linux reports it as the boot time plus an offset, and moves the boot time whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


def _folder() -> Path:
    folder = paths.data_dir() / "proxies"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _file(pid: int) -> Path:
    return _folder() / f"{pid}.json"


def _empty_file_for(record: Record) -> Path:
    """A file that holds the record in its name, since an empty one can still be made on a full disk."""
    short = msgspec.structs.replace(record, ca_file=os.path.relpath(record.ca_file, paths.data_dir()))
    packed = base64.urlsafe_b64encode(msgspec.msgpack.encode(msgspec.structs.astuple(short)))
    return _folder() / f"{record.pid}.{packed.decode()}{IN_NAME}"


def _read(file: Path) -> Record:
    if file.suffix != IN_NAME:
        return msgspec.json.decode(file.read_bytes(), type=Record)
    values = msgspec.msgpack.decode(base64.urlsafe_b64decode(file.stem.partition(".")[2]))
    short = msgspec.convert(dict(zip(Record.__struct_fields__, values, strict=True)), Record)
    return msgspec.structs.replace(short, ca_file=str(paths.data_dir() / short.ca_file))
