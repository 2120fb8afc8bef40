"""What the archive needs of a database, and the packing of the values in its rows.

`sqlite` and `postgres` each have a `Database`. All other SQL is written once, in what the two have in common, with
`?` or `:name` for a parameter, `IN ?` for a list of any length, and `least` and `greatest`.
"""

import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import CursorResult, Executable

from bili_mitm.archive import schema
from bili_mitm.archive.denylist import Denylist, Fingerprint
from bili_mitm.archive.patience import Patience
from bili_mitm.errors import ArchiveError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

ROWS_TOGETHER = 32  # in one statement. Each number of rows makes a statement of its own for the database to keep.
WAIT_SECONDS = 2  # for another process's lock
PATIENT_SECONDS = 120  # the same, in a job that no request waits for
STEP_SECONDS = 0.005  # how long such a job holds the lock at a time


def shrink(data: bytes | memoryview, base: bytes = b"") -> bytes:
    """What the data shares with the base takes no room."""
    return zstd.compress(data, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix if base else None)


def expand(data: bytes, base: bytes = b"") -> bytes:
    return zstd.decompress(data, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix if base else None)


def pack(value: object) -> bytes:
    return shrink(msgspec.msgpack.encode(value))


def unpack[T](data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(expand(data), type=kind)


class Database(ABC):
    """One tenant's archive, for one thread. Other processes may have it open too."""

    def __init__(self, name: str) -> None:
        self.name = name  # for messages
        self.damaged = False  # the database has said so
        self.shared = False  # the next request of a conversation may go to another process
        self.patience = Patience()  # of the requests that wait for a server
        self.denylist, self._last_denied = Denylist(), 0
        self._checked: int | None = None  # the `data_version` at which the format and the denylist were last read

    @abstractmethod
    def rows(self, statement: str, parameters: Any = ()) -> list[Any]:
        """Straight from the driver, for what every request or search runs: SQLAlchemy takes longer than a query."""

    def rows_for_all(self, statement: str, values: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Run a statement that takes many rows of values, which stand at its `{}`."""
        found = []
        for batch in batched(values, ROWS_TOGETHER):
            row = f"({', '.join('?' * len(batch[0]))})"
            found += self.rows(statement.format(", ".join([row] * len(batch))), [v for one in batch for v in one])
        return found

    def together(self, *changes: tuple[str, Sequence[Any]]) -> list[Any]:
        """Run statements, each with its `?` parameters, in one round trip. Returns the rows of the last.

        None may read or change a row that another changes, since a server need not keep their order.
        """
        return [self.rows(*change) for change in changes][-1]

    @abstractmethod
    def run(self, statement: Executable, parameters: Any = None) -> CursorResult[Any]:
        """A statement built with SQLAlchemy."""

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def _transaction(self, *, writing: bool) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _stored_format(self) -> int:
        """0 if the archive has no tables yet."""

    @abstractmethod
    def data_version(self) -> int:
        """A number that changes whenever someone else commits in `writing`."""

    @abstractmethod
    def waiting(self, seconds: float = PATIENT_SECONDS) -> AbstractContextManager[None]:
        """Within this, wait so long for another process's lock."""

    @abstractmethod
    def give_way(self) -> None:
        """Call it between the short transactions of a long job, so that a proxy's requests do not wait for the job."""

    @abstractmethod
    def make_durable(self) -> None:
        """Have the open transaction outlast a crash of the server, and with it all earlier ones."""

    @abstractmethod
    def check(self) -> None:
        """Raises ArchiveError if the archive is known to be of no use just now."""

    @abstractmethod
    def moved(self) -> bool:
        """Whether what has been read so far may not be in the archive any more, so that it must be opened anew."""

    @abstractmethod
    def close(self) -> None: ...

    def _format(self) -> int:
        version = self._stored_format()
        if version > schema.VERSION:
            raise ArchiveError(f"the archive {self.name} was written by a newer bili. Upgrade bili to open it.")
        return version

    def deny(self, secrets: Denylist) -> None:
        """Keep these secrets out of all that any process stores from now on."""
        with self.writing():
            self.run(schema.denylist.insert(), {"data": pack(secrets.fingerprints)})
        self._checked = None

    def _read_denylist(self) -> None:
        for row, data in self.rows("SELECT id, data FROM denylist WHERE id > ? ORDER BY id", (self._last_denied,)):
            self.denylist.fingerprints += unpack(data, list[Fingerprint])
            self._last_denied = row

    def _take_up_changes(self) -> None:
        self._format()  # a newer bili may have migrated the archive since it was opened
        self._read_denylist()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Within this, every query sees the archive as it was at the first. It keeps no writer waiting."""
        if self.in_transaction:
            yield
            return
        with self._transaction(writing=False):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that takes the archive's one write lock at once, or a part of the one already open.

        So writers take turns, and ids rise in the order of their commits.
        """
        if self.in_transaction:
            yield
            return
        with self._transaction(writing=True):
            if (version := self.data_version()) != self._checked:
                self._take_up_changes()
                self._checked = version
            yield

    def in_steps[T](self, items: Iterable[T], work: Callable[[T], object], most: int = 1000) -> None:
        """Do the work for each item, in short transactions of at most so many items."""
        waiting = deque(items)
        while waiting:
            with self.writing():
                deadline = time.monotonic() + STEP_SECONDS
                for _ in range(min(most, len(waiting))):
                    work(waiting.popleft())
                    if time.monotonic() > deadline:
                        break
            self.give_way()
