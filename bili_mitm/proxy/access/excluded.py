"""Tells whether a model request comes from a project that the config excludes."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote
from weakref import WeakKeyDictionary

import psutil
from mitmproxy.connection import Client

from bili_mitm import config, paths
from bili_mitm.config import exclusions
from bili_mitm.errors import ConfigError
from bili_mitm.proxy.access.peers import Peers
from bili_mitm.proxy.transport.forwarding import ModelRequest
from bili_mitm.wires.splitter import Splitter

PROJECT_HEADER = "x-bili-project"


class ExcludedProjects:
    """A proxy runs for weeks, so an entry that the user adds to its config file holds from the next request on."""

    def __init__(self) -> None:
        self._file = paths.config_file()
        self._last_edit: int | None = None
        self._in_file: Sequence[str] = ()
        self._peers = Peers()
        self._senders: WeakKeyDictionary[Client, psutil.Process | None] = WeakKeyDictionary()

    async def cover(self, request: ModelRequest, client: Client) -> bool:
        entries = [*request.caller.config.exclude, *self._entries_in_file()]
        return bool(entries and await asyncio.to_thread(lambda: exclusions.match(entries, self._of(request, client))))

    def _entries_in_file(self) -> Sequence[str]:
        with suppress(OSError, ConfigError):  # while the file is broken, its last entries hold
            if (last_edit := self._file.stat().st_mtime_ns) != self._last_edit:
                self._last_edit = last_edit
                self._in_file = config.read(self._file).config.exclude
        return self._in_file

    def _of(self, request: ModelRequest, client: Client) -> list[str]:
        """The launch's project, and the one that the request names or else the folder that its sender runs in."""
        launched = request.caller.project
        named = unquote(request.headers.get(PROJECT_HEADER, ""))
        stated = "" if launched else _folder_in(request)
        return [launched, named, stated or ("" if named.startswith("/") else self._folder_of_sender(client))]

    def _folder_of_sender(self, client: Client) -> str:
        if client not in self._senders:
            self._senders[client] = self._peers.holder(client.peername[:2], client.sockname[:2])
        with suppress(psutil.Error, OSError):
            if sender := self._senders[client]:
                return sender.cwd()
        return ""


def _folder_in(request: ModelRequest) -> str:
    """Codex's daemon serves every project from one process."""
    try:
        wire, read = request.read(Splitter())
        return wire.folder(read)
    except Exception:  # the engine reports a request that cannot be read
        return ""
