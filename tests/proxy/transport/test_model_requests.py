"""A model request and its reply, on their way through the proxy."""

import gzip
import http.client
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import h2.connection
import h2.events
import httpx
import pytest

from tests.proxy.transport.running import read_head
from tests.proxy.transport.servers import PATIENCE

PATH = "/v1/messages"
both_kinds = pytest.mark.parametrize("path", [PATH, "/api/events"])


def post(connection, path=PATH, headers=(), body=b"{}", host="localhost"):
    lines = [f"POST {path} HTTP/1.1", f"Host: {host}", *headers, f"Content-Length: {len(body)}", "", ""]
    connection.sendall("\r\n".join(lines).encode() + body)
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply


def h2_post(connection, requests=1):
    """Yields the state machine and each event of the requests, which are sent together."""
    assert connection.selected_alpn_protocol() == "h2"
    state = h2.connection.H2Connection()
    state.initiate_connection()
    head = [(":method", "POST"), (":scheme", "https"), (":authority", "localhost"), (":path", PATH)]
    for stream in range(1, 2 * requests, 2):
        state.send_headers(stream, head)
        state.send_data(stream, b"{}", end_stream=True)
    connection.sendall(state.data_to_send())
    while data := connection.recv(65536):
        for event in state.receive_data(data):
            yield state, event


def one_event_then(release, ending=None):
    def answer(handler):
        handler.start()
        handler.chunk(b"first")
        release.wait(PATIENCE * 2)
        if ending:
            handler.chunk(ending)
            handler.chunk(b"")
        handler.close_connection = True

    return answer


def until_hang_up(hung_up, started=None):
    def answer(handler):
        if started:
            started.set()
        else:
            handler.start()
            handler.chunk(b"first")
        try:
            handler.rfile.read(1)
        finally:
            hung_up.set()

    return answer


def test_headers_keep_their_order_and_gain_nothing(proxy, provider):
    own = ["x-b: 2", "X-Api-Key: key", "x-a: 1", "x-a: again", "Accept-Encoding: gzip,br"]
    hops = ["Connection: keep-alive, x-hop", "x-hop: 1", "Proxy-Connection: keep-alive", "X-Bili-Run: 7", "TE: gzip"]
    with proxy.opened(provider) as connection:
        assert post(connection, headers=[*hops, *own]).read() == b"ok"
    sent = [f"{name}: {value}" for name, value in provider.seen[0].fields]
    assert sent == [f"Host: localhost:{provider.port}", *own, "Content-Length: 2"]


@both_kinds
def test_the_url_keeps_its_bytes(proxy, provider, path):
    target = f"/a%2fb//./c:d%7E{path}?key=a%3D+b&x=[1]&&y"
    with proxy.opened(provider) as connection:
        post(connection, target).read()
    assert provider.seen[0].target == target


@pytest.mark.parametrize(("offered", "sent"), [("dcb, gzip;q=0.5, *", "gzip;q=0.5"), ("compress", "identity")])
def test_only_encodings_that_bili_can_read_are_offered(proxy, provider, offered, sent):
    with proxy.client() as client:
        client.post(provider.url + PATH, json={}, headers={"Accept-Encoding": offered})
    assert provider.seen[0].headers["accept-encoding"] == sent


def test_a_large_body_sent_in_chunks_arrives_whole(proxy, provider):
    parts = [os.urandom(700_001) for _ in range(5)]
    with proxy.client() as client:
        client.post(f"{provider.url}/v1/messages", content=iter(parts))
    assert provider.seen[0].body == b"".join(parts)


def test_a_providers_error_reaches_the_client_with_its_headers(proxy, provider):
    headers = [("Retry-After", "7"), ("Content-Encoding", "gzip"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    provider.answer = lambda handler: handler.reply(gzip.compress(b"slow down"), 429, headers)
    with proxy.client() as client:
        reply = client.post(provider.url + PATH, json={})
    assert (reply.status_code, reply.text, reply.headers["retry-after"]) == (429, "slow down", "7")
    assert reply.headers.get_list("set-cookie") == ["a=1", "b=2"]


def test_redirects_are_not_followed_and_cookies_are_not_kept(proxy, provider, origin):
    provider.answer = lambda handler: handler.reply(b"", 307, [("Location", origin.url), ("Set-Cookie", "a=1")])
    for _ in range(2):
        with proxy.client() as client:
            assert client.post(provider.url + PATH, json={}).status_code == 307
    assert not origin.seen
    assert "cookie" not in provider.seen[1].headers


def test_clients_share_one_connection_to_the_provider(proxy, provider):
    for _ in range(3):
        with proxy.client() as client:
            client.post(provider.url + PATH, json={})
    assert len({seen.peer for seen in provider.seen}) == 1


def test_requests_run_side_by_side(proxy, provider):
    all_arrived = threading.Barrier(12, timeout=PATIENCE)
    provider.answer = lambda handler: handler.reply(b"%d" % all_arrived.wait())
    with proxy.client() as client, ThreadPoolExecutor(12) as pool:
        replies = pool.map(lambda _: int(client.post(provider.url + PATH, json={}).text), range(12))
        assert sorted(replies) == list(range(12))


def test_the_streams_of_one_http2_connection_run_side_by_side(proxy, provider):
    all_arrived = threading.Barrier(12, timeout=PATIENCE)
    provider.answer = lambda handler: handler.reply(b"%d" % all_arrived.wait())
    with proxy.opened(provider, ["h2"]) as connection:
        events = (event for _, event in h2_post(connection, 12) if isinstance(event, h2.events.DataReceived))
        assert sorted(islice((int(event.data) for event in events if event.data), 12)) == list(range(12))


def test_a_client_that_does_not_read_holds_the_provider_back(proxy, provider):
    held_back = threading.Event()

    def answer(handler):
        handler.start()
        handler.connection.settimeout(0.5)
        try:
            for _ in range(128):
                handler.chunk(bytes(2**20))
        except TimeoutError:
            held_back.set()

    provider.answer = answer
    with proxy.client() as client, client.stream("POST", provider.url + PATH, json={}):
        assert held_back.wait(PATIENCE)


def test_an_http_1_0_client_gets_its_reply_unchunked(proxy, origin):
    with proxy.socket() as connection:
        connection.sendall(f"POST /bili/{origin.url}{PATH} HTTP/1.0\r\nContent-Length: 2\r\n\r\n{{}}".encode())
        assert "chunked" not in read_head(connection)
        assert connection.makefile("rb").read() == b"ok"


@both_kinds
def test_an_event_reaches_the_client_before_the_next_is_written(proxy, provider, path):
    provider.answer = one_event_then(release := threading.Event(), b"second")
    with proxy.client() as client, client.stream("POST", provider.url + path, json={}) as reply:
        events = reply.iter_raw()
        assert next(events) == b"first"
        release.set()
        assert list(events) == [b"second"]


@both_kinds
def test_a_cut_stream_stays_cut(proxy, provider, path):
    provider.answer = one_event_then(release := threading.Event())
    with proxy.client() as client, client.stream("POST", provider.url + path, json={}) as reply:
        events = reply.iter_raw()
        assert next(events) == b"first"
        release.set()
        with pytest.raises(httpx.RemoteProtocolError):
            next(events)


@pytest.mark.parametrize(("ending", "last"), [(b"second", h2.events.StreamEnded), (None, h2.events.StreamReset)])
def test_an_http2_client_can_tell_a_cut_stream_from_a_whole_one(proxy, provider, ending, last):
    provider.answer = one_event_then(release := threading.Event(), ending)
    with proxy.opened(provider, ["h2"]) as connection:
        for _, event in h2_post(connection):
            if isinstance(event, h2.events.DataReceived):
                release.set()
            if isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                break
    assert release.is_set()
    assert isinstance(event, last)


def test_a_client_that_offers_both_protocols_gets_http1(proxy, provider):
    with proxy.opened(provider, ["h2", "http/1.1"]) as connection:
        assert connection.selected_alpn_protocol() == "http/1.1"


def test_hanging_up_in_a_stream_cancels_the_request_and_is_no_problem(proxy, provider):
    provider.answer = until_hang_up(hung_up := threading.Event())
    launch = proxy.launch()
    with proxy.client(launch) as client, client.stream("POST", provider.url + PATH, json={}) as reply:
        next(reply.iter_raw())
    assert hung_up.wait(PATIENCE)
    assert not [problem for problem in proxy.finish(launch)["problems"] if "reach" in problem]


def test_hanging_up_before_the_reply_cancels_the_request(proxy, provider):
    provider.answer = until_hang_up(hung_up := threading.Event(), started := threading.Event())
    with proxy.opened(provider) as connection:
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}")
        assert started.wait(PATIENCE)
    assert hung_up.wait(PATIENCE)


def test_resetting_an_http2_stream_cancels_the_request(proxy, provider):
    provider.answer = until_hang_up(hung_up := threading.Event())
    with proxy.opened(provider, ["h2"]) as connection:
        state = next(state for state, event in h2_post(connection) if isinstance(event, h2.events.DataReceived))
        state.reset_stream(1)
        connection.sendall(state.data_to_send())
        assert hung_up.wait(PATIENCE)


def test_a_client_that_asks_for_it_has_its_connection_closed(proxy, provider):
    with proxy.opened(provider) as connection:
        assert post(connection, headers=["Connection: close"]).read() == b"ok"
        assert connection.recv(1) == b""


def test_an_unreachable_provider_is_a_502_that_names_it_and_not_the_key(proxy, closed_port):
    launch = proxy.launch()
    with proxy.client(launch) as client:
        reply = client.post(f"https://localhost:{closed_port}{PATH}?key=hush-hush", json={})
    assert reply.status_code == 502
    assert f"cannot reach localhost:{closed_port}" in reply.json()["error"]["message"]
    assert any("cannot reach" in problem for problem in proxy.finish(launch)["problems"])
    assert "hush-hush" not in reply.text


def test_a_websocket_to_a_model_path_is_told_to_use_http(proxy, provider):
    with proxy.opened(provider) as connection:
        connection.sendall(b"GET /v1/responses HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\r\n")
        assert read_head(connection).startswith("HTTP/1.1 426")
    assert not provider.seen


def test_passthrough_counts_a_request_and_changes_nothing(start_proxy, company, provider):
    proxy = start_proxy(passthrough=True, mitm={"domains": ["localhost"]})
    packed = gzip.compress(b"reply")
    provider.answer = lambda handler: handler.reply(packed, headers=[("Content-Encoding", "gzip")])
    launch = proxy.launch(ca_files=[company.ca_file])
    headers = ["Accept-Encoding: compress, gzip", "Connection: keep-alive"]
    with proxy.socket() as connection:
        reply = post(
            connection, f"/bili/~{launch}/{provider.url}{PATH}", headers, b'{ "a" :1}', f"localhost:{proxy.port}"
        )
        assert reply.read() == packed
    assert [name for name, _ in reply.getheaders()] == ["Content-Length", "Content-Encoding"]
    assert [f"{name}: {value}" for name, value in provider.seen[0].fields[1:-1]] == headers
    assert provider.seen[0].body == b'{ "a" :1}'
    assert proxy.finish(launch)["requests"] == proxy.admin.get("/stats").json()["requests"] == 1
