"""Drives a turn over HTTP: carries out its commands for the provider and the client, and tells it what came of them.

It decides nothing. The turn runs on the worker, and the driver waits for it only where the client needs its answer:
an ordinary reply is passed on at once, and the turn hears of it afterwards. Only where other processes serve the
same archive do the reply's last bytes wait for the turn's end.
"""

import asyncio
import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

from aiohttp import ClientError, ClientResponse, web

from bili_mitm.archive.mcp_calls import Call
from bili_mitm.daemon import records
from bili_mitm.daemon.launch import Tally
from bili_mitm.engine import compaction_trigger
from bili_mitm.engine.continuity import Ended
from bili_mitm.engine.events import (
    Accepted,
    Ask,
    DigestArrived,
    DriverCommand,
    Emit,
    Emitted,
    Event,
    Refused,
    ReplyEnded,
    Send,
)
from bili_mitm.engine.runner import Runner
from bili_mitm.engine.turn import failure
from bili_mitm.proxy.launches import add_spending, report
from bili_mitm.proxy.transport.forwarding import ModelRequest, gather, headers_of, pipe, response_like, whole_like
from bili_mitm.proxy.transport.responder import Responder
from bili_mitm.proxy.turns.downstream import Downstream
from bili_mitm.proxy.turns.mcp_calls import CallWatch
from bili_mitm.proxy.turns.worker import Worker
from bili_mitm.wires import rawjson
from bili_mitm.wires.base import Purpose, Reply
from bili_mitm.wires.rawjson import MALFORMED, Json
from bili_mitm.wires.refusals import Reason, classify

log = logging.getLogger(__name__)
SHARING_SECONDS = 2  # the longest that a reply is held up for the archive
NO_ANSWER = Refused(502)  # the provider could not be reached, or the client has gone

type Outcome = web.StreamResponse | DriverCommand  # the client's response, or what to do next
type Events = Callable[[], Sequence[Event]]  # made on the worker, since reading a reply's items takes time


class Driver:
    """One turn's requests to the provider, and the one reply that its client sees."""

    downstream: Downstream  # once it runs

    def __init__(
        self, request: ModelRequest, runner: Runner, worker: Worker, tallies: Sequence[Tally], ended: Ended
    ) -> None:
        self._request, self._runner, self._worker = request, runner, worker
        self._tallies, self._ended = tallies, ended
        snapshot, caller = runner.turn.snapshot, request.caller
        self._wire, self._read = snapshot.wire, snapshot.request
        self.reply = self._wire.reply(frozenset())
        self._watch = CallWatch(self._wire, self.reply, caller.pid) if self._read.mcp_call else None
        self._is_shared = runner.branches.archive.database.shared or records.is_worker()
        self._usage_to_report = compaction_trigger.usage_to_report(
            snapshot, caller.agent, request.headers, caller.config.max_history_bytes
        )
        self._overstated = False
        self._owed: Events | None = None  # what the turn is to hear if the request ends here
        self._finished = False
        self._told = self._folds = 0  # how many of the turn's problems and folds are in the tallies
        self._billed = False
        self._count()  # a problem with the archive is told before the reply has come

    def step(self, told: Events) -> DriverCommand:
        """The turn's next command. Runs on the worker."""
        try:
            return self.encoded(self._runner.handle(*told()))
        finally:
            self._count()

    def encoded(self, command: DriverCommand) -> DriverCommand:
        """The command with its body encoded as the client's was. Runs on the worker."""
        if isinstance(command, Send | Ask):
            return replace(command, body=self._request.encoded(command.body))
        return command

    async def run(self, command: Outcome, client: Responder, background: set[asyncio.Task[None]]) -> web.StreamResponse:
        """Carry out commands until the client has its response. A summary request goes on in the background."""

        def holding() -> bool:
            return self._read.stream and bool(isinstance(command, Ask) or self.reply.joining or self.reply.withheld)

        self.downstream, self._background = Downstream(client), background
        try:
            async with self.downstream.kept_alive(self._wire.framing.content_type, self._read.keepalive, holding):
                while not isinstance(command, web.StreamResponse):
                    if isinstance(command, Ask):
                        command = await self._tell(await self._ask(command))
                    elif isinstance(command, Send):
                        command = await self._send(command)
                    else:
                        assert isinstance(command, Emit) and command.error
                        command = await self._emit_error(command.error)
                await self._finish_in_time()
                return command
        finally:
            self._finish()

    async def _tell(self, told: Events) -> DriverCommand:
        self._owed = None
        command = await self._worker.run(self.step, told)
        self._owed = (lambda: [Emitted(self._overstated)]) if isinstance(command, Emit) else None
        return command

    async def _ask(self, ask: Ask) -> Events:
        reply: Reply | None = None
        try:
            async with asyncio.timeout(ask.patience), await self._request.send(ask.body, {}, ask.url) as upstream:
                answer = await gather(upstream)
            if upstream.status == 200:
                reply = await self._worker.run(self._wire.read_reply, answer)
            else:
                log.warning("The provider answered a summary request with HTTP %d", upstream.status)
        except Exception as error:
            log.warning("A summary request failed (%s)", type(error).__name__)
        return lambda: [DigestArrived.of(self._wire, reply)]

    async def _send(self, send: Send) -> Outcome:
        assert send.body is not None
        self._owed = lambda: [NO_ANSWER]
        if send.delay:
            await asyncio.sleep(send.delay)
        try:
            upstream = await self._request.send(send.body, {})
        except ClientError:
            if self.downstream.response is None:
                raise
            return await self._emit_error(
                Refused(502, b"bili could not reach the provider for the rest of this reply.")
            )
        async with upstream:
            if upstream.status >= 400:
                refused = Refused(upstream.status, await gather(upstream), headers_of(upstream))
                return await self._tell(lambda: [refused])
            streamed = self._read.stream and self._wire.framing.is_stream(upstream.content_type)
            if upstream.status != 200 or self._read.purpose is Purpose.COUNT or self._read.stream != streamed:
                if self.downstream.response is not None:
                    return await self._emit_error(Refused(502, b"The provider did not stream the rest of this reply."))
                return await pipe(upstream, self.downstream.client)
            self.reply.hidden = send.hidden
            self.reply.begin()
            self._owed = self._reply_ended
            return await (self._relay_stream(upstream) if streamed else self._relay_whole(upstream))

    def _reply_ended(self) -> Sequence[Event]:
        return [Accepted(), ReplyEnded.of(self.reply)]

    async def _after_reply(self) -> Send | None:
        """The next round, if one follows. It is settled before the client hears of the end, and asks again."""
        if not (self.reply.joining or self._read.purpose in (Purpose.COMPACTION, Purpose.TRANSCRIPT)):
            return None
        try:
            command = await self._tell(self._reply_ended)
        except Exception as error:  # the reply ends with what the model has said so far
            self._failed("finish a request", error)
            return None
        return command if isinstance(command, Send) else None

    async def _relay_whole(self, upstream: ClientResponse) -> Outcome:
        body = await gather(upstream)
        try:
            joined = self.reply.whole(json.loads(body))
        except Exception as error:
            if not isinstance(error, MALFORMED):
                self._failed("read a reply", error)
            return whole_like(upstream, body)
        await self._note_calls(body)
        if again := await self._after_reply():
            return again
        changed = self._overstate(joined) or (joined if self.reply.joining else None)
        return whole_like(upstream, rawjson.dump(changed) if changed else body)

    async def _relay_stream(self, upstream: ClientResponse) -> Outcome:
        reply, response = self.reply, await self.downstream.open(response_like(upstream))
        stream, ended, again = self._wire.stream(reply, self._failed), False, None
        try:
            async for chunk in upstream.content.iter_any():
                passed = stream.feed(chunk)
                if reply.failure and (refused := self._overflow()):
                    if isinstance(command := await self._tell(lambda: [refused]), Send):
                        await self.downstream.write(stream.before_failure)
                        return command
                    ended = True
                if not ended and reply.complete and reply.usage.input:
                    ended, again = True, await self._after_reply()
                await self._write(passed, last=ended and not again and not reply.joining)
            reply.end(announced=False)
        except ClientError:
            if not reply.complete:
                await self.downstream.write(stream.rest())
                self.downstream.client.cut()
                return response
        if again := again or (await self._after_reply() if reply.complete and not ended else None):
            return again
        await self._write(stream.closing(), last=True)
        return response

    def _overflow(self) -> Refused | None:
        """OpenAI can report an overflow as an event, after it has answered 200."""
        error, self.reply.failure = json.dumps(self.reply.failure), None
        refusal = classify(400, error)
        is_overflow = refusal and refusal.reason is Reason.TOKENS and self._owed == self._reply_ended
        return Refused(400, error.encode()) if is_overflow and not self.reply.items() else None

    async def _write(self, frames: bytes, *, last: bool) -> None:
        if self._usage_to_report:
            frames = self._wire.framing.rewritten(frames, self._overstate)
        await self._note_calls(frames)
        if last:
            await self._finish_in_time()
        await self.downstream.write(frames)

    def _overstate(self, event: Json) -> Json | None:
        """The event with a usage that makes the agent compact, if that is due. bili itself keeps the true figures."""
        usage, raised = self.reply.usage, None
        if not self.reply.truncated and 0 < usage.input < self._usage_to_report - usage.output:
            with suppress(*MALFORMED):
                raised = self.reply.overstated(event, self._usage_to_report)
        self._overstated |= bool(raised)
        return raised

    async def _emit_error(self, error: Refused) -> web.StreamResponse:
        if self.downstream.response is None:
            return web.Response(status=error.status, headers=error.headers, body=error.body)
        await self.downstream.write(self._wire.error_frame(error.status, error.body.decode(errors="replace")))
        self.downstream.client.cut()
        return self.downstream.response

    async def _note_calls(self, frames: bytes) -> None:
        if self._watch and (calls := self._watch.new_calls(frames)):
            await self._before_others(self._worker.start_urgent(self._expect_calls, calls, self._watch.pid))

    def _expect_calls(self, calls: Sequence[Call], pid: int) -> None:
        try:
            self._runner.expect_calls(calls, pid)
        except Exception as error:
            self._failed("note a call to one of its tools", error)

    async def _before_others(self, job: Future[None]) -> None:
        """Where the client's next request may reach another process, let a job end before the client goes on."""
        if self._is_shared:
            await asyncio.wait([asyncio.wrap_future(job)], timeout=SHARING_SECONDS)

    async def _finish_in_time(self) -> None:
        """To be called before the client gets its last bytes."""
        if self._is_shared and not self._finished:
            await self._before_others(self._worker.start_urgent(self._ending()))
        self._finish()

    def _finish(self) -> None:
        """No one waits for the turn's end, but it comes before any later request to this process."""
        if not self._finished:
            self._worker.later(self._ending())

    def _ending(self) -> Callable[[], None]:
        """The job that ends the turn. It takes `_owed` along, which refers to the driver and would keep it alive."""
        owed, self._owed, self._finished = self._owed, None, True
        return partial(self._end, owed, asyncio.get_running_loop())

    def _end(self, owed: Events | None, loop: asyncio.AbstractEventLoop) -> None:
        """Have the turn hear how the request ended. Runs on the worker."""
        try:
            command = self.step(owed) if owed else None
            if isinstance(command, Emit):
                command = self.step(lambda: [Emitted(self._overstated)])
            if isinstance(command, Ask):
                loop.call_soon_threadsafe(self._ask_in_background, command)
            self._ended(self.reply.complete)
            if not self._is_shared:  # or the next fold may well be another process's
                self._runner.study()
        except Exception:
            log.exception("cannot finish a request")

    def _ask_in_background(self, ask: Ask) -> None:
        async def asking() -> None:
            self._worker.later(self.step, await self._ask(ask))

        self._background.add(task := asyncio.create_task(asking()))
        task.add_done_callback(self._background.discard)

    def _count(self) -> None:
        """Add to the tallies what the turn has done since the last time."""
        turn, tokens = self._runner.turn, self._runner.tokens
        report(self._tallies, turn.problems[self._told :])
        for tally in self._tallies:
            tally.folds += turn.folds - self._folds
            tally.view_tokens += tokens["sent"]
            tally.alone_tokens += tokens["baseline"]
            if self._runner.sizes and self._read.purpose is Purpose.TURN and not self._read.parent_session_id:
                tally.history, tally.view = self._runner.sizes
        if (account := self._runner.account) and account.entered:
            add_spending(self._tallies, account.entered, requests=int(not self._billed))
            self._billed = True
            account.entered.clear()
        self._told, self._folds = len(turn.problems), turn.folds
        tokens.clear()

    def _failed(self, task: str, error: Exception) -> None:
        report(self._tallies, failure(task, error))
