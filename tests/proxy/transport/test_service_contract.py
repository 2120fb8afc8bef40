"""What the transport owes the service, shown with a stand-in for it."""

import httpx
import pytest

from tests.proxy.transport.running import Proxy

STAND_IN = """
from aiohttp import web
from bili_mitm import paths
from bili_mitm.proxy.transport import forwarding
from bili_mitm.proxy.turns import services

class Service:
    def __init__(self, location, total, *_):
        self.total = total

    def accept(self, request):
        return lambda client: self.answer(request, client)

    async def answer(self, request, client):
        if request.body == b"describe":
            caller = request.caller.agent, request.caller.project, request.caller.config.port
            return web.json_response([request.url, request.headers, *caller])
        if request.body == b"rewrite":
            async with await request.send(b"a longer view", {"content-encoding": None, "x-beta": "b"}) as upstream:
                return await forwarding.pipe(upstream, client)
        if request.body == b"fail late":
            await client.begin(web.StreamResponse())
        raise RuntimeError(request.url)

    async def call_tool(self, name, arguments, meta):
        return {"called": [name, arguments, meta]}

    async def close(self):
        (paths.data_dir() / "closed").touch()

services.Service = Service
"""


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    proxy = Proxy(tmp_path_factory.mktemp("proxy"), prelude=STAND_IN)
    yield proxy
    assert proxy.stop() == 0
    assert (proxy.data / "closed").exists()


def ask(proxy, origin, body, launch="none", **headers):
    with proxy.direct() as client:
        return client.post(f"/bili/~{launch}/{origin.url}/v1/messages?key=hush-hush", content=body, headers=headers)


def test_a_request_comes_with_the_providers_url_and_its_launch(proxy, origin):
    launch = {"agent": "codex", "project": "/p", "pid": proxy.process.pid, "network": {}, "config": {"port": 7}}
    proxy.admin.put("/launches/one", json=launch)
    url, headers, *caller = ask(proxy, origin, b"describe", "one", **{"X-Bili-Replay-Time": "5"}).json()
    assert url == f"{origin.url}/v1/messages?key=hush-hush"
    assert headers["x-bili-replay-time"] == "5"
    assert caller == ["codex", "/p", 7]


def test_send_takes_another_body_and_changed_headers(proxy, origin):
    ask(proxy, origin, b"rewrite", **{"X-Beta": "a", "Content-Encoding": "zstd", "X-Last": "z"})
    (seen,) = origin.seen
    assert seen.body == b"a longer view"
    assert seen.fields[-3:] == [("X-Beta", "b"), ("X-Last", "z"), ("Content-Length", "13")]


def test_a_bug_is_a_502_and_is_logged_without_the_key(proxy, origin):
    reply = ask(proxy, origin, b"fail")
    assert (reply.status_code, "RuntimeError" in reply.text) == (502, True)
    assert f"RuntimeError: {origin.url}/v1/messages?<hidden>" in (proxy.data / "bili.log").read_text()
    assert "hush-hush" not in proxy.output + reply.text


def test_a_bug_after_the_headers_cuts_the_stream(proxy, origin):
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
        ask(proxy, origin, b"fail late")


def test_a_tool_call_reaches_the_service(proxy):
    call = {"name": "compress", "arguments": {"summary": "x" * 2**21}, "meta": {"id": 1}}
    assert proxy.admin.post("/tool", json=call).json() == {"called": list(call.values())}
    assert proxy.admin.post("/tool", json={"name": "acp_status"}).json() == {"called": ["acp_status", {}, {}]}
