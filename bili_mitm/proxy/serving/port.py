"""Accepts the connections to the proxy's port, for this process or for its workers.

asyncio's own server cannot hand a connection on, and prints tracebacks at exit for those that are still open.
"""

import asyncio
import logging
import socket
from collections.abc import Callable

logger = logging.getLogger(__name__)

RETRY_SECONDS = 0.01
RECOVERY_SECONDS = 1  # after an error, which mostly means that the process is out of descriptors


class Port:
    def __init__(self, listener: socket.socket, take: Callable[[socket.socket], bool]) -> None:
        """`take` says whether it has taken a connection. Until it does, the others wait in the port's queue."""
        listener.setblocking(False)
        listener.listen(socket.SOMAXCONN)
        self._listener, self._take, self._loop = listener, take, asyncio.get_running_loop()
        self._client: socket.socket | None = None  # accepted, and not yet taken
        self._resuming = self._loop.call_soon(self._resume)

    def close(self) -> None:
        self._resuming.cancel()
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
        for held in filter(None, (self._listener, self._client)):
            held.close()

    def _resume(self) -> None:
        self._loop.add_reader(self._listener, self._accept)
        self._accept()

    def _pause(self, seconds: float) -> None:
        self._loop.remove_reader(self._listener)
        self._resuming = self._loop.call_later(seconds, self._resume)

    def _accept(self) -> None:
        for _ in range(socket.SOMAXCONN):
            try:
                client = self._client = self._client or self._listener.accept()[0]
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                logger.warning("Cannot accept a connection (%s)", error.strerror)
                self._pause(RECOVERY_SECONDS)
                return
            if not self._take(client):
                self._pause(RETRY_SECONDS)
                return
            client.close()
            self._client = None
