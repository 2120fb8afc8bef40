"""A file that only holds room on the disk. SQLite must write in order to delete, so pruning a full disk needs some."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bili_mitm import paths

FILE = "reserve"
MIB = 2**20
SIZE = 6 * MIB  # for the 4 that the write-ahead log can hold until its next checkpoint, and for one short transaction
LOW = 16 * MIB


def is_low(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < LOW


def keep(folder: Path) -> None:
    """Make it whole, unless the room is needed."""
    path = _path(folder)
    with suppress(OSError):
        if not (path.exists() and path.stat().st_size == SIZE) and not is_low(folder):
            _fill(path)


@contextmanager
def lent(folder: Path) -> Iterator[None]:
    """On a disk that is full, release the room. It is taken back for the next attempt if no more has been freed."""
    if not (is_low(folder) and _path(folder).exists()):
        yield
        return
    _path(folder).unlink(missing_ok=True)
    free = shutil.disk_usage(folder).free
    try:
        yield
    finally:
        with suppress(OSError):
            if shutil.disk_usage(folder).free <= free:
                _fill(_path(folder))


def _path(folder: Path) -> Path:
    """The tokens' archives share the user's."""
    is_of_token = folder.parent.name == "tokens" and folder.parent == paths.tokens_dir()
    return (folder.parents[1] if is_of_token else folder) / FILE


def _fill(path: Path) -> None:
    path.touch(mode=0o600)
    path.write_bytes(os.urandom(MIB) * (SIZE // MIB))  # a file system may compress zeros to nothing
