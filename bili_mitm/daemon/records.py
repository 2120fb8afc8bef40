"""Each running proxy keeps a record in the data folder that says how to reach it."""

import base64
import http.client
import os
import ssl
import zlib
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import msgspec
import psutil

from bili_mitm import __version__, paths
from bili_mitm.daemon import build
from bili_mitm.errors import BiliError

HOST = "127.0.0.1"
IN_NAME = ".empty"
WORKER_VARIABLE = "BILI_WORKER"  # set for each process that `bili start --workers` starts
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
    tls: bool = False
    workers: int = 1
    database: int = 0  # what `database_id` gives in its environment

    @property
    def url(self) -> str:
        """A port with TLS takes plain HTTP too, on loopback."""
        scheme = "https" if self.tls and self.host != HOST else "http"
        return f"{scheme}://[{self.host}]:{self.port}" if ":" in self.host else f"{scheme}://{self.host}:{self.port}"

    @property
    def takes_launches(self) -> bool:
        """Whether an agent that is launched from this environment may use it. A launch lives in one process."""
        return self.host == HOST and self.workers == 1 and self.database == database_id()

    def process(self) -> psutil.Process | None:
        """The proxy's process, if it still runs."""
        try:
            process = psutil.Process(self.pid)
            same = abs(_start_time(process) - self.started) < CLOCK_SLACK
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.Error:
            return None

    def processes(self) -> list[psutil.Process]:
        """The proxy's process and its workers."""
        with suppress(psutil.Error):
            if process := self.process():
                return [process, *(process.children() if self.workers > 1 else ())]
        return []

    def call(self, method: str, path: str, body: bytes | None = None, *, timeout: float = 60) -> bytes:
        """Call an admin route directly, whatever the proxy variables say. Raises ProxyError unless it succeeds."""
        headers = {"Authorization": f"Bearer {self.secret}", "Content-Type": "application/json"}
        try:
            with closing(self._connection(timeout)) as connection:
                connection.request(method, path, body, headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise ProxyError(f"the proxy at {self.url} does not answer: {error}") from error
        if response.status >= 300:
            reason = content.decode(errors="replace").strip() or response.reason
            raise ProxyError(f"the proxy at {self.url} answered {response.status}: {reason}")
        return content

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        if not self.url.startswith("https:"):
            return http.client.HTTPConnection(self.host, self.port, timeout=timeout)
        # The address is this machine's own, and the certificate is for the name that other machines know it by.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return http.client.HTTPSConnection(self.host, self.port, timeout=timeout, context=context)


def is_worker() -> bool:
    """Whether this process is one of several that serve one port, and so one archive."""
    return WORKER_VARIABLE in os.environ


def database_id() -> int:
    """Tells one BILI_DATABASE_URL from another, by the server and the database alone. 0 for SQLite."""
    if not (url := os.environ.get("BILI_DATABASE_URL", "").strip()):
        return 0
    try:
        parts = urlsplit(url)
    except ValueError:
        return 1
    query = dict(parse_qsl(parts.query))
    server = parts.netloc.rpartition("@")[2].lower().removesuffix(":5432")
    name = query.get("dbname") or parts.path.strip("/") or query.get("user") or parts.username
    return zlib.crc32(repr((server, name, *map(query.get, ("host", "hostaddr", "port", "service")))).encode()) or 1


def publish(
    *,
    port: int,
    secret: str,
    ca_file: Path | str,
    background: bool,
    host: str = HOST,
    tls: bool = False,
    workers: int = 1,
) -> Record:
    """Announce this process as a proxy that is ready."""
    process = psutil.Process()
    identity = process.pid, _start_time(process), port, secret, str(ca_file), __version__, build.stamp()
    record = Record(*identity, background, host, tls, workers, database_id())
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
