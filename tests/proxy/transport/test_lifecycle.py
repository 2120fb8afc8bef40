"""Starting, stopping, and what the proxy leaves on disk."""

import signal
import stat
import subprocess
import sys
import threading

import httpx
import pytest

from bili_mitm.config.hosts import opened_hosts
from bili_mitm.errors import BiliError
from bili_mitm.proxy.logs import redact
from tests.proxy.transport.running import eventually, read_head, scratch_environment
from tests.proxy.transport.servers import PATIENCE


def test_a_foreground_proxy_announces_itself_and_stops_cleanly_in_mid_stream(start_proxy, origin):
    def answer(handler):
        handler.start()
        handler.chunk(b"first")
        handler.rfile.read(1)

    origin.answer = answer
    proxy = start_proxy()
    with proxy.direct() as client, client.stream("POST", f"/bili/{origin.url}/v1/messages", json={}) as reply:
        proxy.process.send_signal(signal.SIGINT)
        with pytest.raises(httpx.TransportError):
            reply.read()
    assert proxy.process.wait(PATIENCE) == 0
    assert not proxy.record_file.exists()
    assert f"{proxy.url}/bili/" in proxy.output
    assert "Traceback" not in proxy.output
    assert {path.name for path in proxy.folder.iterdir()} == {"data", "output"}


def test_a_background_proxy_takes_a_free_port_and_stays_only_while_it_is_needed(start_proxy, origin):
    def stays():
        with pytest.raises(subprocess.TimeoutExpired):
            proxy.process.wait(1.6)

    release = threading.Event()
    origin.answer = lambda handler: release.wait(PATIENCE) and handler.reply()
    proxy = start_proxy(background_on=origin.port, env={"BILI_IDLE_SECONDS": "1"})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as launcher:
        proxy.launch(launcher.pid)
        assert proxy.port != origin.port
        stays()
        tunnel = proxy.tunnel(f"127.0.0.1:{origin.port}")  # each need begins before the last one ends
    with tunnel, proxy.socket() as kept_alive:
        stays()
        kept_alive.sendall(f"GET {origin.url}/ HTTP/1.1\r\nHost: origin\r\n\r\n".encode())
        eventually(lambda: origin.seen)
        tunnel.close()
        stays()
        release.set()
        assert read_head(kept_alive).startswith("HTTP/1.1 200")
        assert proxy.process.wait(PATIENCE) == 0
    assert not proxy.record_file.exists()
    assert proxy.output == ""


def test_a_request_of_no_launch_follows_the_proxys_environment_and_leaks_no_credential(
    start_proxy, behind_company_proxy, company
):
    def garble(handler):
        handler.wfile.write(f"NOT HTTP {handler.path} {handler.headers}\r\n\r\n".encode())

    gate = behind_company_proxy("api.anthropic.com")
    gate.behind.answer = garble
    proxy = start_proxy(env={"HTTPS_PROXY": gate.url, "NODE_EXTRA_CA_CERTS": company.ca_file})
    headers = {"x-api-key": "hush-header", "Authorization": "Bearer hush-bearer"}
    with proxy.client() as client:
        for path in ("/v1/messages", "/api/flags"):
            reply = client.post(f"https://api.anthropic.com{path}?key=hush-query", json={}, headers=headers)
            assert reply.status_code == 502
    with proxy.socket() as connection:
        connection.sendall(b"GET /?key=hush-line and more HTTP/1.1\r\nx-api-key: hush-raw\r\n\r\n")
        read_head(connection)
    stats = proxy.admin.get("/stats").content
    proxy.stop()
    log = proxy.data / "bili.log"
    written = stats + b"".join(path.read_bytes() for path in proxy.folder.rglob("*") if path.is_file())
    assert len(gate.behind.seen) == 2
    assert "cannot reach api.anthropic.com" in log.read_text()
    assert b"hush-" not in written and b"ss-word" not in written
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def failure_of(config, folder):
    code = f"from bili_mitm.config import Config; from bili_mitm.proxy.server import run; run({config})"
    env = scratch_environment(folder, BILI_DATA_DIR=str(folder), BILI_OFFLINE="1")
    return subprocess.run([sys.executable, "-P", "-c", code], env=env, capture_output=True, text=True).stderr


def test_a_taken_port_is_an_error_in_the_foreground(origin, tmp_path):
    message = failure_of(f"Config(port={origin.port})", tmp_path)
    assert f"BiliError: port {origin.port} is taken" in message
    assert "--port" in message


@pytest.mark.parametrize(("host", "words"), [("192.0.2.1", "`bili token add NAME`"), ("a.test", "an IP address")])
def test_a_host_beyond_loopback_is_refused_until_there_is_a_token(tmp_path, host, words):
    assert words in failure_of(f"Config(host={host!r}, port=0)", tmp_path)


@pytest.mark.parametrize("domain", ["10.0.0.1", "https://a.test", "a.test:443", "*.a.test", ""])
def test_only_a_host_name_can_be_opened(domain):
    with pytest.raises(BiliError, match="takes a host name"):
        opened_hosts([domain])


@pytest.mark.parametrize(
    "text",
    [
        "url='https://a.test/v1/x?alt=sse&key=SECRET'",
        "via http://me:SECRET@proxy.test:3128 failed",
        "via http://me:a@SECRET@proxy.test failed",
        "GET /bili/~SECRET/https://a.test",
        "<CIMultiDictProxy('Host': 'a', 'x-goog-api-key': 'SECRET')>",
        "(('Authorization', 'Token SECRET'),)",
        "Cookie: a=1; session=SECRET",
        "unexpected b'GET / HTTP/1.1\\r\\nx-odd: it\\'s SECRET'",
        "rejected Bearer SECRET",
        "rejected sk-ant-api03-SECRET",
    ],
)
def test_credentials_are_hidden_from_the_log(text):
    assert "SECRET" not in redact(text)


def test_ordinary_words_stay_in_the_log():
    text = "Folded b3: 31000 tokens: is that all? See https://a.test/v1/messages, bili's view, max_tokens: 9"
    assert redact(text) == text
