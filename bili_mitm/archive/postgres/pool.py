"""The few connections to PostgreSQL that all of a process's tenants share, and whether the server is answering.

A connection is lent for one statement or transaction. Planning a statement costs the server more than running it, and
each connection keeps plans of its own. So a tenant's requests go to the same slot of the pool whenever that is free.
"""

import re
import threading
import time
from contextlib import suppress
from math import inf
from zlib import crc32

import psycopg
from psycopg.pq import TransactionStatus
from sqlalchemy.exc import DBAPIError

from bili_mitm.archive.patience import Patience, idle_time
from bili_mitm.archive.postgres.session import CONNECT_SECONDS, Server, Session, Use, reason_of
from bili_mitm.errors import ArchiveUnavailable, ConfigError

SIZE = 8
PROBE_SECONDS, LATER_PROBE_SECONDS = 0.1, 0.5
LOOK_SECONDS = 0.1  # how often a wait for a connection asks whether to give up
RESTART_SECONDS = 3  # for so long after the server's last sign of life, work for a request waits for its return
SECOND_LOOK_SECONDS = 0.3  # and at least so long, since one lost connection may say nothing of the server
CROWDED_SECONDS = 5  # after the server has refused one more connection, the pool makes do with those that it has
LIFETIME_SECONDS = 1800  # a server process keeps in memory a description of every table that it has used
# A refusal to connect comes with no SQLSTATE. These are the ones that waiting will not mend.
MISCONFIGURED = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba.conf|permission denied|not permitted to log in"
)


class Pool:
    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self.name = self._server.name
        self.generation = 0  # rises with each lost connection, since the server may have lost commits too
        self.failure = ""  # why the server is taken to be down, until it answers again
        self._idle: dict[int, Session] = {}  # by slot
        self._lent: set[int] = set()  # the slots whose connection is in use, or being opened
        self._hopeful_until = self._crowded_until = 0.0
        self._changed = threading.Condition()

    def check(self) -> None:
        """Raises ArchiveUnavailable if the server is known to be down, and for longer than a restart takes."""
        if (failure := self.failure) and time.monotonic() >= self._hopeful_until:
            raise self._unreachable(failure)

    def check_patience(self, patience: Patience) -> None:
        if patience.is_spent:
            raise self._unreachable(self.failure or "it is too slow")

    def take(self, use: Use, patience: Patience | None = None) -> Session:
        """Raises ArchiveUnavailable, or ConfigError unless the use is urgent."""
        began, patience = idle_time(), patience or Patience()
        while True:
            self.check_patience(patience)
            since = idle_time()
            try:
                if session := self._try_to_take(use):
                    return session
            finally:
                patience.spend(since)
            if not self.failure and idle_time() - began > (use.answer_seconds or inf):
                raise ArchiveUnavailable(f"all connections to the database {self.name} are busy")

    def _try_to_take(self, use: Use) -> Session | None:
        with self._changed:
            self.check()
            if not self._changed.wait_for(self._can_lend, LOOK_SECONDS):
                return None
            self._lent.add(slot := self._slot_for(use))
            session, generation = self._idle_session(slot), self.generation
        began = time.monotonic()
        try:
            session = session or self._server.session(slot, generation)
            if session.use != use:
                session.set_up(use)
        except BaseException as error:
            if session:
                session.close()
            self._release(slot, None)
            if not (use.urgent and isinstance(error, ConfigError)):  # a proxy outlasts that as any other outage
                if not isinstance(error, psycopg.Error | DBAPIError):
                    raise
                if not use.urgent and MISCONFIGURED.search(reason_of(error)):
                    raise ConfigError(f"cannot use BILI_DATABASE_URL: {reason_of(error)}") from None
            if session or not self._makes_do(began):
                unavailable = self.lose(error, generation, began)
                if not use.urgent:
                    raise unavailable from None
            return None
        return session

    def _can_lend(self) -> bool:
        must_wait = self._lent and not self._idle and self._is_crowded
        return not (self.failure or must_wait) and len(self._lent) < SIZE

    @property
    def _is_crowded(self) -> bool:
        return time.monotonic() < self._crowded_until

    def _slot_for(self, use: Use) -> int:
        own = crc32(use.schema.encode()) % SIZE
        if own in self._idle or (use.urgent and own not in self._lent and not self._is_crowded):
            return own
        return min(self._idle or set(range(SIZE)) - self._lent)

    def _makes_do(self, asked: float) -> bool:
        """Whether to go on with the connections that are open, as a server that is out of them still serves those."""
        with self._changed:
            was_refused = time.monotonic() < asked + CONNECT_SECONDS
            if makes_do := was_refused and bool(self._lent or self._idle):
                self._crowded_until = time.monotonic() + CROWDED_SECONDS
            return makes_do

    def _idle_session(self, slot: int) -> Session | None:
        """A new connection would not show that the server has restarted, so an idle one is asked first."""
        session = self._idle.pop(slot, None)
        current = (idle for idle in (session, *self._idle.values()) if idle and idle.generation == self.generation)
        if (witness := next(current, None)) and witness.was_ended:
            self.generation += 1
        if session:
            if session.generation == self.generation and time.monotonic() < session.opened + LIFETIME_SECONDS:
                return session
            session.close()
        return None

    def give_back(self, session: Session) -> None:
        if not (is_sound := session.driver.pgconn.transaction_status == TransactionStatus.IDLE):
            session.close()
        self._release(session.slot, session if is_sound else None)

    def _release(self, slot: int, session: Session | None) -> None:
        with self._changed:
            self._lent.remove(slot)
            if session:
                self._idle[slot] = session
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.popitem()[1].close()

    def lose(self, error: BaseException, generation: int, asked: float) -> ArchiveUnavailable:
        """Take the server to be down, until a probe in the background gets through. Returns the error to raise.

        The connection was of this generation, and the server was `asked` at this time. An older one tells no news.
        """
        with self._changed:
            if generation == self.generation and not self.failure:
                self._hopeful_until = max(asked + RESTART_SECONDS, time.monotonic() + SECOND_LOOK_SECONDS)
                self.failure, self.generation = reason_of(error), generation + 1
                self.close()
                threading.Thread(target=self._probe, name="database probe", daemon=True).start()
        return self._unreachable(reason_of(error))

    def _unreachable(self, reason: str) -> ArchiveUnavailable:
        return ArchiveUnavailable(f"cannot reach the database {self.name}: {reason}")

    def _probe(self) -> None:
        while True:
            with suppress(Exception):  # such as having no descriptor left: nothing else would end the outage
                self._server.connect().close()
                break
            time.sleep(PROBE_SECONDS if time.monotonic() < self._hopeful_until else LATER_PROBE_SECONDS)
        with self._changed:
            self.failure, self._crowded_until = "", 0
            self._changed.notify_all()


_pools: dict[str, Pool] = {}


def pool_for(url: str) -> Pool:
    """Threads that start together must get the same one, which `functools.cache` does not promise."""
    return _pools.get(url) or _pools.setdefault(url, Pool(url))
