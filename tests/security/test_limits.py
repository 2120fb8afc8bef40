"""The limits on how many requests a token has under way, and how many it sends."""

import asyncio
import queue
import random
import threading
from base64 import b64encode
from contextlib import closing
from types import SimpleNamespace

import pytest

from bili_mitm.config import Gateway, TokenSection
from bili_mitm.proxy.access.limits import Exceeded, Limits
from tests.proxy.transport.running import Proxy, eventually, read_head
from tests.proxy.transport.servers import PATIENCE, Origin
from tests.security.tokens import new_tokens

BODY = '{"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "Hello."}]}'
HELD = {
    "model request": f"POST /bili/{{url}}/v1/messages HTTP/1.1\r\n{{fields}}Content-Length: {len(BODY)}\r\n\r\n",
    "other request": "GET /bili/{url}/held HTTP/1.1\r\n{fields}\r\n",
    "WebSocket": "GET /bili/{url}/held HTTP/1.1\r\n{fields}Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
}


def test_no_sequence_of_requests_exceeds_a_limit_and_waiting_as_told_is_enough():
    async def run():
        chance, clock, admitted, under_way = random.Random(1), SimpleNamespace(now=0.0), [], 0
        limits = Limits(Gateway(max_concurrent=4, requests_per_minute=30), lambda: clock.now)
        for _ in range(3000):
            clock.now += chance.expovariate(2)
            if under_way and chance.random() < 0.4:
                limits.leave("ann")
                under_way -= 1
            exceeded = await limits.enter("ann")
            if exceeded and exceeded.key == "gateway.requestsPerMinute" and under_way < 4:
                clock.now += exceeded.retry_after + 1e-6
                exceeded = await limits.enter("ann")
            assert bool(exceeded) == (under_way == 4)
            if not exceeded:
                under_way += 1
                admitted.append(clock.now)
        assert all(later - sooner >= 60 - 1e-3 for sooner, later in zip(admitted, admitted[60:], strict=False))

    asyncio.run(run())


def test_one_tokens_limits_replace_the_gateways_and_zero_is_none():
    async def run():
        limits = Limits(Gateway(max_concurrent=1, tokens={"fleet": TokenSection(0, 3)}), lambda: 0)
        assert [await limits.enter("ann") for _ in range(2)] == [None, Exceeded("gateway.maxConcurrent", 1, 5)]
        refused = Exceeded("gateway.tokens.fleet.requestsPerMinute", 3, 20)
        assert [await limits.enter("fleet") for _ in range(4)] == [None, None, None, refused]

    asyncio.run(run())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, arrivals = tmp_path_factory.mktemp("limits"), queue.Queue()
    ann, bob, slow = new_tokens(folder, "ann", "bob", "slow")

    def answer(handler):
        if handler.path == "/":
            return handler.reply()
        if handler.headers["Upgrade"]:
            handler.start(101, [("Connection", "Upgrade"), ("Upgrade", "websocket")])
        arrivals.put(held := SimpleNamespace(go=threading.Event(), breaks=False))
        held.go.wait(PATIENCE)
        handler.close_connection = True
        return None if held.breaks else handler.reply(b"{}", 400)

    with closing(Origin()) as origin:
        origin.answer = answer
        gateway = {"allowedHosts": ["127.0.0.1"], "maxConcurrent": 1, "tokens": {"slow": {"requestsPerMinute": 2}}}
        proxy = Proxy(folder, gateway=gateway)
        yield SimpleNamespace(proxy=proxy, origin=origin, arrivals=arrivals, ann=ann, bob=bob, slow=slow)
        proxy.stop()
    assert "Traceback" not in proxy.output


def get(site, token):
    with site.proxy.direct() as client:
        return client.get(f"/bili/~{token}/{site.origin.url}/")


def fields(token):
    return f"Host: bili.example\r\nProxy-Authorization: Basic {b64encode(f'bili:{token}'.encode()).decode()}\r\n"


@pytest.mark.parametrize("ending", ["answer", "broken", "hang-up"])
@pytest.mark.parametrize("kind", HELD)
def test_a_slot_is_held_while_a_request_lasts_and_comes_back_however_it_ends(site, kind, ending):
    with site.proxy.socket() as connection:
        head = HELD[kind].format(url=site.origin.url, fields=fields(site.ann))
        connection.sendall((head + BODY * head.startswith("POST")).encode())
        held = site.arrivals.get(timeout=PATIENCE)

        refused = get(site, site.ann)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
        assert "gateway.maxConcurrent is 1" in refused.json()["error"]["message"]
        assert get(site, site.bob).status_code == 200

        held.breaks = ending == "broken"
        if ending != "hang-up":
            held.go.set()
            read_head(connection)
        if ending == "hang-up" or kind == "WebSocket":
            connection.close()
        if kind == "WebSocket":  # it lasts until both sides have closed it
            held.go.set()
        eventually(lambda: get(site, site.ann).status_code == 200)
        held.go.set()


def test_a_tunnel_holds_a_slot_and_a_refusal_does_not_wait_for_the_body(site):
    with site.proxy.socket() as tunnel, site.proxy.socket() as second:
        tunnel.sendall(f"CONNECT 127.0.0.1:{site.origin.port} HTTP/1.1\r\n{fields(site.ann)}\r\n".encode())
        assert read_head(tunnel).startswith("HTTP/1.1 200")
        line = f"POST /bili/{site.origin.url}/v1/messages HTTP/1.1"
        second.sendall(f"{line}\r\n{fields(site.ann)}Content-Length: 200000000\r\n\r\n".encode())
        assert read_head(second).startswith("HTTP/1.1 429")
    eventually(lambda: get(site, site.ann).status_code == 200)


def test_a_refused_host_or_an_unfinished_body_keeps_no_slot(site):
    with site.proxy.direct() as client:
        assert {client.get(f"/bili/~{site.ann}/http://127.1:{site.origin.port}/").status_code for _ in "12"} == {403}
    with site.proxy.socket() as connection:
        connection.sendall(HELD["model request"].format(url=site.origin.url, fields=fields(site.ann)).encode())
    eventually(lambda: get(site, site.ann).status_code == 200)


def test_the_rate_is_one_tokens_and_says_how_long_to_wait(site):
    *served, refused = (get(site, site.slow) for _ in range(3))
    assert [answer.status_code for answer in (*served, refused, get(site, site.bob))] == [200, 200, 429, 200]
    assert 0 < int(refused.headers["retry-after"]) <= 30
    assert "gateway.tokens.slow.requestsPerMinute is 2" in refused.text
