"""Sends a request that the engine has failed on."""

import logging
from collections.abc import Callable

from aiohttp import web

from bili_mitm.engine import fail_open
from bili_mitm.engine.fail_open import LastViews
from bili_mitm.errors import cause
from bili_mitm.proxy.transport.forwarding import ModelRequest, gather, pipe, whole_like
from bili_mitm.proxy.transport.responder import Responder
from bili_mitm.proxy.turns.worker import Worker
from bili_mitm.wires.base import Request, Wire
from bili_mitm.wires.refusals import Reason, classify
from bili_mitm.wires.splitter import Splitter

log = logging.getLogger(__name__)


async def send_without_engine(
    request: ModelRequest, client: Responder, worker: Worker, last_views: LastViews, tell: Callable[[str], None]
) -> web.StreamResponse:
    """Tries the last view, the original, and the original without thinking that was refused. Tells which it sent."""

    def made(make: Callable[[Wire, Request], bytes | None]) -> bytes | None:
        try:
            body = make(*request.read(Splitter()))
        except Exception as error:
            log.warning("cannot change the request (%s)", cause(error))
            return None
        return request.encoded(body) if body else None

    view = await worker.run(made, last_views.body_for)
    tries = [(view, "sent the last view with the new messages")] if view else []
    tries.append((request.body, "sent it unchanged"))
    while True:
        body, remedy = tries.pop(0)
        async with await request.send(body, {}) as upstream:
            if upstream.status < 400:
                tell(remedy)
                return await pipe(upstream, client)
            error = await gather(upstream)
        refusal = classify(upstream.status, error.decode(errors="replace"))
        if body is request.body and refusal and refusal.reason is Reason.THINKING_INVALID:
            bare = await worker.run(made, fail_open.original_without_thinking)
            tries = [(bare, "sent it without the model's earlier thinking")] if bare else []
        if not (refusal and tries):
            tell(remedy)
            return whole_like(upstream, error)
