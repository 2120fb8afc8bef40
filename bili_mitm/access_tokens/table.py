"""The tokens of a PostgreSQL database, in the user's own archive. A revoked one keeps its row, and so its name."""

import time
from contextlib import suppress

from bili_mitm import paths
from bili_mitm.access_tokens.token import REVOKE_SECONDS, Token
from bili_mitm.archive import Archive, tenants
from bili_mitm.archive.database import Database
from bili_mitm.errors import BiliError
from bili_mitm.location import Schema, database_url


class TokenTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Token]:
        return sorted(map(Token._make, self._database.rows("SELECT name, digest, revoked FROM tokens")))

    def add(self, token: Token) -> None:
        location = Schema(database_url(), token.name)
        with self._database.waiting(), self._database.writing():  # the name stays free if its archive cannot be made
            if tenants.has_archive(location) or not self._insert(token):
                raise BiliError(
                    f"the name {token.name} is taken, and a new token must not see its conversations. "
                    "Choose another name."
                )
            Archive(location).close()
        with suppress(OSError):  # the token is made, and has to be shown
            paths.tokens_mark().touch(mode=0o600)

    def adopt(self, token: Token) -> None:
        """Take over a token from a data folder. One that the database already has stays as it is."""
        with self._database.writing():
            if self._insert(token):
                return
            [(digest,)] = self._database.rows("SELECT digest FROM tokens WHERE name = ?", (token.name,))
            if token.digest != digest:
                raise BiliError(f"another token has the name {token.name} in the database.")

    def revoke(self, name: str) -> None:
        """Returns once every proxy that can reach the database refuses the token."""
        with self._database.waiting(), self._database.writing():
            self._database.rows("UPDATE tokens SET revoked = TRUE WHERE name = ?", (name,))
        time.sleep(REVOKE_SECONDS)

    def _insert(self, token: Token) -> bool:
        statement = "INSERT INTO tokens (name, digest, revoked) VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING name"
        return bool(self._database.rows(statement, tuple(token)))
