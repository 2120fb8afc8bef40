"""On loopback, the proxy serves only the user who runs it, and the holders of tokens."""

import os
import socket
from base64 import b64encode

import psutil
import pytest

from bili_mitm.proxy.access import peers
from tests.proxy.transport.running import read_head
from tests.proxy.transport.servers import PATIENCE
from tests.scene import command

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0 or not psutil.LINUX, reason="only root can act as another user")


def strangers_socket():
    os.seteuid(NOBODY)
    try:
        return socket.socket()
    finally:
        os.seteuid(0)


def status_for_stranger(proxy, line, password=""):
    credentials = b64encode(f"bili:{password}".encode()).decode()
    with strangers_socket() as connection:
        connection.settimeout(PATIENCE)
        connection.connect(("127.0.0.1", proxy.port))
        fields = f"Host: 127.0.0.1:{proxy.port}\r\nProxy-Authorization: Basic {credentials}\r\nContent-Length: 0"
        connection.sendall(f"{line} HTTP/1.1\r\n{fields}\r\n\r\n".encode())
        return int(read_head(connection).split()[1])


@as_root
def test_another_user_gets_no_way_out_even_with_the_id_of_a_launch(start_proxy, behind_company_proxy):
    gate = behind_company_proxy("a.test")
    proxy = start_proxy(env={"HTTP_PROXY": gate.url})
    launch = proxy.launch(http_proxy=gate.url, https_proxy=gate.url)

    for line, status in {
        "GET /__bili/stats": 401,
        f"POST /bili/~{launch}/http://a.test/v1/messages": 401,
        "GET http://a.test/": 407,
        "CONNECT a.test:443": 407,
    }.items():
        assert status_for_stranger(proxy, line) == status_for_stranger(proxy, line, launch) == status
    assert gate.seen == []
    assert proxy.client().get("http://a.test/").text == "fetched from a.test"


@as_root
def test_a_token_lets_another_user_in_but_never_as_the_user(start_proxy, behind_company_proxy, origin, tmp_path):
    token, gate = command(tmp_path, "token", "add", "ann").stdout.strip(), behind_company_proxy("a.test")
    gateway = {"allowedHosts": ["127.0.0.1"], "trustLoopback": True}
    proxy, second = start_proxy(gateway=gateway), start_proxy(gateway=gateway)
    launch = proxy.launch(http_proxy=gate.url)

    assert status_for_stranger(proxy, f"POST /bili/~{launch}/{origin.url}/v1/messages", token) == 200
    assert (len(origin.seen), gate.seen, proxy.finish(launch)["requests"]) == (1, [], 0)
    assert status_for_stranger(proxy, f"GET /bili/{second.url}/__bili/stats", token) == 401
    assert second.direct().get("/__bili/stats").status_code == 200


@pytest.fixture
def connect(tmp_path, monkeypatch):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as server:

        def ends(client):
            client.connect(server.getsockname())
            return client.getsockname(), server.getsockname()

        yield ends


@pytest.mark.parametrize("kernel_tells", [True, False])
def test_a_connection_is_the_users_only_while_a_process_of_theirs_holds_it(connect, monkeypatch, kernel_tells):
    if not kernel_tells:
        monkeypatch.setattr(peers, "_socket_user", lambda *_: None)
    monkeypatch.setattr(peers, "_users_processes", lambda: [psutil.Process()])
    known = peers.Peers()
    assert known.can_tell()

    with socket.socket() as client:
        ends = connect(client)
        assert known.is_user(*ends)
    assert not known.is_user(*ends)
