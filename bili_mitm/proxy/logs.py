"""The proxy's log file, and the filter that keeps credentials out of it."""

import asyncio
import logging
import os
import re
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from bili_mitm import paths

FILE_BYTES, BACKUPS = 2 * 1024 * 1024, 2
LINE, TIME = "%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"
HEADING = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [A-Z]+ ")  # what LINE puts before the message
READ_BYTES = 64 * 1024

_workers = logging.getLogger(f"{__name__}.workers")  # its messages are whole lines, with their headings

# Libraries quote URLs, headers and raw bytes in their errors. Each pattern keeps its first group and hides the rest.
CREDENTIALS = (
    re.compile(r"""(\bb)(?:'(?:[^'\\\n]|\\.)*'?|"(?:[^"\\\n]|\\.)*"?)"""),  # raw bytes from the wire
    re.compile(r"(://)[^\s/]*(?=@)"),  # a URL's user and password
    re.compile(r"(\?)[^\s=]+=\S*"),  # a query
    re.compile(r"(/bili/~)[^\s/]+"),  # a launch id or a token
    re.compile(r"""(?i)((?:authorization|cookie|[-_]key|[-_]token|secret|password)(?:['"]?\s*[:=]|['"],)\s*).+"""),
    re.compile(r"(\b(?:Bearer|Basic) )\S+"),
    re.compile(r"(\b(?:sk-|AIza|ya29\.|eyJ))[\w.-]{8,}"),  # the providers' keys, and JSON web tokens
    re.compile(r"(\bbili_[a-z0-9-]+_)[0-9a-f]{48}"),  # bili's own tokens
)


def file() -> Path:
    return paths.data_dir() / "bili.log"


def redact(text: str) -> str:
    for pattern in CREDENTIALS:
        text = pattern.sub(r"\1<hidden>", text)
    return text


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(record.getMessage() if record.name == _workers.name else super().format(record))


class _PrivateFile(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return os.fdopen(descriptor, "a", encoding="utf-8", errors="backslashreplace")

    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk the line is lost. The default would print it to stderr, unfiltered."""


def start(file: Path, *, to_stderr: bool) -> None:
    handlers: list[logging.Handler] = [_PrivateFile(file, maxBytes=FILE_BYTES, backupCount=BACKUPS, delay=True)]
    if to_stderr:
        handlers.append(logging.StreamHandler())
    _log_to(handlers)


def start_in_worker() -> None:
    """Only the parent writes the file, since two processes cannot rotate one."""
    _log_to([logging.StreamHandler()])


async def copy_from_worker(output: asyncio.StreamReader) -> None:
    """All that it prints, so also the traceback of a crash."""
    begun = b""
    while chunk := await output.read(READ_BYTES):
        lines, _, begun = (begun + chunk).rpartition(b"\n")
        if lines:
            _workers.warning("%s", lines.decode(errors="replace"))


def _log_to(handlers: list[logging.Handler]) -> None:
    for handler in handlers:
        handler.setFormatter(_Redacting(LINE, TIME))
    logging.basicConfig(level=logging.WARNING, handlers=handlers, force=True)
    logging.getLogger("bili_mitm").setLevel(logging.INFO)
    logging.captureWarnings(True)
