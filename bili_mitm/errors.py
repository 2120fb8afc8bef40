"""The errors that bili shows to its user. Each message names the cause and what to do next."""


class BiliError(Exception):
    """Something the user can put right. Commands print the message alone, with no traceback."""


class ConfigError(BiliError):
    """The config file, or a variable that overrides it, cannot be used."""


class FolderError(BiliError, OSError):
    """The data folder cannot be made. What can do without a file there catches it as any other OSError."""


class ArchiveError(BiliError):
    """The archive cannot be opened."""


class ForgottenError(BiliError):
    """The user deleted a conversation while a request of it was under way."""


class CapsuleError(BiliError):
    """Messages cannot be packed into a capsule, or a capsule is malformed, altered or too large."""


def cause(error: Exception) -> str:
    """Why something failed, in a few words that hold nothing of the conversation."""
    known = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's error
    return str(known) if isinstance(known, BiliError) or type(known).__module__ == "sqlite3" else type(error).__name__
