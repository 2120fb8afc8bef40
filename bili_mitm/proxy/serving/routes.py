"""The routes of a gateway: for its load balancer, its scraper, its operator and the set-up of its clients."""

import asyncio
from http import HTTPStatus
from typing import Protocol

import msgspec
from mitmproxy import http

from bili_mitm.location import USER
from bili_mitm.proxy.access.gate import Gate
from bili_mitm.proxy.addresses import bears
from bili_mitm.proxy.serving.certificate import Certificate
from bili_mitm.proxy.serving.figures import HOLDERS, Figures, Sums
from bili_mitm.proxy.serving.setup import METRICS_VARIABLE, Setup
from bili_mitm.proxy.transport.routing import Refusal

READY, METRICS, CA, LAUNCHES = "/__bili/ready", "/__bili/metrics", "/__bili/ca.pem", "/__bili/launches/"
HOLDERS_TOTAL = "/__bili/holders"  # for `bili status`
NOT_FOR_YOU = f"metrics are for the operator. A scraper sends the proxy's {METRICS_VARIABLE} as a bearer token"


class Condition(Protocol):
    @property
    def is_starting(self) -> bool: ...
    @property
    def is_draining(self) -> bool: ...
    @property
    def has_database(self) -> bool: ...


class Routes:
    """An addon, ahead of the one that routes all other requests."""

    def __init__(
        self,
        setup: Setup,
        gate: Gate,
        certificate: Certificate | None,
        condition: Condition,
        sums: Sums,
        *,
        background: bool,
    ) -> None:
        self.probes = 0  # that were answered as ready
        self._setup, self._gate, self._certificate = setup, gate, certificate
        self._condition, self._sums = condition, sums
        self._background = background

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if flow.error or not request.path.startswith("/__bili/"):
            return
        if self._setup.own.matches(request.host, request.port):
            try:
                flow.response = await self._answer(flow, request.path.partition("?")[0])
            except Refusal as refusal:
                flow.response, flow.metadata["refused"] = refusal.response, refusal.response.status_code
            if flow.response and request.method == "HEAD":
                flow.response.raw_content = b""

    async def _answer(self, flow: http.HTTPFlow, path: str) -> http.Response | None:
        has_secret = bears(flow.request.headers, self._setup.secret)
        if path.startswith(LAUNCHES) and flow.request.method == "PUT" and has_secret:
            if self._setup.config.gateway.workers > 1 or self._condition.is_draining:  # the launcher starts its own
                raise Refusal(HTTPStatus.CONFLICT, "a proxy that has workers, or is stopping, takes no launch")
        elif _may_have_body(flow.request):  # mitmproxy would hold all of it before it answered
            return None
        elif path == READY and not self._background:  # it trusts loopback, and may have a stopped gateway's port
            return await self._readiness()
        elif path == METRICS:
            await self._admit_scraper(flow)
            return await asyncio.to_thread(self._metrics, await self._sums.figures())
        elif path == HOLDERS_TOTAL and has_secret:
            return _response(HTTPStatus.OK, msgspec.json.encode(await self._sums.total(HOLDERS)), "application/json")
        elif path == CA:
            await self._gate.admit(flow)
            pem = await asyncio.to_thread(self._setup.authority.cert_file.read_bytes)
            return _response(HTTPStatus.OK, pem, "application/x-pem-file")
        return None

    async def _readiness(self) -> http.Response:
        """Requests go on without the database, and every proxy loses it at once, so that is told but is no failure.

        A proxy that has never reached it knows no token, and would refuse all that a load balancer sent.
        """
        condition = self._condition
        is_starting = condition.is_starting or not await self._gate.knows_tokens()
        state = "draining" if condition.is_draining else "starting" if is_starting else "ready"
        is_ready = state == "ready"
        self.probes += is_ready
        body = {"ok": is_ready, "state": state, "database": "up" if condition.has_database else "down"}
        status = HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE
        return _response(status, msgspec.json.encode(body), "application/json")

    async def _admit_scraper(self, flow: http.HTTPFlow) -> None:
        if bears(flow.request.headers, self._setup.metrics_token):
            return
        try:
            tenant = await self._gate.admit(flow)
        except Refusal:
            raise Refusal(HTTPStatus.UNAUTHORIZED, NOT_FOR_YOU, {"WWW-Authenticate": "Bearer"}) from None
        if tenant != USER:
            raise Refusal(HTTPStatus.FORBIDDEN, NOT_FOR_YOU)

    def _metrics(self, figures: Figures) -> http.Response:
        from bili_mitm.proxy.serving import metrics  # most proxies are never scraped

        expires = self._certificate.expires.timestamp() if self._certificate else None
        return _response(HTTPStatus.OK, metrics.exposition(figures, expires), metrics.CONTENT_TYPE)


def _may_have_body(request: http.Request) -> bool:
    return (
        request.is_http2 or "Transfer-Encoding" in request.headers or request.headers.get("Content-Length", "0") != "0"
    )


def _response(status: HTTPStatus, body: bytes, kind: str) -> http.Response:
    return http.Response.make(status.value, body, {"Content-Type": kind, "Cache-Control": "no-store"})
