import gzip
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from mitmproxy.net.encoding import encode_zstd

from bili_mitm.simulator import Bill, Failure, Reply, Simulator
from tests.simulator.helpers import accepted, refusal, words

PATH = "/v1/responses"
BODY = {"model": "gpt-5.5", "input": words(100)}


@pytest.fixture
def proxied(simulator):
    trust = ssl.create_default_context(cafile=simulator.ca_file)
    with httpx.Client(proxy=simulator.proxy_url, verify=trust, trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.parametrize("origin", ["https://api.openai.com", "https://gateway.test", "http://gateway.test"])
def test_the_proxy_serves_the_apis_under_their_own_names(simulator, proxied, origin):
    accepted(proxied.post(origin + PATH, json=BODY, headers={"X-Mark": "1"}))
    assert simulator.prompts[0].url == origin + PATH
    assert simulator.prompts[0].headers["x-mark"] == "1"


def test_the_proxy_refuses_other_hosts(simulator, proxied):
    with pytest.raises(httpx.ProxyError, match="403"):
        proxied.get("https://elsewhere.invalid/")
    assert proxied.get("https://api.anthropic.com/api/flags").status_code == 404
    assert simulator.connects == ["elsewhere.invalid", "api.anthropic.com"]


@pytest.mark.parametrize(("encoding", "encode"), [("gzip", gzip.compress), ("zstd", encode_zstd)])
def test_a_compressed_body_is_decoded(simulator, client, encoding, encode):
    raw = json.dumps(BODY).encode()
    accepted(client.post(PATH, content=encode(raw), headers={"content-encoding": encoding}))
    assert simulator.prompts[0].raw == raw


@pytest.mark.parametrize("raw", [b"{", b"[]", b'{"model": "m", "input": [1]}'])
def test_a_malformed_body_is_rejected(client, raw):
    assert "malformed" in refusal(client.post(PATH, content=raw))


def test_a_websocket_is_turned_down_without_a_rejection(simulator, client):
    assert client.get(PATH, headers={"connection": "upgrade", "upgrade": "websocket"}).status_code == 426
    assert simulator.rejections == []


def test_the_window_can_be_changed(simulator, client):
    simulator.window = 99
    assert "context window" in refusal(client.post(PATH, json=BODY))


def test_a_scripted_failure_is_neither_a_rejection_nor_billed(simulator, client):
    simulator.model = lambda _: Failure(429, "slow down", headers={"retry-after": "7"})
    response = client.post(PATH, json=BODY)
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert response.json()["error"]["message"] == "slow down"
    simulator.model = lambda _: Failure(502, body=b"<html>")
    assert client.post(PATH, json=BODY).content == b"<html>"
    assert (simulator.rejections, simulator.bill) == ([], Bill())


@pytest.mark.parametrize("stream", [True, False])
def test_a_cut_reply_starts_and_does_not_end(simulator, client, stream):
    simulator.model = lambda _: Reply("Looking.", cut=True)
    received = []
    with client.stream("POST", PATH, json=BODY | {"stream": stream}) as response:
        with pytest.raises(httpx.RemoteProtocolError):
            received.extend(response.iter_bytes())
        assert received and b"total_tokens" not in b"".join(received)


def test_overstated_usage_leaves_the_bill_true(simulator, client):
    simulator.model = lambda _: Reply(words(10), thinking="", input_tokens=900_000)
    assert accepted(client.post(PATH, json=BODY))["usage"]["input_tokens"] == 900_000
    assert simulator.bill == Bill(cost=100 + 10 * 6, input_tokens=100, requests=1, peak=100)


def test_a_slow_reply_holds_up_no_other(simulator, client):
    all_arrived = threading.Barrier(3, timeout=30)
    simulator.model = lambda _: Reply(str(all_arrived.wait()), delay=0.01)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: client.post(PATH, json=BODY).status_code, range(3))) == [200] * 3


def test_an_error_in_the_script_is_raised_when_the_simulator_closes():
    with pytest.raises(ZeroDivisionError), Simulator(lambda _: 1 / 0) as simulator:
        httpx.post(simulator.url + PATH, json=BODY, trust_env=False, timeout=60)


def test_a_paused_reply_goes_on_when_it_is_told_to(simulator, client):
    go_on = threading.Event()
    simulator.model = lambda _: Reply("Looking.", pause=go_on)
    with client.stream("POST", PATH, json=BODY | {"stream": True}) as response:
        chunks = response.iter_bytes()
        assert b"response.completed" not in next(chunks)
        go_on.set()
        assert b"response.completed" in b"".join(chunks)
    assert not simulator.hung_up.is_set()


def test_a_client_that_leaves_during_a_pause_is_noticed(simulator, client):
    simulator.model = lambda _: Reply("Looking.", pause=threading.Event())
    with client.stream("POST", PATH, json=BODY | {"stream": True}):
        pass
    assert simulator.hung_up.wait(30)


@pytest.mark.parametrize(
    ("path", "body", "sign"),
    [
        (PATH, BODY | {"stream": True}, "event: response.incomplete"),
        ("/v1/messages", {"model": "claude", "messages": [{"role": "user", "content": "Hi."}]}, '"max_tokens"'),
        ("/v1beta/models/gemini:generateContent", {"contents": [{"parts": [{"text": "Hi."}]}]}, '"MAX_TOKENS"'),
    ],
)
def test_a_truncated_reply_says_so_in_its_apis_words(simulator, client, path, body, sign):
    simulator.model = lambda _: Reply("Half a", truncated=True)
    assert sign in client.post(path, json=body).text
