import http.server
import os
import resource
import subprocess
import sys
import threading

import msgspec
import pytest

from bili_mitm.daemon import build, control, records

PUBLISH = """
import signal, sys
from bili_mitm.daemon import records
signal.signal(signal.SIGINT, signal.SIG_IGN)
records.publish(port=1, secret="s", ca_file="ca.pem", background=True)
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    return tmp_path / "proxies"


@pytest.fixture
def stubborn_proxy():
    with subprocess.Popen(
        [sys.executable, "-P", "-c", PUBLISH], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as proxy:
        proxy.stdout.readline()
        yield proxy


def publish(port=1):
    return records.publish(port=port, secret="s3cret", ca_file="ca.pem", background=True)


def rewrite(folder, record, **changes):
    (folder / f"{record.pid}.json").write_bytes(msgspec.json.encode(msgspec.structs.replace(record, **changes)))


def test_a_record_is_private_and_lasts_until_it_is_withdrawn(folder):
    record = publish()

    assert records.running() == [record] == [records.current()]
    assert [file.stat().st_mode & 0o777 for file in folder.iterdir()] == [0o600]
    records.withdraw()
    assert records.running() == []


def test_the_record_of_a_killed_proxy_is_removed(folder, stubborn_proxy):
    stubborn_proxy.kill()
    stubborn_proxy.wait()

    assert records.running() == []
    assert list(folder.iterdir()) == []


def test_a_proxy_is_found_though_the_disk_has_no_room_for_its_record(folder):
    ca_file, limits = folder.parent / "certs/ca-0123456789abcdef/cert.pem", resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        record = records.publish(port=65535, secret="s" * 43, ca_file=ca_file, background=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert records.running() == [record]
    records.withdraw()
    assert list(folder.iterdir()) == []


def test_a_process_that_was_given_a_dead_proxys_pid_is_no_proxy(folder):
    record = publish()
    rewrite(folder, record, started=record.started - 100)

    assert records.running() == []


def test_a_proxy_of_another_build_is_running_but_not_current(folder):
    rewrite(folder, publish(), build="older")

    assert len(records.running()) == 1
    assert records.current() is None


def test_an_unreadable_record_is_kept_only_while_its_process_lives(folder):
    publish()
    for name in (os.getpid(), "junk"):
        (folder / f"{name}.json").write_text("{")

    assert records.running() == []
    assert [file.stem for file in folder.iterdir()] == [str(os.getpid())]


def test_the_stamp_follows_the_source_files_but_not_their_bytecode(tmp_path, monkeypatch):
    for package in build.PACKAGES:
        (tmp_path / package / "__pycache__").mkdir(parents=True)
    monkeypatch.setattr(build, "__file__", str(tmp_path / "bili_mitm/daemon/build.py"))
    stamp = build.stamp.__wrapped__
    (tmp_path / "certs/a.py").write_text("old")
    before = stamp()

    (tmp_path / "certs/__pycache__/a.pyc").touch()
    assert stamp() == before
    (tmp_path / "certs/a.py").write_text("newer")
    assert stamp() != before


def test_a_call_carries_the_secret_and_ignores_proxy_variables(monkeypatch):
    class Echo(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(int(self.path[1:]))
            self.end_headers()
            self.wfile.write(self.headers["Authorization"].encode())

    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    with http.server.HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True).start()
        record = publish(server.server_port)

        assert record.call("GET", "/200") == b"Bearer s3cret"
        with pytest.raises(records.ProxyError, match="answered 404"):
            record.call("GET", "/404")
    with pytest.raises(records.ProxyError, match="does not answer"):
        record.call("GET", "/200")


def test_a_proxy_that_will_not_finish_is_killed(stubborn_proxy, monkeypatch):
    monkeypatch.setattr(control, "STOP_SECONDS", 0.2)

    control.stop(records.running()[0])

    assert stubborn_proxy.wait() == -9
