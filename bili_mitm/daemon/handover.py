"""What a background proxy is given by the process that starts it.

The starter binds the port, so that an agent can run at once and its connections queue until the proxy is up. The
message travels over a socket on the proxy's standard input, since a launch may hold a password.
"""

import os
import socket
import sys
from contextlib import suppress
from typing import Self

import msgspec

from bili_mitm.daemon.launch import Launch
from bili_mitm.daemon.records import Record

FLAG = "--handover"


class Handover(msgspec.Struct, frozen=True):
    listener: int  # an inherited descriptor
    lock: int | None  # likewise: the starter's turn, which lasts until other launchers can find the proxy
    launches: dict[str, Launch]  # by id, to be registered before the first connection is accepted
    resumes: bool  # it replaces a proxy that died, whose other launches are about to register again

    def send(self, channel: socket.socket) -> None:
        with suppress(ConnectionError):  # the proxy has ended already, and its log says why
            channel.sendall(msgspec.json.encode(self) + b"\n")

    @classmethod
    def receive(cls) -> Self:
        return msgspec.json.decode(sys.stdin.buffer.readline(), type=cls)

    def complete(self, record: Record) -> None:
        """Tell the starter, if it is still there, that the proxy is ready."""
        if self.lock is not None:
            os.close(self.lock)
        with suppress(OSError):  # a service has no starter
            os.write(sys.stdin.fileno(), msgspec.json.encode(record) + b"\n")


def answer(channel: socket.socket) -> Record | None:
    """Waits for `complete`. None if the proxy ends first."""
    with suppress(ConnectionError), channel.makefile("rb") as lines:
        if line := lines.readline():
            return msgspec.json.decode(line, type=Record)
    return None
