"""Tells a running proxy whose a token is, from the data folder or from the database."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from pathlib import Path

from bili_mitm import paths
from bili_mitm.access_tokens.files import TokenFiles
from bili_mitm.access_tokens.table import TokenTable
from bili_mitm.access_tokens.token import REVOKE_SECONDS, Token, name_in
from bili_mitm.archive.database import Database
from bili_mitm.errors import BiliError
from bili_mitm.location import Location, Schema
from bili_mitm.proxy.access.mirror import Mirror

POLL_SECONDS = REVOKE_SECONDS / 3
PATIENCE_SECONDS = 1  # for a reading that is overdue, after which the last one serves


class CannotTell(Exception):
    """The tokens cannot be read just now."""


class HoldersInFiles:
    """A token's file is read anew each time, so that a revocation needs no restart."""

    can_tell = True

    def __init__(self, data_dir: Path) -> None:
        self._files = TokenFiles(data_dir)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="tokens")

    async def holder(self, text: str) -> str | None:
        if not (name := name_in(text)):
            return None
        try:
            token = await asyncio.wrap_future(self._thread.submit(self._files.get, name))
        except BiliError as error:
            raise CannotTell from error
        return name if token.admits(text) else None

    async def any_made(self) -> bool:
        return self._files.folder.exists()

    def close(self) -> None:
        self._thread.shutdown(wait=False)


class HoldersInDatabase:
    """The tokens are read in the background, more often than `bili token revoke` waits for.

    While this proxy cannot reach the database, the last reading serves.
    """

    def __init__(self, location: Schema) -> None:
        self._tokens = Mirror(location, "tokens", _by_name)
        self._given_up_on = inf  # the `read_at` of a reading whose successor was waited for in vain
        self._mark = paths.tokens_mark()
        self._polling = asyncio.create_task(self._poll())

    @property
    def can_tell(self) -> bool:
        """False until the tokens have been read once."""
        return self._tokens.read_at > -inf

    async def holder(self, text: str) -> str | None:
        """The name of a valid token. Raises CannotTell."""
        if not (name := name_in(text)):
            return None
        if name in self._tokens.rows:
            await self._keep_up()
        elif not await self._tokens.refresh():  # it may be new
            raise CannotTell
        return name if (token := self._tokens.rows.get(name)) and token.admits(text) else None

    async def any_made(self) -> bool:
        """Whether there are tokens, revoked or not. Until they can be read: whether this data folder has seen any."""
        if not (self.can_tell or self._tokens.failure):
            await self._tokens.refresh()
        return bool(self._tokens.rows) if self.can_tell else self._mark.exists()

    async def _keep_up(self) -> None:
        read_at = self._tokens.read_at
        if time.monotonic() - read_at < REVOKE_SECONDS or self._tokens.failure or read_at == self._given_up_on:
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tokens.refresh(), PATIENCE_SECONDS)
        self._given_up_on = read_at

    async def _poll(self) -> None:
        while True:
            if await self._tokens.refresh() and self._tokens.rows and not self._mark.exists():
                with suppress(OSError):
                    self._mark.touch(mode=0o600)
            await asyncio.sleep(POLL_SECONDS)

    def close(self) -> None:
        self._polling.cancel()
        self._tokens.close()


type Holders = HoldersInFiles | HoldersInDatabase


def holders_at(location: Location) -> Holders:
    return HoldersInFiles(location) if isinstance(location, Path) else HoldersInDatabase(location)


def _by_name(database: Database) -> dict[str, Token]:
    return {token.name: token for token in TokenTable(database).all()}
