"""The keys that open the user's page, and the tickets that are traded for them.

Their hashes are in the user's archive, so that they hold on every proxy and worker that shares it.
"""

import secrets
import time

from bili_mitm.access_tokens.token import digest_of
from bili_mitm.archive.database import Database
from bili_mitm.errors import ArchiveUnavailable
from bili_mitm.location import Location
from bili_mitm.proxy.access.mirror import Mirror

TICKET_SECONDS = 300
KEY_SECONDS = 86400

type Entry = tuple[str, bool]  # a hash, and whether it is a ticket's


class PageKeys:
    def __init__(self, location: Location, salt: str = "") -> None:
        """A key opens the page only where the salt is the same. A ticket holds everywhere."""
        self._salt = salt
        self._expiries = Mirror(location, "page's keys", _expiries)

    async def issue_ticket(self) -> str:
        ticket = secrets.token_urlsafe(24)
        await self._expiries.run(lambda database: _add(database, (digest_of(ticket), True), TICKET_SECONDS))
        return ticket

    async def redeem(self, ticket: str) -> str | None:
        """A new key, unless the ticket is wrong, too old or used."""

        def trade(database: Database) -> str | None:
            with database.writing():
                if not database.rows("DELETE FROM page_keys WHERE digest = ? RETURNING 1", (digest_of(ticket),)):
                    return None
                key = secrets.token_urlsafe(32)
                _add(database, (digest_of(self._salt + key), False), KEY_SECONDS)
                return key

        if not await self._is_valid(entry := (digest_of(ticket), True)):
            return None
        self._expiries.rows.pop(entry, None)
        return await self._expiries.run(trade)

    async def opens_page(self, key: str) -> bool:
        return bool(key) and await self._is_valid((digest_of(self._salt + key), False))

    async def _is_valid(self, entry: Entry) -> bool:
        if entry not in self._expiries.rows and not await self._expiries.refresh():
            raise ArchiveUnavailable(self._expiries.failure)
        return self._expiries.rows.get(entry, 0) > time.time()

    def close(self) -> None:
        self._expiries.close()


def _expiries(database: Database) -> dict[Entry, float]:
    rows = database.rows("SELECT digest, is_ticket, expires FROM page_keys")
    return {(digest, bool(is_ticket)): expires for digest, is_ticket, expires in rows}


def _add(database: Database, entry: Entry, seconds: float) -> None:
    now = time.time()
    with database.writing():
        database.rows("DELETE FROM page_keys WHERE expires < ?", (now,))
        database.rows("INSERT INTO page_keys (digest, is_ticket, expires) VALUES (?, ?, ?)", (*entry, now + seconds))
