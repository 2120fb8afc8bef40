"""Writes entries in the ledger exactly once: at once if the archive takes them, and otherwise later, in order.

A database server may commit an entry without its answer arriving, and may lose its last commits in a crash. So each
entry has a number, and on a server its transaction also notes that number as the highest that this process has written.
"""

import itertools
import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bili_mitm.accounting.bills import Bill, Kind
from bili_mitm.archive import Archive
from bili_mitm.archive.ledger import Course, Sample
from bili_mitm.errors import is_outage
from bili_mitm.location import Schema

NO_CONVERSATION = "passthrough"  # what `bili stats` lists the requests under that belong to no stored conversation
AT_RISK_SECONDS = 10  # before a crash. PostgreSQL has a commit on the disk within 0.6 s by default.
_PROCESS, _numbers = secrets.token_hex(8), itertools.count(1)


@dataclass
class Holder:
    """Whose account an entry goes to. A conversation that begins in an outage has no id until it is stored."""

    conversation: str = ""
    branch: int = 0
    course: Course | None = None  # after its last round in this process


@dataclass(frozen=True)
class Entry:
    holder: Holder
    provider: str
    model: str
    bills: Mapping[Kind, Bill]
    step: tuple[Sample, Course] | None = None  # of a round that the conversation's chart shows
    made: float = field(default_factory=time.time)
    number: int = field(default_factory=_numbers.__next__)


class Bookkeeper:
    """For one tenant, on its engine's thread. `may_wait` is asked before an entry is put off, and may refuse it."""

    def __init__(self, may_wait: Callable[[], bool] = lambda: False) -> None:
        self.waiting: deque[Entry] = deque()
        self._at_risk: deque[tuple[float, Entry]] = deque()  # each with the time when it was written
        self._highest = 0  # as the server should have it; 0 if that is not known
        self._may_wait = may_wait

    def enter(self, archive: Archive, entry: Entry) -> None:
        if entry.holder.conversation and not self.waiting:
            try:
                self._write(archive, entry)
                return
            except Exception as error:
                if not is_outage(error):
                    raise
        if self._may_wait():
            self.waiting.append(entry)

    def catch_up(self, archive: Archive) -> None:
        """Write the oldest entry that waits. It waits on only if that meets an outage."""
        entry = self.waiting.popleft()
        try:
            self._write(archive, entry)
        except Exception as error:
            if is_outage(error):
                self.waiting.appendleft(entry)
            raise

    def doubt(self) -> None:
        """The server may have lost its last commits. The next write mends that, so there must be one."""
        if self._at_risk and not self.waiting and self._may_wait():
            self.waiting.append(self._at_risk.pop()[1])
            self._highest = 0

    def _write(self, archive: Archive, entry: Entry) -> None:
        is_server = isinstance(archive.location, Schema)
        with archive.writing():
            for due in (unwritten := self._unwritten(archive, entry) if is_server else [entry]):
                if due.step:
                    archive.ledger.note(due.holder.branch, *due.step)
                conversation = due.holder.conversation or NO_CONVERSATION
                archive.spending.add(conversation, due.provider, due.model, due.bills, due.made)
        if is_server:
            self._highest, now = entry.number, time.monotonic()
            if len(unwritten) > 1:
                self._at_risk = deque((now, again) for again in unwritten[:-1])
            self._at_risk.append((now, entry))
            while self._at_risk[0][0] < now - AT_RISK_SECONDS:
                self._at_risk.popleft()

    def _unwritten(self, archive: Archive, entry: Entry) -> list[Entry]:
        """This entry unless the server has it, and before it those that the server has lost."""
        stored = archive.spending.swap_receipt(f"{_PROCESS} {os.getpid()}", self._highest, entry.number)
        lost = [earlier for _, earlier in self._at_risk] if stored != self._highest or not stored else []
        return [due for due in (*lost, entry) if due.number > stored]
