"""The mitmproxy addon: it works out whose request this is and where it goes."""

import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from http import HTTPStatus

from aiohttp import ClientResponse
from mitmproxy import http
from mitmproxy.connection import Address, Client
from mitmproxy.tls import TlsData

from bili_mitm.accounting import quota
from bili_mitm.daemon.launch import Network
from bili_mitm.location import USER
from bili_mitm.proxy import addresses, bypasses
from bili_mitm.proxy.access.callers import Callers
from bili_mitm.proxy.access.excluded import ExcludedProjects
from bili_mitm.proxy.access.gate import ANONYMOUS, FORWARDED, Gate
from bili_mitm.proxy.access.host_guard import HostGuard, pin
from bili_mitm.proxy.access.limits import Slots
from bili_mitm.proxy.addresses import OwnAddress, Target
from bili_mitm.proxy.aws.keys import CannotSign
from bili_mitm.proxy.aws.signing import Signed, Signers
from bili_mitm.proxy.launches import Launches, report_once
from bili_mitm.proxy.relay import Relay
from bili_mitm.proxy.transport import bodies, routing
from bili_mitm.proxy.transport.egress import proxy_for
from bili_mitm.proxy.transport.forwarding import ModelRequest
from bili_mitm.proxy.transport.routing import Refusal
from bili_mitm.proxy.transport.upstream import Sign, Upstream, is_for_bili
from bili_mitm.proxy.turns.passthrough import Observed
from bili_mitm.proxy.turns.service import Service
from bili_mitm.proxy.turns.services import Services

logger = logging.getLogger(__name__)

EVERY_HOST = "*"  # as one of the hosts
USAGE = "put the provider's whole URL after /bili/, as in /bili/https://api.anthropic.com/v1/messages"


class Bili:
    def __init__(
        self,
        own: OwnAddress,
        hosts: Collection[str],
        launches: Launches,
        relay: Relay,
        upstream: Upstream,
        gate: Gate,
        guard: HostGuard,
        slots: Slots,
        services: Services,
    ) -> None:
        self._own = own
        self._hosts = frozenset(hosts)
        self._callers = Callers(launches)
        self._relay = relay
        self._upstream = upstream
        self._gate = gate
        self.guard, self.slots = guard, slots
        self.addons = [guard, slots]  # mitmproxy calls their hooks too
        self.services = services
        self._excluded = ExcludedProjects()
        self._signers = Signers()

    def is_read(self, address: Address) -> bool:
        return address[0].lower() in self._hosts or self._own.matches(*address)

    def network_of(self, client: Client) -> Network:
        return self._callers.of(client).network

    async def http_connect(self, flow: http.HTTPFlow) -> None:
        if refusal := await _refusal_from(self._open_tunnel, flow):
            flow.response = refusal

    async def _open_tunnel(self, flow: http.HTTPFlow) -> None:
        target = routing.target_of(flow.request)
        await self._admit(flow)
        if is_read := self.is_read((target.host, target.port)):
            self.slots.give_back(flow)  # each request inside it is checked and counted instead
        else:
            await self._check_host(flow, target)
            flow.metadata["is_tunnel"] = True
            bypasses.tunnelled(self._callers.of(flow.client_conn).tally, target)
            flow.server_conn.via = routing.via(proxy_for(self.network_of(flow.client_conn), target))
        # Left unanswered, mitmproxy connects straight to the host first, and can report a failure as a 502.
        if is_read or flow.server_conn.via:
            flow.response = http.Response.make(200)
            flow.response.headers.clear()

    def http_connect_error(self, flow: http.HTTPFlow) -> None:
        """The connection stays known by the tunnel's token, so it must carry no other request."""
        assert flow.response
        flow.response.headers["Connection"] = "close"

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        if proxy := proxy_for(self.network_of(flow.client_conn), routing.target_of(flow.request)):
            flow.request.headers.update(proxy.headers)

    def tls_failed_client(self, data: TlsData) -> None:
        if data.conn.sni and "does not trust" in (data.conn.error or ""):
            bypasses.distrusted(self._callers.of(data.context.client).tally, data.conn.sni)

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.error or flow.response:  # malformed, so that mitmproxy answers it, or already answered
            return
        if refusal := await _refusal_from(self._route, flow):
            self._relay.refuse(flow, refusal)

    async def request(self, flow: http.HTTPFlow) -> None:
        if "model_request" in flow.metadata and (refusal := await _refusal_from(self._take, flow)):
            flow.response = refusal

    async def _take(self, flow: http.HTTPFlow) -> None:
        request, target = flow.metadata.pop("model_request")
        request = replace(request, body=flow.request.raw_content or b"")
        if len(request.body) > bodies.MOST_BYTES:
            flow.response = _too_large().response
        elif await self._excluded.cover(request, flow.client_conn):
            bypasses.excluded(request.caller.tally)
            self._forward_to_provider(flow, target)
        elif signed := flow.metadata.get("signed"):
            await self._take_signed(flow, request, target, signed)
        else:
            self._relay.take(flow, request, self._service(flow))

    async def _take_signed(self, flow: http.HTTPFlow, request: ModelRequest, target: Target, signed: Signed) -> None:
        keys = request.caller.aws_keys if flow.metadata["tenant"] == USER else None
        try:
            signer = await self._signers.for_request(signed, keys, flow.client_conn, target, request.body)
        except CannotSign as why:
            problem = f"requests that are signed for AWS passed unfolded: {why}"
            report_once((self._service(flow).total, request.caller.tally), problem)
            self._observe(flow, request, target).sent(request.body)
        else:
            request = replace(request, send=self._model_request(flow, target, signer.sign).send)
            self._relay.take(flow, request, self._service(flow))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        flow.response.stream = observed.received if (observed := flow.metadata.get("observed")) else True
        if "tenant" in flow.metadata and (windows := quota.reported(flow.response.headers)):
            self._service(flow).note_quota(windows, self._callers.of(flow.client_conn).tally)

    async def response(self, flow: http.HTTPFlow) -> None:
        if (observed := flow.metadata.pop("observed", None)) and flow.response and flow.response.status_code == 200:
            request = replace(observed.request, body=observed.sent.data)
            if not await self._excluded.cover(request, flow.client_conn):
                self._service(flow).observe(observed, flow.response)

    async def error(self, flow: http.HTTPFlow) -> None:
        self._relay.forget(flow)
        await self.response(flow)  # a client may hang up as soon as it has the last event

    async def _admit(self, flow: http.HTTPFlow) -> None:
        tenant = flow.metadata["tenant"] = await self._gate.admit(flow)
        self._callers.read_credentials(flow, is_user=tenant == USER)
        if tenant not in (USER, ANONYMOUS):
            _drop_headers(flow, _is_from_balancer)
            await self.slots.take(flow, tenant)

    async def _check_host(self, flow: http.HTTPFlow, target: Target) -> None:
        if flow.metadata["tenant"] != USER:
            proxy = proxy_for(self.network_of(flow.client_conn), target)
            await self.guard.admit(flow, target, is_proxied=bool(proxy))

    async def _route(self, flow: http.HTTPFlow) -> None:
        flow.metadata["signed"] = Signed.of(flow.request)
        target = routing.target_of(flow.request)
        await self._admit(flow)
        flow.request.headers.pop("Proxy-Connection", None)
        if not self._own.matches(target.host, target.port):
            await self._check_host(flow, target)
            # A launched program's plain HTTP may be for a local model.
            is_provider = self._hosts & {target.host, EVERY_HOST} or self._callers.of(flow.client_conn).agent
            route = self._route_provider if is_provider else self._forward
            route(flow, target)
        elif target.path.startswith("/__bili/"):
            self._relay.take_admin(flow)
            flow.request.stream = flow.metadata["tenant"] != USER  # so that a stranger's body is not held in memory
        elif target.path.startswith("/bili/"):
            target = self._unwrap(flow, target)
            flow.request.host_header = target.authority
            await self._check_host(flow, target)
            self._route_provider(flow, target)
        else:
            raise Refusal(HTTPStatus.NOT_FOUND, USAGE)

    def _unwrap(self, flow: http.HTTPFlow, target: Target) -> Target:
        """An agent launched from an agent's shell has its base URL wrapped twice. The outermost id is its own."""
        launch_ids = []
        while self._own.matches(target.host, target.port):
            if not target.path.startswith("/bili/"):
                raise Refusal(HTTPStatus.LOOP_DETECTED, "the URL after /bili/ leads back to this proxy")
            try:
                target, launch_id = addresses.unwrap(target.path)
            except ValueError:
                raise Refusal(HTTPStatus.BAD_REQUEST, USAGE) from None
            launch_ids += [launch_id] if launch_id else []
        if launch_ids and flow.metadata["tenant"] == USER:
            self._callers.read_path(flow, launch_ids[0])
        return target

    def _route_provider(self, flow: http.HTTPFlow, target: Target) -> None:
        if not routing.is_model_request(flow.request, target):
            if flow.request.method == "POST":
                bypasses.forwarded(self._callers.of(flow.client_conn).tally, target)
            self._forward_to_provider(flow, target)
        elif (request := self._model_request(flow, target)).caller.config.passthrough:
            flow.request.stream = self._observe(flow, request, target).sent
        elif routing.is_upgrade(flow.request):
            # Over a WebSocket, Codex sends only what is new. Only a 426 makes it turn to HTTP at once.
            raise Refusal(HTTPStatus.UPGRADE_REQUIRED, "send model requests over HTTP")
        elif int(flow.request.headers.get("Content-Length", 0)) > bodies.MOST_BYTES:
            raise _too_large()
        else:
            flow.metadata["model_request"] = request, target

    def _observe(self, flow: http.HTTPFlow, request: ModelRequest, target: Target) -> Observed:
        """Pass a model request on untouched, and count what it costs."""
        self._forward_to_provider(flow, target)
        for tally in (self._service(flow).total, request.caller.tally):
            tally.requests += 1
            tally.observed += 1
        observed = flow.metadata["observed"] = Observed(request)
        return observed

    def _model_request(self, flow: http.HTTPFlow, target: Target, sign: Sign | None = None) -> ModelRequest:
        """As yet without its body."""
        caller = self._callers.of(flow.client_conn)
        fields = tuple(flow.request.headers.items(multi=True))  # type: ignore[no-untyped-call]
        headers: dict[str, str] = {}
        for name, value in fields:
            key = name.lower()
            headers[key] = f"{headers[key]}, {value}" if key in headers else value
        metadata, has_token = flow.metadata, flow.metadata["tenant"] != USER

        def send(body: bytes, changes: Mapping[str, str | None], url: str = "") -> Awaitable[ClientResponse]:
            metadata.setdefault("sent_at", time.time())
            return self._upstream.send(caller.network, target, fields, sign, body, changes, url, has_token=has_token)

        return ModelRequest(target.url, headers, b"", send, caller)

    def _service(self, flow: http.HTTPFlow) -> Service:
        return self.services.of(flow.metadata["tenant"])

    def _forward_to_provider(self, flow: http.HTTPFlow, target: Target) -> None:
        _drop_headers(flow, is_for_bili)
        self._forward(flow, target)

    def _forward(self, flow: http.HTTPFlow, target: Target) -> None:
        routing.forward(flow, target, proxy_for(self.network_of(flow.client_conn), target))
        if flow.metadata["tenant"] != USER:
            pin(flow)


def _too_large() -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(bodies.TooLarge()))


def _is_from_balancer(header: str) -> bool:
    """These would tell the provider a developer's address and the gateway's name."""
    return header.lower() in FORWARDED or header.lower().startswith("x-forwarded-")


def _drop_headers(flow: http.HTTPFlow, is_unwanted: Callable[[str], bool]) -> None:
    """One that the request's signature covers has to stay."""
    covered = signed.names if (signed := flow.metadata.get("signed")) else ()
    for name in list(filter(is_unwanted, flow.request.headers)):
        if name.lower() not in covered:
            del flow.request.headers[name]


async def _refusal_from(step: Callable[[http.HTTPFlow], Awaitable[None]], flow: http.HTTPFlow) -> http.Response | None:
    """mitmproxy sends a flow on when its hook fails, which is right only for the user's own."""
    try:
        await step(flow)
        return None
    except Refusal as refusal:
        response = refusal.response
    except Exception:
        if flow.metadata.get("tenant") == USER:
            raise
        logger.exception("cannot check a request")
        response = Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "an internal error; see `bili logs`").response
    flow.metadata["refused"] = response.status_code
    return response
