"""A copy in memory of a small table in the user's archive, so that a request costs no query."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import inf

from bili_mitm.archive import open_database
from bili_mitm.archive.database import Database
from bili_mitm.errors import cause
from bili_mitm.location import Location

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 0.2  # between readings, so that no number of wrong credentials can load the database


class Mirror[Key, Row]:
    def __init__(self, location: Location, subject: str, read: Callable[[Database], dict[Key, Row]]) -> None:
        self.rows: dict[Key, Row] = {}
        self.read_at = -inf  # when the reading that gave the rows began
        self.failure = ""  # why the last reading failed
        self._location, self._subject, self._read = location, subject, read
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=subject)
        self._database: Database | None = None
        self._tried_at = -inf
        self._reading: asyncio.Task[None] | None = None

    async def refresh(self) -> bool:
        """Whether the rows now hold all that was committed before this call. Callers share one reading."""
        asked_at = time.monotonic()
        while self.read_at < asked_at:
            if not self._reading or self._reading.done():
                self._reading = asyncio.create_task(self._read_once())
            await asyncio.shield(self._reading)
            if self.failure:
                return False
        return True

    async def _read_once(self) -> None:
        await asyncio.sleep(self._tried_at + PAUSE_SECONDS - time.monotonic())
        self._tried_at = time.monotonic()
        try:
            self.rows = await self.run(self._read)
        except Exception as error:
            if not self.failure:
                logger.warning("cannot read the %s (%s)", self._subject, cause(error))
            self.failure = cause(error)
        else:
            self.read_at, self.failure = self._tried_at, ""

    async def run[R](self, work: Callable[[Database], R]) -> R:
        """On the mirror's own thread, which keeps the archive open."""
        return await asyncio.wrap_future(self._thread.submit(lambda: work(self._opened())))

    def _opened(self) -> Database:
        if self._database and self._database.moved():
            self._close_database()
        self._database = self._database or open_database(self._location, urgent=True)
        return self._database

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        if self._database:
            self._thread.submit(self._close_database)
        self._thread.shutdown(wait=False)
