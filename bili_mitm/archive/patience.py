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
    """Counts the time for which one tenant's engine has stood still, and knows who has waited through most of it."""

    def __init__(self, seconds: float = USUAL_SECONDS) -> None:
        self.seconds = seconds
        self._stalled, self._oldest = 0.0, inf
        self._waiting: dict[object, float] = {}  # what `_stalled` was when each began to wait, oldest first
        self._lock = threading.Lock()

    @property
    def is_spent(self) -> bool:
        return self._stalled - self._oldest >= self.seconds

    def wait(self) -> Callable[..., None]:
        """A request begins to wait. Returns what to call, on any thread, when it has its answer."""
        ticket = object()

        def answered(*_: object) -> None:
            with self._lock:
                del self._waiting[ticket]
                self._oldest = next(iter(self._waiting.values()), inf)

        with self._lock:
            self._waiting[ticket] = self._stalled
            self._oldest = min(self._oldest, self._stalled)
        return answered

    def spend(self, since: float) -> None:
        """Count a wait for the database, which began when `idle_time` was this."""
        self._stalled += max(0, idle_time() - since - QUICK_SECONDS)


def idle_time() -> float:
    """A clock that stops while the process computes. A thread that waits for the interpreter is in no outage."""
    return time.monotonic() - time.process_time()
