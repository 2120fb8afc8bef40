"""Everything bili stores, in one SQLite file. Only `forgetting` deletes or changes an original."""

from pathlib import Path
from typing import Self

from sqlalchemy.exc import DBAPIError

from bili_mitm.archive.database import WAIT_SECONDS, Database
from bili_mitm.archive.fulltext import FullText
from bili_mitm.archive.ledger import Ledger
from bili_mitm.archive.memory import Memory
from bili_mitm.archive.replies import Replies
from bili_mitm.archive.spending import Spending
from bili_mitm.archive.store import Store
from bili_mitm.archive.views import Views
from bili_mitm.errors import ArchiveError


class Archive:
    """One connection to a data folder's archive, with an object for each group of its tables."""

    def __init__(self, folder: Path, wait: float = WAIT_SECONDS) -> None:
        database = self.database = Database(folder, wait)
        self.path, self.writing, self.close = database.path, database.writing, database.close
        self.store = Store(database)
        self.views = Views(database, self.store)
        self.replies = Replies(self.store)
        self.index = FullText(database)
        self.ledger = Ledger(database, self.store)
        self.memory = Memory(self.store)
        self.spending = Spending(database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """Damage, a lock or a full disk may show only in a query, long after the archive was opened."""
        self.close()
        if isinstance(error, DBAPIError):
            raise ArchiveError(f"cannot use the archive {self.path}: {error.orig}. `bili doctor` checks it.") from error
