"""The routes under `/__bili/`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from bili_mitm import __version__
from bili_mitm.daemon.launch import Launch, Tally
from bili_mitm.location import USER, locate
from bili_mitm.proxy import inside
from bili_mitm.proxy.access.gate import ANONYMOUS
from bili_mitm.proxy.addresses import bears
from bili_mitm.proxy.launches import Launches
from bili_mitm.proxy.page import FILE_NAME, Page
from bili_mitm.proxy.turns.services import Services

BODY_BYTES = 16 * 1024 * 1024
NOTICE_SECONDS = 0.2  # that a hook waits for the last reply to be entered
TENANT: ContextVar[str] = ContextVar("tenant")  # of the request that is being answered. The relay sets it


class ToolCall(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | None = None
    meta: dict[str, Any] | None = None


class Asker(msgspec.Struct):
    """A process inside an agent, with the agent's id for its conversation."""

    pid: int
    session: str = ""


class Admin:
    def __init__(
        self,
        services: Services,
        launches: Launches,
        page: Page,
        secret: str,
        hosts: Sequence[str],
        *,
        passthrough: bool,
        total_of: Callable[[str], Awaitable[Tally]] | None = None,
    ) -> None:
        """`total_of` gives a tenant's tally, where it is spread over several workers."""
        self._total_of = total_of
        self._services = services
        self._launches = launches
        self._secret = secret
        self._page = page
        self._health = {"ok": True, "version": __version__, "upstreams": hosts, "passthrough": passthrough}
        self._started = time.monotonic()

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if not await self._admits(request):
                return _json({"error": "this route needs the secret in the proxy's record"}, status=401)
            try:
                return await handler(request)
            except _BadBody as error:
                return _json({"error": str(error)}, status=400)

        app = web.Application(middlewares=[guard])
        app.router.add_get("/health", self.health)
        app.router.add_get("/stats", self.stats)
        app.router.add_get("/launches", self.list_launches)
        app.router.add_put("/launches/{id}", self.add_launch)
        app.router.add_get("/launches/{id}", self.tally_of_launch)
        app.router.add_delete("/launches/{id}", self.tally_of_launch)
        app.router.add_post("/inside/{topic:line|problems|news}", self.show_inside)
        app.router.add_post("/tool", self.call_tool)
        app.router.add_get("/", self._page.file)
        app.router.add_get(f"/static/{{name:{FILE_NAME}}}", self._page.file)
        app.router.add_post("/page/ticket", self._page.issue)
        app.router.add_post("/page/key", self._page.redeem)
        app.router.add_post("/page/ask/{name}", self.answer_page)
        return app

    async def _admits(self, request: web.Request) -> bool:
        """A route needs the secret unless it is named here. A token stands for it in the token's own archive."""
        tenant, handler = TENANT.get(), request.match_info.handler
        admitted: list[Handler] = [self._page.file, self._page.redeem]
        if tenant != ANONYMOUS:
            admitted += [self.health, self.stats]
        if tenant not in (USER, ANONYMOUS):
            admitted += [self.call_tool, self.answer_page]
        if handler in admitted or bears(request.headers, self._secret):
            return True
        return handler == self.answer_page and await self._page.has_key(request)

    async def health(self, _: web.Request) -> web.Response:
        return _json(self._health)

    async def stats(self, request: web.Request) -> web.Response:
        service = self._services.of(TENANT.get())
        launches = self._launches.live() if TENANT.get() == USER else []
        own = {"uptime_seconds": round(time.monotonic() - self._started), "launches": len(launches)}
        is_wanted = request.query.get("spending") != "no"  # it waits for the archive
        spending = await service.spending(self._launches.caller("").config) if is_wanted else None
        total = await self._total_of(TENANT.get()) if self._total_of else service.total
        return _json(msgspec.structs.asdict(total) | own | {"spending": spending})

    async def list_launches(self, _: web.Request) -> web.Response:
        shown = ("agent", "project", "pid", "tally", "conversation")
        return _json([{name: getattr(caller, name) for name in shown} for caller in self._launches.live()])

    async def add_launch(self, request: web.Request) -> web.Response:
        self._launches.add(request.match_info["id"], await _read(request, Launch))
        return _json({"ok": True})

    async def tally_of_launch(self, request: web.Request) -> web.Response:
        """DELETE also ends the launch."""
        find = self._launches.remove if request.method == "DELETE" else self._launches.get
        caller = find(request.match_info["id"])
        if caller and caller.tally.requests:
            await self._services.of(USER).catch_up()
        return _json(caller.tally) if caller else _json({"error": "no such launch"}, status=404)

    async def show_inside(self, request: web.Request) -> web.Response:
        """A client with no launch gets the status line of the whole proxy, and so does a shell."""
        asker, topic, service = await _read(request, Asker), request.match_info["topic"], self._services.of(USER)
        pids = await asyncio.to_thread(inside.ancestors, asker.pid)
        caller = inside.asking(self._launches.all(), asker.session, pids)
        if caller and topic == "line":
            return web.Response(text=inside.status_line(caller.tally) if caller.config.status_line else "")
        if caller:
            await service.catch_up(NOTICE_SECONDS)
            return web.Response(text=inside.notices(caller, with_folds=topic == "news"))
        if topic == "line" and service.total.requests and asker.session in ("", service.total.session):
            return web.Response(text=inside.status_line(service.total))
        return _json({"error": "no such launch"}, status=404)

    async def call_tool(self, request: web.Request) -> web.Response:
        call, service = await _read(request, ToolCall), self._services.of(TENANT.get())
        return _json(await service.call_tool(call.name, call.arguments or {}, call.meta or {}))

    async def answer_page(self, request: web.Request) -> web.Response:
        tenant = TENANT.get()
        location = locate(USER if tenant == ANONYMOUS else tenant)  # a stranger gets here only with the user's key
        return await self._page.answer(request, location, self._launches.caller("").config)


class _BadBody(Exception):
    pass


async def _read[T](request: web.Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.clone(client_max_size=BODY_BYTES).read(), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _BadBody(error) from error


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=msgspec.json.encode(value), content_type="application/json")
