"""Accepts the connections to the proxy's port, for this process or for its workers.

asyncio's own server cannot hand a connection on, and prints tracebacks at exit for those that are still open.
"""

import asyncio
import socket
from collections.abc import Callable

RETRY_SECONDS = 0.01


class Port:
    def __init__(self, listener: socket.socket, take: Callable[[socket.socket], bool]) -> None:
        """`take` says whether it has taken a connection. Until it does, the others wait in the port's queue."""
        listener.setblocking(False)
        listener.listen(socket.SOMAXCONN)
        self._accepting = asyncio.create_task(_accept(listener, take))

    def close(self) -> None:
        self._accepting.cancel()


async def _accept(listener: socket.socket, take: Callable[[socket.socket], bool]) -> None:
    with listener:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # the client has gone already, or the system is out of descriptors
                await asyncio.sleep(RETRY_SECONDS)
                continue
            with client:
                while not take(client):
                    await asyncio.sleep(RETRY_SECONDS)
