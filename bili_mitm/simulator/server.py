"""Serves the provider on loopback from a background thread."""

import asyncio
import tempfile
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Self

import trustme
from aiohttp import web

from bili_mitm.simulator.provider import Provider
from bili_mitm.simulator.tunnel import Tunnel

LOOPBACK = "127.0.0.1"


class Simulator(Provider):
    """A context manager. `model`, `window`, `clock` and `rules` may be replaced at any time."""

    url: str  # a plain HTTP origin that serves every API, under any path prefix
    proxy_url: str  # an HTTP proxy that serves the same under the providers' own names
    ca_file: Path  # what a client of that proxy must trust
    connects: list[str]  # the hosts asked of that proxy

    def __enter__(self) -> Self:
        self.connects = []
        self._closing: Future[None] = Future()
        ready: Future[None] = Future()
        self._thread = ThreadPoolExecutor(1, "simulator")
        self._serving = self._thread.submit(asyncio.run, self._serve(ready))
        for finished in wait([ready, self._serving], return_when=FIRST_COMPLETED).done:
            finished.result()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set_result(None)
        self._thread.shutdown()
        self._serving.result()
        if self._script_errors:
            raise self._script_errors[0]

    async def _serve(self, ready: Future[None]) -> None:
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        server = runner.server
        assert server is not None
        loop = asyncio.get_running_loop()
        with tempfile.TemporaryDirectory(prefix="bili-simulator-") as folder:
            authority, self.ca_file = trustme.CA(), Path(folder, "ca.pem")
            authority.cert_pem.write_to_path(self.ca_file)
            direct = await loop.create_server(server, LOOPBACK, 0)
            proxy = await loop.create_server(lambda: Tunnel(server, authority, self.connects), LOOPBACK, 0)
            self.url, self.proxy_url = (f"http://{LOOPBACK}:{s.sockets[0].getsockname()[1]}" for s in (direct, proxy))
            ready.set_result(None)
            await asyncio.wrap_future(self._closing)
            direct.close()
            proxy.close()
            await runner.cleanup()
