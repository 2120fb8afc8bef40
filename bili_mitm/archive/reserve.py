"""A file that only holds room on the disk. SQLite must write in order to delete, so pruning a full disk needs some."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

FILE = "reserve"
MEBIBYTES = 6  # for the 4 that the write-ahead log can hold until its next checkpoint, and for one short transaction
LOW_BYTES = 16 * 2**20


def is_low(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < LOW_BYTES


def keep(folder: Path) -> None:
    """Make it, unless it is there or the room is needed."""
    path = folder / FILE
    with suppress(OSError):
        if not path.exists() and not is_low(folder):
            path.touch(mode=0o600)
            path.write_bytes(os.urandom(2**20) * MEBIBYTES)  # a file system may compress zeros to nothing


def release_if_low(folder: Path) -> None:
    with suppress(OSError):
        if is_low(folder):
            (folder / FILE).unlink()
