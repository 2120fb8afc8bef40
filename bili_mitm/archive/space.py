"""What deleting needs of a database beside SQL. `sqlite` and `postgres` each have a `Space`."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy.exc import DBAPIError


class Deleting(Protocol):
    """The right to delete, which one process has at a time. It also notes a deletion that is not finished."""

    @property
    def unfinished(self) -> bool: ...

    def set_unfinished(self, unfinished: bool) -> None: ...


class Space(ABC):
    """The room that an archive takes, and what becomes of the bytes of deleted rows."""

    leftovers: str  # where those bytes may still be after `clear`, in words for the user; empty if they are wiped
    texts_at_once: int  # how many originals, blocks or layouts to delete in one short step

    @abstractmethod
    def deleting(self) -> AbstractContextManager[Deleting]:
        """Waits for the right to delete. Within this, the archive waits patiently for its lock too."""

    @abstractmethod
    def holds_up_indexing(self) -> bool:
        """Whether some process is deleting in a way that would undo what is indexed just now."""

    @abstractmethod
    def used_bytes(self) -> int:
        """It falls as soon as rows are deleted, whether or not the files shrink."""

    @abstractmethod
    def is_low(self) -> bool:
        """Whether a deletion must `shrink` the archive as it goes, or fill the disk."""

    @abstractmethod
    def is_full(self, error: DBAPIError) -> bool:
        """Whether the error is for want of room that `shrink` can make."""

    @abstractmethod
    def shrink(self) -> None:
        """Give free room back to the disk, as far as that keeps no request waiting."""

    @abstractmethod
    def clear(self) -> None:
        """Remove all that can be removed of deleted rows while requests go on."""
