"""Everything that is not a model request passes as it came."""

import os
import socket
import subprocess
import sys
import zipfile
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.proxy.transport.running import eventually, read_head, scratch_environment


def test_a_provider_host_is_opened_with_no_connection_to_it(proxy, behind_company_proxy):
    gate = behind_company_proxy("api.anthropic.com")
    with proxy.client(proxy.launch(https_proxy=gate.url)) as client:
        refused = client.get("https://api.anthropic.com/v1/messages", headers={"Upgrade": "websocket"})
        assert (refused.status_code, gate.seen) == (426, [])
        assert client.get("https://api.anthropic.com/api/flags").text == "ok"


def test_another_host_is_not_opened_even_for_a_model_path(proxy, behind_company_proxy, company):
    launch = proxy.launch(https_proxy=behind_company_proxy("other.test").url)
    with proxy.client(launch, company.ca_file) as client:
        assert client.post("https://other.test/v1/messages", json={}).text == "ok"
    assert proxy.finish(launch)["requests"] == 0


def test_a_request_on_an_opened_host_keeps_its_headers_but_for_bilis(proxy, provider):
    headers = [("Host", "localhost"), ("x-b", "2"), ("Accept-Encoding", "compress"), ("Connection", "keep-alive")]
    lines = "".join(f"{name}: {value}\r\n" for name, value in [*headers, ("x-bili-run", "7")])
    with proxy.opened(provider) as connection:
        connection.sendall(f"GET /v1/messages HTTP/1.1\r\n{lines}\r\n".encode())
        assert read_head(connection) == "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
    assert provider.seen[0].fields == headers


def test_a_websocket_on_an_opened_host_passes_as_raw_bytes(proxy, provider):
    def answer(handler):
        handler.start(101, [("Upgrade", "websocket"), ("Connection", "Upgrade")])
        handler.wfile.write(handler.rfile.read(6)[::-1])

    provider.answer = answer
    with proxy.opened(provider) as connection:
        connection.sendall(
            b"GET /live HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\r\n"
        )
        assert read_head(connection).startswith("HTTP/1.1 101")
        connection.sendall(b"\x81\x80mask")
        assert connection.recv(6) == b"ksam\x80\x81"


@pytest.mark.parametrize(("path", "model_requests"), [("/upload?a=b", 0), ("/v1/messages?a=b", 1)])
def test_plain_http_is_forwarded_without_the_proxys_own_headers(proxy, origin, path, model_requests):
    launch = proxy.launch()
    with proxy.client(launch) as client:
        reply = client.post(origin.url + path, content=b"x", headers={"Proxy-Connection": "keep-alive"})
    (seen,) = origin.seen
    assert (reply.text, seen.target, seen.body) == ("ok", path, b"x")
    assert not [name for name in seen.headers if name.startswith("proxy-")]
    assert proxy.finish(launch)["requests"] == model_requests


def test_a_tunnel_carries_a_protocol_in_which_the_server_speaks_first(proxy):
    with socket.create_server(("127.0.0.1", 0)) as server, proxy.tunnel(f"127.0.0.1:{server.getsockname()[1]}") as near:
        with server.accept()[0] as far:
            far.sendall(b"220 hello\r\n")
            assert near.recv(64) == b"220 hello\r\n"
        assert near.recv(1) == b""


def test_a_tunnel_to_a_closed_port_is_a_502(proxy, closed_port):
    with proxy.client() as client, pytest.raises(httpx.ProxyError, match="502"):
        client.get(f"https://127.0.0.1:{closed_port}/")


def test_a_download_that_nobody_reads_is_held_back_and_not_buffered(proxy):
    block, process = bytes(2**20), psutil.Process(proxy.process.pid)
    eventually(lambda: not process.cpu_percent(0.3))  # a new proxy is still loading its list of models
    with socket.create_server(("127.0.0.1", 0)) as server, proxy.tunnel(f"127.0.0.1:{server.getsockname()[1]}") as near:
        before, sent = process.memory_info().rss, 0
        with server.accept()[0] as far, suppress(TimeoutError):
            far.settimeout(0.5)
            while sent < 300 * len(block):
                sent += far.send(block)
        assert sent < 100 * len(block)
        assert sum(map(len, iter(lambda: near.recv(2**20), b""))) == sent
    assert process.memory_info().rss - before < 20 * len(block)


def test_curl_reaches_an_opened_host_and_a_tunnelled_one(proxy, behind_company_proxy, company, tmp_path):
    for host, ca_file in (("api.anthropic.com", proxy.ca_file), ("files.test", company.ca_file)):
        url = proxy.url_for(proxy.launch(https_proxy=behind_company_proxy(host).url))
        command = ["curl", "-sS", "--cacert", ca_file, "-d", "{}", f"https://{host}/v1/messages"]
        assert subprocess.check_output(command, env=scratch_environment(tmp_path, https_proxy=url)) == b"ok"


def test_pip_downloads_through_the_tunnel(proxy, behind_company_proxy, company, tmp_path):
    pytest.importorskip("pip")
    wheel = tmp_path / "demo-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        archive.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        archive.writestr("demo.bin", os.urandom(2**20))
    gate = behind_company_proxy("packages.test")
    gate.behind.answer = lambda handler: handler.reply(wheel.read_bytes())
    url = proxy.url_for(proxy.launch(https_proxy=gate.url))
    env = scratch_environment(tmp_path, https_proxy=url, PIP_CERT=company.ca_file, PIP_CONFIG_FILE=os.devnull)
    command = ["download", "-q", "--no-index", "-d", tmp_path / "got", f"https://packages.test/{wheel.name}"]
    subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *command], env=env, check=True)
    assert (tmp_path / "got" / wheel.name).read_bytes() == wheel.read_bytes()


def test_a_malformed_request_is_a_400(proxy):
    with proxy.socket() as connection:
        connection.sendall(b"POST /bili/x HTTP/1.1\r\nContent-Length: many\r\n\r\n")
        assert read_head(connection).startswith("HTTP/1.1 400")
