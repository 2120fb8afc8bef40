"""Serves the web page, and lets in the browser that `bili ui` opens.

`bili ui` has the proxy's secret, and gets a ticket for the link. The page trades the ticket, once, for the key, which
opens only the page's own routes and ends with this process. It is no cookie, since those go to every port of a host.
"""

import asyncio
import logging
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiohttp import web

from bili_mitm.config import Config
from bili_mitm.errors import BiliError, cause
from bili_mitm.page import STATIC

logger = logging.getLogger(__name__)

FILE_NAME = r"[a-z]+\.(?:js|css|svg)"
FILE_PATH = re.compile(rf"/__bili/(?:static/{FILE_NAME})?")
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
TICKET_SECONDS = 300
THREADS = 3  # so that a long export leaves the page alive
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, the page's own requests would bear `Origin: null`
    "X-Content-Type-Options": "nosniff",
}


class Page:
    def __init__(self) -> None:
        self.key = secrets.token_urlsafe(32)
        self._tickets: dict[str, float] = {}  # each with the time at which it lapses
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="page")

    async def file(self, request: web.Request) -> web.Response:
        path = STATIC / request.match_info.get("name", "index.html")
        try:
            body = await asyncio.to_thread(path.read_bytes)
        except OSError:
            raise web.HTTPNotFound from None
        return web.Response(body=body, content_type=TYPES[path.suffix], charset="utf-8", headers=HEADERS)

    async def issue(self, _: web.Request) -> web.Response:
        ticket = secrets.token_urlsafe(24)
        self._tickets[ticket] = time.time() + TICKET_SECONDS
        return web.json_response({"ticket": ticket}, headers=HEADERS)

    async def redeem(self, request: web.Request) -> web.Response:
        if self._tickets.pop(request.headers.get("Authorization", "").removeprefix("Bearer "), 0) < time.time():
            return _error(401, "this link has been used, or is too old. `bili ui` makes a new one.")
        return web.json_response({"key": self.key}, headers=HEADERS)

    async def answer(self, request: web.Request, folder: Path, config: Config) -> web.Response:
        question = (folder, config, request.match_info["name"], await request.read())
        try:
            body = await asyncio.wrap_future(self._threads.submit(_answer, *question))
        except BiliError as error:
            return _error(400, str(error))
        except Exception as error:
            logger.exception("cannot answer the page")
            return _error(500, f"bili could not use the archive ({cause(error)}). See its log.")
        return web.Response(body=body, content_type="application/json", headers=HEADERS)


def _answer(folder: Path, config: Config, name: str, body: bytes) -> bytes:
    from bili_mitm.page import questions  # most proxies are never asked, and should not start later for it

    return questions.answer(folder, config, name, body)


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=HEADERS)
