"""The roots that upstream certificates are verified against, for aiohttp's TLS stack and for mitmproxy's."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import certifi
from OpenSSL import SSL

from bili_mitm.daemon import ca
from bili_mitm.daemon.launch import Network
from certs.stores import macos

logger = logging.getLogger(__name__)

type Location = tuple[str | None, str | None]  # a file or a folder, as `load_verify_locations` takes them


class Trust[Context: (ssl.SSLContext, SSL.Context)]:
    """Client contexts, one for each set of CAs. Loading roots takes tens of milliseconds, so a thread does it once."""

    def __init__(self, blank: Callable[[], Context]) -> None:
        self._blank: Callable[[], Context] = blank
        self._loading: Callable[..., asyncio.Future[Context]] = lru_cache(maxsize=16)(self._start_loading)

    async def context(self, network: Network) -> Context:
        edits = tuple(map(_last_edit, network.ca_files))
        return await asyncio.shield(self._loading(network.ca_files, network.ca_dirs, edits))

    def _start_loading(self, files: tuple[str, ...], dirs: tuple[str, ...], _edits: object) -> asyncio.Future[Context]:
        return asyncio.get_running_loop().run_in_executor(None, self._load, files, dirs)

    def _load(self, files: tuple[str, ...], dirs: tuple[str, ...]) -> Context:
        context = self._blank()
        for file, folder in _locations(files, dirs):
            try:
                context.load_verify_locations(file, folder)
            except (OSError, SSL.Error) as error:
                logger.warning("Cannot read CA certificates from %s: %s", file or folder, error)
        return context


def _locations(files: tuple[str, ...], dirs: tuple[str, ...]) -> list[Location]:
    """The system's roots follow SSL_CERT_FILE and SSL_CERT_DIR. Python on macOS may have none, hence certifi's."""
    system, keychain = ssl.get_default_verify_paths(), macos.added_roots(ca.folder())
    return [
        *((file, None) for file in dict.fromkeys((certifi.where(), system.cafile, *keychain, *files)) if file),
        *((None, folder) for folder in dict.fromkeys((system.capath, *dirs)) if folder),
    ]


def _last_edit(file: str) -> int | None:
    try:
        return Path(file).stat().st_mtime_ns
    except OSError:
        return None
