"""What an exposed port gives away, and holds on to, for requests that are odd or never come."""

import itertools
import re
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import psutil
import pytest

from tests.proxy.transport.running import Proxy, eventually, read_head
from tests.proxy.transport.servers import Origin
from tests.security.tokens import new_tokens

SMALL_LIMITS = """
from bili_mitm.proxy.serving import traffic; traffic.STRANGER_SECONDS = 3
from bili_mitm.proxy.transport import bodies; bodies.MOST_BYTES = 2**20
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    [token] = new_tokens(folder, "ann")
    proxy = Proxy(folder, prelude=SMALL_LIMITS, gateway={"allowedHosts": ["127.0.0.1"]})
    yield SimpleNamespace(proxy=proxy, token=token)
    proxy.stop()
    assert "Traceback" not in proxy.output


def head_of(connection, opening, token=""):
    fields = f"Host: a\r\nForwarded: for=x\r\nx-bili-token: {token}"
    connection.sendall(f"{opening} HTTP/1.1\r\n{fields}\r\n\r\n".encode())
    return read_head(connection)


def test_a_request_that_cannot_be_parsed_shows_no_secret(site):
    with site.proxy.socket() as connection:
        assert " 400 " in head_of(connection, "FOO /__bili/")
        assert not re.search(rb"[0-9a-f]{32}", connection.makefile("rb").read())


@pytest.mark.skipif(not psutil.LINUX, reason="other systems may hide a process's sockets")
def test_nobody_can_name_a_tenant_at_the_relays_port(site):
    sockets = psutil.Process(site.proxy.process.pid).net_connections()
    [port] = {each.laddr.port for each in sockets if each.status == "LISTEN"} - {site.proxy.port}
    headers = {"x-bili-tenant": "ann", "x-bili-pass": "ann"}
    with site.proxy.direct(base_url=f"http://127.0.0.1:{port}", headers=headers) as client:
        assert client.post("/__bili/page/ask/conversations", json={}).status_code == 404


def test_a_refused_head_leaves_its_connection_fit_for_the_next_request(site):
    with site.proxy.socket() as connection:
        assert head_of(connection, "HEAD /", site.token).startswith("HTTP/1.1 404")
        assert head_of(connection, "GET /__bili/health", site.token).startswith("HTTP/1.1 200")


def test_only_a_strangers_idle_connection_is_closed(site):
    with ExitStack() as stack:

        def connect():
            """Only when it is needed, since its time runs from then on."""
            return stack.enter_context(site.proxy.socket())

        assert head_of(holder := connect(), "HEAD /__bili/health", site.token).startswith("HTTP/1.1 200")
        assert head_of(prober := connect(), "HEAD /__bili/ready").startswith("HTTP/1.1")
        silent, trickling = connect(), connect()

        with suppress(ConnectionError):
            eventually(lambda: trickling.sendall(b"G"))

        assert silent.recv(1) == prober.recv(1) == b""
        assert head_of(holder, "HEAD /__bili/health", site.token).startswith("HTTP/1.1 200")


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/models"])
def test_what_a_load_balancer_says_of_a_holder_does_not_reach_the_provider(site, path):
    added = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Port": "443", "Forwarded": "for=x", "X-Real-IP": "192.0.2.1"}
    with closing(Origin()) as origin, site.proxy.direct(headers=added) as client:
        assert client.post(f"/bili/~{site.token}/{origin.url}{path}", json={}).status_code == 200
        assert not {name.lower() for name in origin.seen[-1].headers} & {name.lower() for name in added}


def test_a_body_that_states_no_length_is_kept_only_up_to_the_limit(site):
    process, sizes = psutil.Process(site.proxy.process.pid), []

    def body():
        for piece in itertools.repeat(b" " * 2**20, 100):
            sizes.append(process.memory_info().rss)
            yield piece

    with closing(Origin()) as origin, site.proxy.direct() as client:
        assert client.post(f"/bili/~{site.token}/{origin.url}/v1/messages", content=body()).status_code == 413
    assert origin.seen == [] and sizes[-1] - sizes[0] < 50 * 2**20
