"""Every way out of a running proxy keeps a token's holder to the allowed hosts. All servers are on loopback."""

import socket
import ssl
from base64 import b64encode
from contextlib import closing, suppress
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest

from tests.proxy.transport.running import Proxy
from tests.proxy.transport.servers import Company, CompanyProxy, Origin
from tests.security.tokens import new_tokens

# Every name is this machine's. That of `turning.test` changes after the first look-up.
RESOLVER = """
import socket
real, asked = socket.getaddrinfo, set()
def made_up(host, *more, **options):
    if host == "nowhere.test":
        raise socket.gaierror(socket.EAI_NONAME, "no such name")
    if host == "failing.test":
        raise RuntimeError
    turned = host == "turning.test" and host in asked
    asked.add(host)
    if host == "twofold.test":
        return real("127.0.0.2", *more, **options) + real("127.0.0.1", *more, **options)
    if host == "dual.test":
        return real("::1", *more, **options) + real("127.0.0.1", *more, **options)
    return real("127.0.0.2" if turned else "127.0.0.1", *more, **options)
socket.getaddrinfo = made_up
"""
DIRECT = ("a", "turning", "twofold", "dual", "nowhere", "failing", "opened", "unread")
BODY = '{"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "Hello."}]}'
UPGRADE = "\r\nConnection: Upgrade\r\nUpgrade: websocket"
WAYS = {
    "model request": "POST /bili/http://{at}/v1/messages HTTP/1.1",
    "side request": "POST /bili/http://{at}/v1/messages/count_tokens HTTP/1.1",
    "base URL": "GET /bili/http://{at}/ HTTP/1.1",
    "wrapped twice": "GET /bili/{own}/bili/http://{at}/ HTTP/1.1",
    "plain proxying": "GET http://{at}/ HTTP/1.1",
    "WebSocket": "GET /bili/http://{at}/socket HTTP/1.1" + UPGRADE,
    "tunnel": "CONNECT {at} HTTP/1.1",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    company, [token] = Company(folder / "company"), new_tokens(folder, "ann")
    with (
        closing(Origin()) as allowed,
        closing(Origin()) as hidden,
        closing(Origin(company.context("opened.test"))) as secure,
        closing(CompanyProxy(allowed)) as way_out,
    ):
        names = [f"{name}.test:{secure.port}" for name in ("opened", "unread")] + [f"dual.test:{allowed.port}"]
        proxy = Proxy(
            folder,
            prelude=RESOLVER,
            env={
                "SSL_CERT_FILE": company.ca_file,
                "HTTP_PROXY": way_out.url,
                "NO_PROXY": ",".join(["127.0.0.1", *(f"{name}.test" for name in DIRECT)]),
            },
            mitm={"domains": ["opened.test"]},
            gateway={
                "allowedHosts": ["*", f"127.0.0.1:{allowed.port}", "listed.test", "own.a.test", *names],
                "trustLoopback": True,
            },
        )
        yield SimpleNamespace(
            proxy=proxy, token=token, allowed=allowed, hidden=hidden, secure=secure, way_out=way_out, company=company
        )
        proxy.stop()
    assert hidden.seen == [] and proxy.output.count("Traceback") == proxy.output.count("cannot check a request")


def send(site, connection, opening, host="bili.example", token=None):
    """The status and the body of the answer."""
    basic = b64encode(f"bili:{site.token if token is None else token}".encode()).decode()
    body = BODY if opening.startswith("POST") else ""
    length = f"Content-Length: {len(body)}\r\n" if body else ""
    fields = f"Host: {host}\r\nProxy-Authorization: Basic {basic}\r\n{length}"
    connection.sendall(f"{opening}\r\n{fields}\r\n{body}".encode())
    (response := HTTPResponse(connection)).begin()
    is_tunnel = opening.startswith("CONNECT") and response.status == 200
    with response:
        return response.status, "" if is_tunnel else response.read().decode()


def ask(site, way, at):
    with site.proxy.socket() as connection:
        return send(site, connection, WAYS[way].format(at=at, own=site.proxy.url))


@pytest.mark.parametrize("way", WAYS)
def test_each_way_reaches_an_allowed_address_and_no_other(site, way):
    for host in ("127.0.0.1", "a.test"):
        assert ask(site, way, f"{host}:{site.allowed.port}")[0] == 200
    for host in ("127.0.0.1", "a.test", "localhost", "localhost.", "127.1", "0x7f000001", "[::ffff:127.0.0.1]"):
        status, body = ask(site, way, f"{host}:{site.hidden.port}")
        assert (status, "gateway.allowedHosts" in body) == (403, True), host


def test_a_request_that_cannot_be_checked_goes_nowhere(site):
    assert {ask(site, way, f"failing.test:{site.hidden.port}")[0] for way in WAYS} == {500}


def test_a_name_with_no_address_is_a_502(site):
    status, body = ask(site, "base URL", "nowhere.test")
    assert (status, "no such name" in body) == (502, True)


def test_a_server_on_ipv4_alone_is_reached_under_a_name_like_localhost(site):
    assert ask(site, "base URL", f"dual.test:{site.allowed.port}")[0] == 200


@pytest.mark.parametrize("name", ["turning.test", "twofold.test"])
def test_the_connection_goes_to_the_address_that_was_checked(site, name):
    try:
        other = socket.create_server(("127.0.0.2", site.allowed.port))
    except OSError:
        pytest.skip("this system has one loopback address")
    with other:
        other.setblocking(False)
        assert {ask(site, way, f"{name}:{site.allowed.port}")[0] for way in WAYS} == {200}
        with pytest.raises(BlockingIOError):
            other.accept()


def test_the_proxys_own_port_is_closed_even_under_an_allowed_name(site):
    assert {ask(site, way, f"own.a.test:{site.proxy.port}")[0] for way in WAYS} == {403}


def test_a_holder_keeps_its_own_connections_and_gets_none_of_the_users(site):
    def last_peer(connection, way, **options):
        opening = WAYS[way].format(at=f"a.test:{site.allowed.port}")
        assert send(site, connection, opening, host=f"127.0.0.1:{site.proxy.port}", **options)[0] == 200
        return site.allowed.seen[-1].peer

    for way in ("base URL", "side request"):
        with site.proxy.socket() as shared:
            users, holders = last_peer(shared, way, token=""), last_peer(shared, way)
            assert users != holders
            assert (last_peer(shared, way, token=""), last_peer(shared, way)) == (users, holders)


def test_through_the_operators_proxy_only_listed_names_pass(site):
    assert ask(site, "base URL", "listed.test") == (200, "fetched from listed.test")
    assert ask(site, "side request", "listed.test")[0] == 200
    seen = len(site.way_out.seen)
    assert {ask(site, way, "unlisted.test")[0] for way in ("model request", "base URL", "plain proxying")} == {403}
    assert ask(site, "tunnel", f"127.0.0.1:{site.way_out.port}")[0] == 403
    assert len(site.way_out.seen) == seen


def tunnel(site, host, server_name):
    connection, context = site.proxy.socket(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    assert send(site, connection, f"CONNECT {host}:{site.secure.port} HTTP/1.1")[0] == 200
    return context.wrap_socket(connection, server_hostname=server_name)


def test_in_an_opened_tunnel_another_host_header_or_server_name_goes_no_further(site):
    with tunnel(site, "opened.test", "admin.test") as connection:  # the origin's certificate is not for that name
        assert send(site, connection, "GET / HTTP/1.1", host=f"127.0.0.1:{site.hidden.port}")[0] == 200
        assert send(site, connection, f"GET http://127.0.0.1:{site.hidden.port}/ HTTP/1.1")[0] == 200
    assert [seen.headers["host"] for seen in site.secure.seen[-2:]] == [f"opened.test:{site.secure.port}"] * 2
    assert not any("127.0.0.1" in seen.target for seen in site.secure.seen)


def test_an_unread_tunnel_is_closed_if_its_handshake_names_a_host_that_is_not_allowed(site):
    with tunnel(site, "unread.test", "unread.test") as connection:
        assert send(site, connection, "GET / HTTP/1.1")[0] == 200
    with pytest.raises(OSError, match=r"EOF|reset"):
        tunnel(site, "unread.test", "admin.test")


def test_a_refused_tunnel_leaves_its_token_to_no_later_request(site):
    with site.proxy.socket() as connection, suppress(ConnectionResetError):
        assert send(site, connection, f"CONNECT 127.0.0.1:{site.hidden.port} HTTP/1.1")[0] == 403
        assert connection.recv(1) == b""


@pytest.mark.slow
def test_passthrough_is_no_way_around(site, tmp_path):
    [token] = new_tokens(tmp_path, "ann")
    passing = SimpleNamespace(proxy=Proxy(tmp_path, passthrough=True), token=token)
    try:
        assert ask(passing, "model request", f"127.0.0.1:{site.hidden.port}")[0] == 403
    finally:
        passing.proxy.stop()
