"""The tokens that let others use the proxy. Each has a name, and under that name an archive of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bili_mitm.access_tokens.files import TokenFiles
from bili_mitm.access_tokens.table import TokenTable
from bili_mitm.access_tokens.token import Token, digest_of, new_text
from bili_mitm.archive import Archive
from bili_mitm.errors import BiliError
from bili_mitm.location import TOKEN_NAME, USER, locate


@contextmanager
def _store() -> Iterator[TokenFiles | TokenTable]:
    if isinstance(location := locate(USER), Path):
        yield TokenFiles(location)
    else:
        with Archive(location) as archive:
            yield TokenTable(archive.database)


def every() -> list[Token]:
    """By name, with those that are revoked."""
    with _store() as store:
        return store.all()


def names() -> list[str]:
    """Of the valid tokens."""
    return [token.name for token in every() if not token.revoked]


def add(name: str) -> str:
    """A new token, with an empty archive. Only its hash is kept."""
    if not TOKEN_NAME.fullmatch(name):
        raise BiliError(f"a token's name has up to 32 small letters, digits and hyphens, which {name!r} does not.")
    text = new_text(name)
    with _store() as store:
        store.add(Token(name, digest_of(text)))
    return text


def revoke(name: str) -> None:
    if name not in names():
        raise BiliError(f"no token has the name {name!r}. `bili token list` lists them.")
    with _store() as store:
        store.revoke(name)
