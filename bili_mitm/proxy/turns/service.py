"""Answers model requests and tool calls, and sends the client's own request whenever bili cannot do better."""

import asyncio
import json
import logging
import traceback
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from aiohttp import ClientError, web
from mitmproxy import http
from msgspec import DecodeError

from bili_mitm import masking, paths
from bili_mitm.accounting import quota, stats
from bili_mitm.accounting.bills import Kind
from bili_mitm.accounting.prices import provider_of
from bili_mitm.archive import Archive
from bili_mitm.config import Config
from bili_mitm.conversations import recall
from bili_mitm.daemon.launch import Tally
from bili_mitm.engine import events
from bili_mitm.engine.continuity import Continuity
from bili_mitm.engine.fail_open import LastViews
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.engine.runner import UNREACHABLE
from bili_mitm.engine.turn import CANNOT_RUN
from bili_mitm.errors import BiliError, across_restart, cause, is_outage
from bili_mitm.location import Location, Schema
from bili_mitm.models import clouds, counting
from bili_mitm.proxy.access.excluded import PROJECT_HEADER
from bili_mitm.proxy.launches import add_spending, report, report_once
from bili_mitm.proxy.transport.bodies import TooLarge
from bili_mitm.proxy.transport.forwarding import ModelRequest, error_response, pipe
from bili_mitm.proxy.transport.responder import Handler, Responder
from bili_mitm.proxy.turns.driver import Driver
from bili_mitm.proxy.turns.last_resort import send_without_engine
from bili_mitm.proxy.turns.mcp_calls import McpCalls
from bili_mitm.proxy.turns.outages import Outages, Recovery
from bili_mitm.proxy.turns.passthrough import Enter, Observed, Untouched
from bili_mitm.proxy.turns.worker import EngineSupervisor, Worker
from bili_mitm.tools import mcp
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires.base import Declined, Purpose
from bili_mitm.wires.splitter import Splitter

log = logging.getLogger(__name__)
INDEX_PAUSE = 0.01  # seconds between slices of indexing, so that the worker is mostly free
CATCH_UP_SECONDS = 2
QUOTA_SECONDS = 1

# A turn with its first command and the seconds after which to index what it has stored, or none of them.
type Prepared = tuple[Driver, events.DriverCommand, float] | Untouched


def unnamed_model(url: str, name: str) -> str:
    key = f"providers.{json.dumps(provider_of(url))}.models.{json.dumps(name)}.compress.baseModel"
    return f"bili cannot tell which model {json.dumps(name)} is, and so has no price for it. Set {key} in its config"


class Service:
    """One tenant's engine, behind the event loop."""

    def __init__(self, location: Location, total: Tally, count: counting.Counter, outages: Outages) -> None:
        self.total = total
        self.background: set[asyncio.Task[None]] = set()  # the summary requests under way
        self._location, self._worker, self._splitter = location, Worker(), Splitter()
        self._news: list[str] = []  # of the archive, for whoever sends the next request
        self._supervisor = EngineSupervisor(location, count, self._worker, self._news.append)
        self._recovery = Recovery(outages, self._worker, self._supervisor, total)
        self._continuity = Continuity(LastViews(), self._recovery.backlog, self._recovery.wake)
        # A branch's number means nothing in the file that has replaced a damaged one.
        self._attached_in: dict[tuple[int, ...], Engine] = {}
        self._answering = 0  # requests
        self._indexing: asyncio.Task[None] | None = None
        self._saving_quota: asyncio.TimerHandle | None = None
        self._worker.later(self._prepare)

    @property
    def is_idle(self) -> bool:
        return not (self._answering or self.background or self._recovery.task)

    def _prepare(self) -> None:
        """Open the archive, and load what project memory needs before a request waits for it."""
        with self._recovery.despite_outage():
            if self._supervisor.engine().archive.memory.is_on_anywhere() or recall.is_on_by_default():
                masking.load_in_background()

    def accept(self, request: ModelRequest) -> Handler:
        """The engine starts at once, before the handler is first run."""
        prepared = self._worker.start_urgent(self._supervisor.run, partial(self._begin, request))
        return partial(self._answer, request, prepared)

    async def _answer(self, request: ModelRequest, prepared: Future[Prepared], client: Responder) -> web.StreamResponse:
        tallies = (self.total, request.caller.tally)
        for tally in tallies:
            tally.requests += 1
        self._answering += 1
        try:
            return await self._send(request, await asyncio.wrap_future(prepared), client)
        except Declined as declined:
            for tally in tallies:
                tally.requests -= 1  # the client sends it again in another form
            return web.json_response(declined.body, status=400)
        except TooLarge as error:
            traceback.clear_frames(error.__traceback__)  # they hold what was unpacked, in a cycle with the future
            report(tallies, [str(error)])
            return error_response(413, str(error))
        except Exception as error:
            if isinstance(error, ClientError | TimeoutError | ConnectionError) or client.has_begun:
                raise
            log.error("cannot handle a request", exc_info=not isinstance(error, DecodeError | BiliError))
            problem = f"bili could not handle a request ({cause(error)}), and "
        finally:
            self._answering -= 1
            report(tallies, [self._news.pop(0) for _ in range(len(self._news))])
        return await send_without_engine(
            request,
            client,
            self._worker,
            self._continuity.last_views,
            lambda remedy: report(tallies, [problem + remedy]),
        )

    async def _send(self, request: ModelRequest, prepared: Prepared, client: Responder) -> web.StreamResponse:
        self._recovery.tell((self.total, request.caller.tally))
        if isinstance(prepared, Untouched):
            async with await request.send(prepared.body, {}) as upstream:
                try:
                    return await pipe(upstream, client, prepared.received)
                finally:  # a client may hang up as soon as it has the last event
                    if upstream.status == 200:
                        self._worker.start(self._enter, request, prepared.enter)
        driver, command, index_delay = prepared
        if not self._indexing or self._indexing.done():
            self._indexing = asyncio.create_task(self._index(index_delay))
        return await driver.run(command, client, self.background)

    def _begin(self, request: ModelRequest, engine: Engine) -> Prepared:
        wire, read = request.read(self._splitter)
        request.caller.tally.subscription |= read.subscription
        caller = request.caller
        if read.purpose is Purpose.OTHER or not read.items:
            completed = None
            with self._recovery.despite_outage():
                completed = across_restart(engine.completed, wire, read) if read.continues else None
            return Untouched(request, wire, read, request.encoded(completed))
        is_same = isinstance(self._location, Schema) or self._attached_in.setdefault(caller.attached, engine) is engine
        attached = caller.attached if is_same else ()
        named = unquote(request.headers.get(PROJECT_HEADER, "")).encode(errors="replace").decode()
        project = named or caller.project or (wire.folder(read) if caller.agent else "")
        origin = Origin(request.url, request.headers, caller.config, caller.agent, project, attached, caller.window)
        runner, ended = self._continuity.begin(engine, wire, read, origin)
        engine.archive.database.check()  # after damage the request begins again, and this turn's problems are void
        if clouds.is_unnamed(read.model, caller.config.compress_for(request.url, read.model), request.url):
            report_once((self.total, caller.tally), unnamed_model(request.url, read.model))
        if read.purpose is Purpose.TURN and not read.parent_session_id:
            caller.conversation = runner.branch.conversation if runner.branch else caller.conversation
            caller.tally.session = self.total.session = request.headers.get("x-acp-session") or read.session_id
        driver = Driver(request, runner, self._worker, (self.total, caller.tally), ended)
        return driver, driver.encoded(runner.command), engine.archive.index.delay

    async def _index(self, delay: float) -> None:
        """A little at a time, so that requests get their turn in between. A search finishes what is left."""

        def index_some(engine: Engine) -> bool:
            # A deletion drops each shard that holds any of what it deletes, so it would undo this work again and again.
            return not engine.archive.space.holds_up_indexing() and engine.search.index_some()

        try:
            with self._recovery.despite_outage():
                await asyncio.sleep(delay)
                while await asyncio.wrap_future(self._worker.start(lambda: index_some(self._supervisor.engine()))):
                    await asyncio.sleep(INDEX_PAUSE)
        except Exception as error:
            log.error("cannot index the archive (%s)", cause(error))

    async def call_tool(self, name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> dict[str, Any]:
        def answer() -> dict[str, Any]:
            return McpCalls(self._supervisor.engine()).answer(name, arguments, meta)

        try:
            with self._recovery.despite_outage():
                return await self._worker.run(across_restart, answer)
            return mcp.result(UNREACHABLE, error=True) | {"unknown": True}  # it may be for another archive's proxy
        except ToolError as error:
            return mcp.result(str(error), error=True)
        except Exception as error:
            log.exception("cannot run a tool")
            report([self.total], [f"bili could not run a tool ({cause(error)})"])
            return mcp.result(CANNOT_RUN, error=True)

    def observe(self, observed: Observed, response: http.Response) -> None:
        self._worker.start(self._enter, observed.request, partial(observed.enter, response))

    def _enter(self, request: ModelRequest, enter: Enter) -> None:
        """Count a request whose reply has passed untouched. Runs on the worker."""
        tallies = (self.total, request.caller.tally)
        try:
            entered = enter(self._supervisor.engine().archive, self._recovery.backlog.bookkeeper).entered
        except Exception as error:
            # A side request shows among those with no usage recorded, and must not hide what its turn has to say.
            told = tallies if request.caller.config.passthrough else ()
            report(told, [f"bili could not record the usage of a request that it passed on ({cause(error)})"])
            return
        add_spending(tallies, entered, requests=int(bool(entered)))
        used = sum(bill.input_tokens for kind, _, bill in entered if kind is Kind.AGENT)
        for tally in tallies:
            tally.alone_tokens += used
            tally.view_tokens += used

    def note_quota(self, windows: list[quota.Window], launch: Tally) -> None:
        """The file is written a little later, once for all the replies until then."""
        for tally in (self.total, launch):
            tally.quota = quota.updated(tally.quota, windows)
        if not self._saving_quota:
            self._saving_quota = asyncio.get_running_loop().call_later(QUOTA_SECONDS, self._save_quota)

    def _save_quota(self) -> None:
        if self._saving_quota:
            self._saving_quota.cancel()
            self._saving_quota = None
            if isinstance(self._location, Path):
                self._worker.later(quota.save, self._location, self.total.quota)
            elif not self._location.tenant:  # on PostgreSQL a token has no folder, and only the tally has its quota
                self._worker.later(quota.save, paths.data_dir(), self.total.quota)

    async def spending(self, config: Config) -> dict[str, Any] | None:
        """None when the archive cannot be read. It has a thread of its own, so that no request waits for it."""

        def read() -> dict[str, Any]:
            with Archive(self._location, urgent=True) as archive:
                return stats.read(archive, config).public()

        self._save_quota()
        try:
            await self._worker.run(self._supervisor.engine)  # by then, every round that has ended is entered
            return await asyncio.to_thread(read)
        except Exception as error:
            if not is_outage(error):
                log.warning("cannot read what was spent (%s)", cause(error))
            return None

    async def catch_up(self, seconds: float = CATCH_UP_SECONDS) -> None:
        """Wait until the tallies hold every round that has ended, unless another conversation keeps the engine busy."""
        self._save_quota()
        await asyncio.wait([asyncio.wrap_future(self._worker.start(lambda: None))], timeout=seconds)

    async def settle(self) -> None:
        """Wait until no summary request is under way or about to start, and the backlog is written."""
        while True:
            await asyncio.wrap_future(self._worker.start(lambda: None))
            if not (tasks := {*self.background, *filter(None, [self._recovery.task])}):
                return
            await asyncio.wait(tasks)

    async def close(self) -> None:
        for task in filter(None, (self._indexing, self._recovery.task, *self.background)):
            task.cancel()
        self._save_quota()
        self._worker.later(self._recovery.try_once_more)
        await self._worker.run(self._supervisor.close)
