"""Zeroes the unused middle of SQLite's b-tree pages, where copies of deleted rows can outlast `secure_delete`.

When SQLite rebalances pages, it leaves the old bytes of the rows that it moved between a page's cell pointers and its
cells. Deleting such a row later zeroes only its newest copy. VACUUM would remove the others, but holds the write lock
while it copies the whole archive. So this writes zeros to the file itself, which is safe for three reasons:

1. It writes only to the "unallocated region" (sqlite.org/fileformat.html, section 1.6), which SQLite never reads, and
   only in pages that the file's pointer map (section 1.8) lists as b-tree pages.
2. It holds the write lock while it reads a page and writes to it, and the log has been copied into the file in full.
   So no other connection can write to the file meanwhile, not even by a checkpoint.
3. Each batch ends in a commit, which makes other connections drop the pages that they have cached.
"""

import os
import struct
from contextlib import closing
from functools import cache
from itertools import batched
from pathlib import Path

from bili_mitm.archive.sqlite import pragmas
from bili_mitm.archive.sqlite.database import SqliteDatabase

BATCH = 300  # pages, which take about 5 ms
B_TREE = (1, 5)  # in the pointer map: a root page, and any other page of a b-tree
HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by a page's first byte: interior pages, then leaves
RESERVED_AT = 20  # the header's count of bytes that are reserved at the end of each page, as by Apple's SQLite
LOCK_BYTE = 2**30  # the page that holds this offset is never used


def wipe(database: SqliteDatabase) -> None:
    """The file must have a pointer map, as it does with `auto_vacuum`. Raises TimeoutError if a reader never ends."""
    database.retry(lambda: pragmas.checkpoint(database.rows))
    layout = pragmas.pages(database.rows)
    file = PageFile(database.path, layout.size)
    stale = [page for page in range(2, layout.total + 1) if file.stale_region(page)]
    # A connection cannot checkpoint inside its own transaction.
    with closing(SqliteDatabase(database.path.parent)) as checkpointer:
        if database.moved():  # its lock says nothing about the file that has taken its place
            raise FileNotFoundError("it has just been replaced")

        def zero(pages: tuple[int, ...]) -> bool:
            with database.writing():
                if settled := pragmas.checkpoint(checkpointer.rows):
                    file.zero(pages)
                    pragmas.set_schema_version(database.rows, pragmas.schema_version(database.rows))
            database.give_way()
            return settled

        for batch in batched(stale, BATCH):
            database.retry(zero, batch)
    os.fsync(file.descriptor)


class PageFile:
    """A database file, by the numbers of its pages. They count from 1."""

    def __init__(self, path: Path, page_size: int) -> None:
        self.descriptor, self.size = _opened(path, path.stat().st_ino), page_size
        self.usable = page_size - os.pread(self.descriptor, 1, RESERVED_AT)[0]

    def zero(self, pages: tuple[int, ...]) -> None:
        for region in filter(None, map(self.stale_region, pages)):
            os.pwrite(self.descriptor, bytes(len(region)), region.start)

    def stale_region(self, page: int) -> range | None:
        """The offsets in the file of a page's unallocated region, if it has one that is not all zeros."""
        offset = (page - 1) * self.size
        data = os.pread(self.descriptor, self.size, offset)
        if len(data) < self.size or data[0] not in HEADER_BYTES:
            return None
        cells, content = struct.unpack_from(">HH", data, 3)
        start, end = HEADER_BYTES[data[0]] + 2 * cells, content or 65536
        if not start < end <= self.usable or data.count(0, start, end) == end - start or not self._is_b_tree(page):
            return None
        return range(offset + start, offset + end)

    def _is_b_tree(self, page: int) -> bool:
        """From page 2 on, each page of the pointer map has five bytes for each of the pages that follow it."""
        group = self.usable // 5 + 1
        map_page = (page - 2) // group * group + 2
        map_page += map_page == LOCK_BYTE // self.size + 1
        entry = (map_page - 1) * self.size + 5 * (page - map_page - 1)
        return page > map_page and os.pread(self.descriptor, 1, entry)[0] in B_TREE


@cache
def _opened(path: Path, _inode: int) -> int:
    """Never closed: closing any descriptor of a file drops all the locks that this process's connections hold on it."""
    return os.open(path, os.O_RDWR)
