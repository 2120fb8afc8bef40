"""Bounds how long a request waits for the database, over all the statements that come before its answer.

A deadline for each statement is not enough: a request also waits for those of every job that is queued ahead of it.
"""

import threading
import time
from collections.abc import Callable
from math import inf

USUAL_SECONDS = 3.0
OUTAGE_SECONDS = 0.3  # once an outage is known: enough to find that it is over
QUICK_SECONDS = 0.02  # so much of any statement is work, of which an overloaded proxy may have any amount queued


class Patience:
    """Counts the time for which a queue has stood still for the database, and knows who has waited through most of it.

    A tenant's queue may itself wait for one of the threads of an `outer` queue, which any tenant can hold up.
    """

    def __init__(self, outer: "Patience | None" = None, threads: int = 1) -> None:
        self.seconds = USUAL_SECONDS
        self._outer, self._threads = outer, threads
        self._stalled, self._oldest = 0.0, inf
        self._waiting: dict[object, float] = {}  # what `_stalled` was when each began to wait
        self._lock = threading.Lock()

    @property
    def waited(self) -> float | None:
        """By whoever has waited longest; None if no one waits."""
        return None if (oldest := self._oldest) == inf else self._stalled - oldest

    @property
    def is_spent(self) -> bool:
        return self._stalled - self._oldest >= self.seconds or bool(self._outer and self._outer.is_spent)

    def wait(self, already: float = 0) -> Callable[[], float]:
        """A request begins to wait. Returns what to call, on any thread, to end that and learn what it has added."""
        ticket, began = object(), self._stalled

        def end() -> float:
            with self._lock:
                del self._waiting[ticket]
                self._oldest = min(self._waiting.values(), default=inf)
            return self._stalled - began

        with self._lock:
            self._waiting[ticket] = began - already
            self._oldest = min(self._oldest, began - already)
        return end

    def spend(self, since: float) -> None:
        """Count a wait for the database, which began when `idle_time` was this."""
        if (seconds := idle_time() - since - QUICK_SECONDS) > 0:
            self.add(seconds)
            if self._outer:
                self._outer.add(seconds)

    def add(self, seconds: float) -> None:
        """One of its threads has stood still for so long."""
        with self._lock:
            self._stalled += seconds / self._threads


def idle_time() -> float:
    """A clock that stops while the process computes. A thread that waits for the interpreter is in no outage."""
    return time.monotonic() - time.process_time()
