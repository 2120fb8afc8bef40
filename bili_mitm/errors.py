"""The errors that bili shows to its user. Each message names the cause and what to do next."""

from collections.abc import Callable

# SQLite's errors that pass: a lock, and a disk that is full, failing or read-only.
SQLITE_OUTAGES = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")


class BiliError(Exception):
    """Something the user can put right. Commands print the message alone, with no traceback."""


class ConfigError(BiliError):
    """The config file, or a variable that overrides it, cannot be used."""


class FolderError(BiliError, OSError):
    """The data folder cannot be made. What can do without a file there catches it as any other OSError."""


class ArchiveError(BiliError):
    """The archive cannot be opened."""


class ArchiveUnavailable(ArchiveError):
    """The database server cannot be reached, is too slow, or takes no writes for now."""


class ForgottenError(BiliError):
    """The user deleted a conversation while a request of it was under way."""


class CapsuleError(BiliError):
    """Messages cannot be packed into a capsule, or a capsule is malformed, altered or too large."""


def cause(error: Exception) -> str:
    """Why something failed, in a few words that hold nothing of the conversation."""
    known = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's error
    return str(known) if isinstance(known, BiliError) or type(known).__module__ == "sqlite3" else type(error).__name__


def is_outage(error: Exception) -> bool:
    """Whether the archive has failed for a cause that passes, so that the same work can be done later."""
    code = getattr(getattr(error, "orig", error), "sqlite_errorname", "")
    return isinstance(error, ArchiveUnavailable) or code.startswith(SQLITE_OUTAGES)


def across_restart[*A, T](work: Callable[[*A], T], *arguments: *A) -> T:
    """Do repeatable work. A restart of the database cuts off a statement, but is waited out before the next."""
    try:
        return work(*arguments)
    except ArchiveUnavailable:
        return work(*arguments)
