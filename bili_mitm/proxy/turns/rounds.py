"""Carries one turn to the provider and back: retries, hidden rounds, and the one reply that the client sees."""

import json
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

from aiohttp import ClientError, ClientResponse, web

from bili_mitm.daemon.launch import Tally
from bili_mitm.engine import compaction_trigger
from bili_mitm.engine.digest_request import DigestRequest
from bili_mitm.engine.hidden import HiddenRounds
from bili_mitm.engine.pipeline import Begun
from bili_mitm.engine.summary import Summary
from bili_mitm.proxy.transport.forwarding import ModelRequest, cut, gather, pipe, response_like, whole_like
from bili_mitm.proxy.turns.downstream import Downstream
from bili_mitm.proxy.turns.overstating import Overstating
from bili_mitm.proxy.turns.passage import Passage
from bili_mitm.proxy.turns.question import ask
from bili_mitm.proxy.turns.worker import Worker
from bili_mitm.wires import rawjson, sse
from bili_mitm.wires.base import Purpose, Reply
from bili_mitm.wires.overflow import overflow
from bili_mitm.wires.rawjson import MALFORMED


class Rounds:
    downstream: Downstream  # once it runs

    def __init__(self, request: ModelRequest, begun: Begun, worker: Worker) -> None:
        self.request, self.worker = request, worker
        self.turn, self.fallback, self.summary = begun.turn, begun.fallback, begun.summary
        self.account = begun.account
        self.hidden, self.wire = HiddenRounds(self.turn), self.turn.history.wire
        self.reply = self.wire.reply(frozenset())
        self.size = 0  # estimated, of the view last sent
        self.sent_tokens = 0
        self.alone_tokens: list[int] = []  # what the agent alone would have sent, for each round in the ledger
        caller = request.caller
        due = compaction_trigger.due(
            self.turn, caller.agent, caller.window, request.headers, caller.config.max_history_bytes
        )
        self.overstating = Overstating(due, self.reply, worker) if due else None

    def prepare(self) -> bytes:
        """The next body to send. Runs on the worker."""
        self.size = self.turn.size
        return self.request.encoded(self.turn.body())

    async def run(self, body: bytes, client: web.Request) -> web.StreamResponse:
        def holding() -> bool:
            return self.turn.request.stream and bool(self.summary or self.reply.joining or self.reply.withheld)

        self.downstream = Downstream(client)
        async with self.downstream.kept_alive(self.turn.request.keepalive, holding):
            if self.summary:
                await self._summarise(self.summary)
                self.summary, body = None, await self.worker.run(self.prepare)
            while (response := await self._attempt(body)) is None:
                body = await self.worker.run(self.prepare)
            return response

    def count(self, tallies: Sequence[Tally]) -> None:
        """Runs on the worker, once the rounds are entered. Without usage, the baseline is what fits the window."""
        turn = self.turn
        history = min(int(turn.history_size * turn.scale), turn.budget.window) if self.sent_tokens else 0
        for tally in tallies:
            tally.view_tokens += self.sent_tokens
            tally.alone_tokens += sum(self.alone_tokens or [history])

    async def ask_for_digest(self, tallies: Sequence[Tally]) -> None:
        """Runs after the client has its reply, so no one waits for it."""
        if not (asked := await self._safely(partial(DigestRequest.after, self.turn, self.reply))):
            return
        reply = await ask(self.request, self.wire, self.request.url, asked.body)
        await self._safely(partial(asked.finish, reply))
        if reply and reply.usage.input:
            self.worker.later(self.account.summary, self.turn.request.model, reply.usage)
            for tally in tallies:
                tally.view_tokens += reply.usage.input

    async def _summarise(self, summary: Summary) -> None:
        asked = await self._safely(summary.request)
        reply = await ask(self.request, self.wire, *asked) if asked else None
        self.sent_tokens += reply.usage.input if reply else 0
        if reply and reply.usage.input:
            self.worker.later(self.account.summary, summary.model, reply.usage)
        await self._safely(partial(summary.finish, reply))

    async def _attempt(self, body: bytes) -> web.StreamResponse | None:
        """The client's response, or None if another request to the provider must follow."""
        try:
            upstream = await self.request.send(body, {})
        except ClientError:
            if self.downstream.response is None:
                raise
            return await self._fail(502, "bili could not reach the provider for the rest of this reply.")
        async with upstream:
            return await (self._refused(upstream) if upstream.status >= 400 else self._accepted(upstream))

    async def _refused(self, upstream: ClientResponse) -> web.StreamResponse | None:
        error = await gather(upstream)
        text = error.decode(errors="replace")
        if await self._safely(partial(self.fallback.retry, upstream.status, text)):
            return None
        return (
            whole_like(upstream, error) if self.downstream.response is None else await self._fail(upstream.status, text)
        )

    async def _accepted(self, upstream: ClientResponse) -> web.StreamResponse | None:
        request = self.turn.request
        streamed = request.stream and "json" not in upstream.content_type
        if upstream.status != 200 or request.purpose is Purpose.COUNT or request.stream != streamed:
            if self.downstream.response is None:
                return await pipe(upstream, self.downstream.client)
            return await self._fail(502, "The provider did not stream the rest of this reply.")
        only_grew, self.reply.hidden = self.fallback.succeeded(), self.turn.hidden
        self.reply.begin()
        try:
            return await (self._stream(upstream) if streamed else self._whole(upstream))
        finally:
            self.sent_tokens += self.reply.usage.input or int(self.size * self.turn.scale)
            if self.reply.usage.input:
                self.worker.later(self._enter, copy(self.reply), self.size, only_grew)

    def _enter(self, reply: Reply, size: int, only_grew: bool) -> None:
        output = reply.items() if reply.complete else []
        self.alone_tokens.append(self.account.round(reply.usage, size, reply.round, output, only_grew))

    async def _whole(self, upstream: ClientResponse) -> web.StreamResponse | None:
        body = await gather(upstream)
        try:
            joined = self.reply.whole(json.loads(body))
        except Exception as error:
            if not isinstance(error, MALFORMED):
                self.turn.failed("read a reply", error)
            return whole_like(upstream, body)
        if await self._conclude():
            return None
        if self.overstating and (raised := self.overstating.document(joined)):
            return whole_like(upstream, rawjson.dump(raised))
        return whole_like(upstream, rawjson.dump(joined) if self.reply.joining else body)

    async def _stream(self, upstream: ClientResponse) -> web.StreamResponse | None:
        response = await self.downstream.open(response_like(upstream))
        passage, again = Passage(self.reply, self.wire.names_events, self.turn.failed), None
        try:
            async for chunk in upstream.content.iter_any():
                passed = passage.feed(chunk)
                if await self._overflowed():
                    await self.downstream.write(passage.before_failure)
                    return None
                if self.reply.complete and again is None:
                    again = await self._conclude()  # before the client hears of the end, and sends its next request
                await self.downstream.write(passed if again else self._told(passed))
            self.reply.end(announced=False)
        except ClientError:
            if not self.reply.complete:
                await self.downstream.write(passage.rest())
                cut(self.downstream.client)
                return response
        if again or (again is None and self.reply.complete and await self._conclude()):
            return None
        await self.downstream.write(self._told(passage.closing()))
        return response

    def _told(self, frames: bytes) -> bytes:
        return self.overstating.stream(frames) if self.overstating else frames

    async def _overflowed(self) -> bool:
        """OpenAI can report an overflow as an event, after it has answered 200. True if the view was refitted."""
        failure, self.reply.failure = self.reply.failure, None
        if not failure or not overflow(400, error := json.dumps(failure)):
            return False
        return bool(await self._safely(lambda: not self.reply.items() and self.fallback.retry(400, error)))

    async def _conclude(self) -> bool:
        if not (self.reply.joining or self.turn.compacts):
            return False
        return bool(await self._safely(partial(self.hidden.conclude, self.reply)))

    async def _safely[T](self, step: Callable[[], T]) -> T | None:
        try:
            return await self.worker.run(step)
        except Exception as error:
            self.turn.failed("finish a request", error)
            return None

    async def _fail(self, status: int, message: str) -> web.StreamResponse:
        response = self.downstream.response
        assert response is not None
        await self.downstream.write(sse.frame_of(self.wire.error_event(status, message), named=self.wire.names_events))
        cut(self.downstream.client)
        return response
