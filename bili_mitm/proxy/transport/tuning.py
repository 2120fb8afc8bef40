"""Settings of the interpreter and its sockets, for a process that takes in megabytes while it streams."""

import asyncio
import gc
import resource
import sys

from mitmproxy import http

OPEN_FILES = 10_240  # OPEN_MAX, above which macOS may refuse
READ_BYTES = 1024 * 1024
LARGEST_REUSED_BYTES = 31 * 1024 * 1024  # just under the most that glibc allows


def tune() -> None:
    sys.setswitchinterval(0.001)  # how long a stream may wait for the engine's thread to let go
    gc.freeze()  # the libraries, which every full collection would walk again
    # This check of types, which `python -O` drops, leaves exceptions in cycles. Their frames keep whole bodies alive.
    http.MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]
    # glibc maps fresh pages for any block larger than the largest so far freed, as each body of a growing history is.
    bytes(LARGEST_REUSED_BYTES)
    # macOS starts a process with 256 descriptors, and each tunnel takes two.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


class GreedyReader(asyncio.StreamReader):
    """mitmproxy asks for 64 KiB at a time, and sends each piece through all of its layers."""

    def __init__(self) -> None:
        super().__init__(limit=READ_BYTES)

    async def read(self, n: int = -1) -> bytes:
        return await super().read(READ_BYTES)
