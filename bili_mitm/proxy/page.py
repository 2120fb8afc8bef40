"""Serves the web page, and lets in the browser that `bili ui` opens.

`bili ui` has the proxy's secret, and gets a ticket for the link. The page trades the ticket, once, for a key, which
opens only the page's own routes and lasts a day at most. It is no cookie, since those go to every port of a host.
"""

import asyncio
import json
import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from aiohttp import web

from bili_mitm.config import Config
from bili_mitm.errors import ArchiveUnavailable, BiliError, cause
from bili_mitm.location import Location
from bili_mitm.page import STATIC
from bili_mitm.proxy.access.page_keys import PageKeys

logger = logging.getLogger(__name__)

FILE_NAME = r"[a-z]+\.(?:js|css|svg)"
PAGE_PATH = re.compile(rf"/__bili/(?:static/{FILE_NAME}|page/key|page/ask/\w+)?")
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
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
    def __init__(self, keys: PageKeys) -> None:
        self._keys = keys
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="page")

    async def file(self, request: web.Request) -> web.Response:
        path = STATIC / request.match_info.get("name", "index.html")
        try:
            body = await asyncio.to_thread(path.read_bytes)
        except OSError:
            raise web.HTTPNotFound from None
        return web.Response(body=body, content_type=TYPES[path.suffix], charset="utf-8", headers=HEADERS)

    async def issue(self, _: web.Request) -> web.Response:
        with _answering_failures():
            return web.json_response({"ticket": await self._keys.issue_ticket()}, headers=HEADERS)

    async def redeem(self, request: web.Request) -> web.Response:
        with _answering_failures():
            key = await self._keys.redeem(_bearer(request))
        if not key:
            raise _error(web.HTTPUnauthorized, "this link has been used, or is too old. `bili ui` makes a new one.")
        return web.json_response({"key": key}, headers=HEADERS)

    async def has_key(self, request: web.Request) -> bool:
        with _answering_failures():
            return await self._keys.opens_page(_bearer(request))

    async def answer(self, request: web.Request, location: Location, config: Config) -> web.Response:
        question = (location, config, request.match_info["name"], await request.read())
        with _answering_failures():
            body = await asyncio.wrap_future(self._threads.submit(_answer, *question))
        return web.Response(body=body, content_type="application/json", headers=HEADERS)


def _answer(location: Location, config: Config, name: str, body: bytes) -> bytes:
    from bili_mitm.page import questions  # most proxies are never asked, and should not start later for it

    return questions.answer(location, config, name, body)


def _bearer(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


@contextmanager
def _answering_failures() -> Iterator[None]:
    try:
        yield
    except ArchiveUnavailable:  # its message names the database, which is not for strangers
        raise _error(web.HTTPServiceUnavailable, "bili cannot reach the archive just now. See its log.") from None
    except BiliError as error:
        raise _error(web.HTTPBadRequest, str(error)) from None
    except Exception as error:
        logger.exception("cannot answer the page")
        problem = f"bili could not use the archive ({cause(error)}). See its log."
        raise _error(web.HTTPInternalServerError, problem) from None


def _error(kind: type[web.HTTPError], message: str) -> web.HTTPError:
    return kind(text=json.dumps({"error": message}), content_type="application/json", headers=HEADERS)
