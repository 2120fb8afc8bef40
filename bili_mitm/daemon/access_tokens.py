"""The tokens that let others use the proxy. Each has a name, and under that name an archive of its own."""

import hashlib
import re
import secrets
from pathlib import Path

from bili_mitm import paths
from bili_mitm.errors import BiliError

PREFIX = "bili_"
NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,31}")
TOKEN = re.compile(rf"{PREFIX}(?P<name>{NAME.pattern})_[0-9a-f]{{48}}")
HASH_FILE = "token.sha256"


def folder(name: str = "") -> Path:
    """A token's own data folder or, without a name, the folder that holds them all."""
    return paths.data_dir() / "tokens" / name


def names() -> list[str]:
    return sorted(file.parent.name for file in folder().glob(f"*/{HASH_FILE}"))


def add(name: str) -> str:
    """A new token. Only its hash is kept."""
    if not NAME.fullmatch(name):
        raise BiliError(f"a token's name has up to 32 small letters, digits and hyphens, which {name!r} does not.")
    token = f"{PREFIX}{name}_{secrets.token_hex(24)}"
    try:
        folder().mkdir(mode=0o700, exist_ok=True)
        folder(name).mkdir(mode=0o700)
        (folder(name) / HASH_FILE).touch(mode=0o600)
        (folder(name) / HASH_FILE).write_bytes(_hash(token))
    except FileExistsError:
        raise BiliError(
            f"the name {name} is taken, and a new token must not see the conversations in {folder(name)}. "
            "Choose another name, or delete that folder."
        ) from None
    except OSError as error:
        raise BiliError(f"cannot keep a token in {folder(name)}: {error.strerror}") from error
    return token


def revoke(name: str) -> None:
    if name not in names():
        raise BiliError(f"no token has the name {name!r}. `bili token list` lists them.")
    (folder(name) / HASH_FILE).unlink()


def holder(token: str) -> str | None:
    """The name of a valid token. It is read anew each time, so that a revocation needs no restart."""
    if not (match := TOKEN.fullmatch(token)):
        return None
    try:
        known = (folder(match["name"]) / HASH_FILE).read_bytes()
    except OSError:
        return None
    return match["name"] if secrets.compare_digest(known, _hash(token)) else None


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).hexdigest().encode()
