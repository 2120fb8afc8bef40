"""Asks the system whether the far end of a loopback connection belongs to the user who runs the proxy."""

import os
import socket
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from bili_mitm.daemon import records

type End = tuple[str, int]

# From sock_diag(7).
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST = 4, 20, 1
REQUEST = struct.Struct("=IHH8xBBxxI2s2s16s16s4x8s")
REPLY = struct.Struct("=4xH16x2s56xII")  # its kind, and the socket's far port, user and inode
ANY_STATE, NO_COOKIE = 2**32 - 1, b"\xff" * 8


@dataclass
class Peers:
    _last: list[psutil.Process] = field(default_factory=list)  # the process that was found last, to be asked first

    def is_user(self, peer: End, own: End, *, unless_proxy: bool = False) -> bool:
        """Root counts too, since it can read the archive anyway.

        `unless_proxy` leaves out the user's other proxies, which may be connecting for a token's holder.
        """
        if unless_proxy and _holder((p for record in records.running() for p in record.processes()), peer, own):
            return False
        if (user := _socket_user(peer, own)) is not None:
            return user in (os.geteuid(), 0)
        return bool(self.holder(peer, own))

    def holder(self, peer: End, own: End) -> psutil.Process | None:
        """The user's process at the far end."""
        if found := _holder(self._last, peer, own) or _holder(_users_processes(), peer, own):
            self._last = [found]
        return found

    def can_tell(self) -> bool:
        """Some sandboxes and emulators show no sockets at all."""
        with socket.create_server((records.HOST, 0)) as server, socket.create_connection(server.getsockname()) as probe:
            ends = probe.getsockname(), server.getsockname()
            return _socket_user(*ends) is not None or bool(_holder([psutil.Process()], *ends))


def _socket_user(peer: End, own: End) -> int | None:
    """Linux answers this in microseconds. None elsewhere, and for a socket that no process holds any more."""
    if sys.platform != "linux":
        return None
    family = socket.AF_INET6 if ":" in peer[0] else socket.AF_INET
    ports, hosts = [port.to_bytes(2) for _, port in (peer, own)], [socket.inet_pton(family, h) for h, _ in (peer, own)]
    head = (REQUEST.size, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, family, socket.IPPROTO_TCP, ANY_STATE)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
            kernel.send(REQUEST.pack(*head, *ports, *hosts, NO_COOKIE))
            kind, far_port, user, inode = REPLY.unpack_from(kernel.recv(4096))
    except (OSError, struct.error):
        return None
    # A closed socket is reported as root's, and for a missing one the kernel may offer a listener on its port.
    return int(user) if kind == SOCK_DIAG_BY_FAMILY and inode and far_port == ports[1] else None


def _users_processes() -> list[psutil.Process]:
    """Newest first, as a client is most likely among those."""
    found = [p for p in psutil.process_iter(["uids"]) if p.info["uids"] and p.info["uids"].effective == os.geteuid()]
    return found[::-1]


def _holder(processes: Iterable[psutil.Process], peer: End, own: End) -> psutil.Process | None:
    for process in processes:
        with suppress(psutil.Error, OSError):
            for held in process.net_connections("tcp"):
                ends = [(end[0].removeprefix("::ffff:"), end[1]) for end in (held.laddr, held.raddr) if end]
                if ends == [peer, own]:
                    return process
    return None
