"""Recognises a damaged archive, and moves it out of the way."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from bili_mitm.errors import ArchiveError

# Not SQLITE_CORRUPT_VTAB, which concerns only the search index.
CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CORRUPT_INDEX, sqlite3.SQLITE_NOTADB)


class DamagedArchive(ArchiveError):
    def __init__(self, path: Path, inode: int | None) -> None:
        super().__init__(f"the archive {path} is damaged. The proxy sets it aside at its next request.")
        self.path, self.inode = path, inode

    def set_aside(self) -> Path | None:
        """The folder that now holds the files, under their own names. None if another process was first."""
        folder = self.path.with_name(f"damaged-{time.strftime('%Y%m%d-%H%M')}-{self.inode}")
        if inode_of(self.path) != self.inode:
            return None
        try:
            folder.mkdir(mode=0o700)
        except FileExistsError:
            return None
        # The main file goes last, so that no new archive can begin beside the old one's log.
        for name in (f"{self.path.name}-wal", f"{self.path.name}-shm", self.path.name):
            with suppress(FileNotFoundError):
                self.path.with_name(name).rename(folder / name)
        return folder


def inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
