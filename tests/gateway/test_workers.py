"""`bili start --workers N` is one proxy to its clients and its operator."""

import json
import os
import re
import signal
from contextlib import ExitStack

import psutil
import pytest

from bili_mitm.daemon import records
from tests.clients import WIRES
from tests.gateway.service import Service, SlowProvider, stream_through
from tests.proxy.transport.running import Proxy, eventually
from tests.proxy.transport.servers import PATIENCE
from tests.scene import Scene, command

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    token = command(folder, "token", "add", "ann").stdout.strip()
    with Service(folder, "--workers", 2, trustLoopback=True, maxConcurrent=2) as service:
        service.as_ann = {"x-bili-token": token}
        yield service


def workers_of(service):
    return psutil.Process(service.process.pid).children()


def clients_of(worker, service):
    return {held.raddr.port for held in worker.net_connections("tcp") if held.laddr.port == service.port}


def worker_of(reply, service):
    port = reply.extensions["network_stream"].get_extra_info("client_addr")[1]
    return next(worker for worker in workers_of(service) if port in clients_of(worker, service))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_connections_are_spread_evenly(service):
    with ExitStack() as stack:
        ports = {stack.enter_context(service.socket()).getsockname()[1] for _ in range(20)}
        eventually(lambda: [len(clients_of(worker, service) & ports) for worker in workers_of(service)] == [10, 10])


def test_there_is_one_record_and_one_total(service, strict):
    before = service.metrics()["bili_requests_total ok"]
    scene = Scene(service, strict, WIRES[0])
    scene.client.headers["Connection"] = "close"
    for number in range(4):
        scene.ask(f"Question {number}.")
    anns = scene.new_client()
    anns.headers |= service.as_ann
    anns.ask("And mine.")

    (proxy,) = json.loads(service.command("status", "--json").stdout)["proxies"]

    assert (proxy["pid"], proxy["workers"], proxy["total"]["billed"]) == (service.process.pid, 2, 4)
    assert proxy["token_holders"]["requests"] == 1
    assert [service.metrics()["bili_requests_total ok"] - before for _ in range(2)] == [5, 5]


def test_a_launch_is_refused(service):
    launch = {"agent": "claude", "project": "/project", "pid": os.getpid(), "network": {}}
    assert service.admin.put("/launches/0123", json=launch).status_code == 409


@slow
def test_a_limit_holds_across_workers_and_a_dead_one_is_replaced_with_its_slots_free_and_its_counts_kept(service):
    def status():
        with stream_through(service, provider, **service.as_ann) as reply:
            return reply.status_code

    with SlowProvider() as provider, ExitStack() as stack:
        replies = [stack.enter_context(stream_through(service, provider, **service.as_ann)) for _ in range(2)]
        assert [status(), status()] == [429, 429]
        before = service.metrics()

        worker_of(replies[0], service).kill()

        eventually(lambda: "was ended by signal 9" in (service.data / "bili.log").read_text())
        assert status() == 200
        provider.release.set()
        assert replies[1].read() == b"first last"
    eventually(lambda: service.metrics()["bili_workers"] == 2)
    metrics = service.metrics()
    assert metrics["bili_refusals_total 429"] == before["bili_refusals_total 429"]
    assert metrics["bili_worker_restarts_total"] == before["bili_worker_restarts_total"] + 1


@slow
def test_a_worker_that_is_replaced_in_an_outage_gets_no_connection_until_it_knows_the_tokens(tmp_path, postgres_server):
    def is_spread():
        with ExitStack() as stack:
            clients = [stack.enter_context(service.direct()) for _ in range(4)]
            replies = [client.get("/__bili/health", headers=as_ann).raise_for_status() for client in clients]
            return len({worker_of(reply, service) for reply in replies}) == 2

    env = {"BILI_DATABASE_URL": postgres_server.new_database()}
    as_ann = {"x-bili-token": command(tmp_path, "token", "add", "ann", **env).stdout.strip()}
    with Service(tmp_path, "--workers", 2, env=env) as service:
        eventually(is_spread)
        postgres_server.stop()

        workers_of(service)[0].kill()

        eventually(lambda: "was ended by signal 9" in (service.data / "bili.log").read_text())
        eventually(lambda: service.metrics()["bili_workers"] == 2)
        assert not is_spread()
        postgres_server.start()
        eventually(is_spread)


@slow
def test_a_worker_that_is_signalled_finishes_its_reply_before_it_is_replaced(service):
    with SlowProvider() as provider, stream_through(service, provider) as reply:
        (worker := worker_of(reply, service)).terminate()
        with pytest.raises(psutil.TimeoutExpired):
            worker.wait(0.5)
        assert [service.get("/__bili/ready").status_code for _ in range(2)] == [200, 200]
        provider.release.set()
        assert reply.read() == b"first last"
    eventually(lambda: has_ended(worker) and service.metrics()["bili_workers"] == 2)


def test_workers_write_to_the_one_log_and_end_with_a_parent_that_is_killed(tmp_path):
    with Service(tmp_path, "--workers", 2) as service:  # its own, as any of the others may run after it
        with service.direct() as client:
            client.post("/bili/http://127.0.0.1:1/v1/messages?key=hush", json={})
        eventually(lambda: " WARNING cannot reach 127.0.0.1:1" in (service.data / "bili.log").read_text())
        workers = workers_of(service)

        service.process.send_signal(signal.SIGKILL)

        service.process.wait(PATIENCE)
        eventually(lambda: all(map(has_ended, workers)))


@pytest.mark.parametrize(
    ("url", "is_joined"),
    [
        ("postgres://ann:other@DB.test:5432/team?sslmode=require", True),
        ("postgresql://bili:secret@db.test/other", False),
        ("postgresql://bili:secret@db.test:6543/team", False),
        ("postgresql://bili:secret@other.test/team", False),
        ("", False),
    ],
)
def test_a_launcher_joins_only_one_process_on_its_own_database(tmp_path, monkeypatch, url, is_joined):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("BILI_DATABASE_URL", "postgresql://bili:secret@db.test/team")
    alone, several = (records.publish(port=1, secret="", ca_file="", background=False, workers=n) for n in (1, 2))
    monkeypatch.setenv("BILI_DATABASE_URL", url)

    assert (alone.takes_launches, several.takes_launches) == (is_joined, False)


@slow
def test_workers_that_keep_dying_are_replaced_ever_more_slowly(tmp_path):
    """Each says that it is ready, and then fails."""
    worker = (
        "import os, pickle, sys; m = pickle.dumps(('ready', 0, (True,)));"
        "os.write(int(sys.argv[1]), len(m).to_bytes(4) + m); import time; time.sleep(0.5); sys.exit('no luck')"
    )
    prelude = f"import sys; from bili_mitm.proxy.serving import pool; pool.COMMAND = sys.executable, '-c', {worker!r}\n"
    proxy = Proxy(tmp_path, prelude=prelude, gateway={"workers": 2})
    try:
        eventually(lambda: proxy.output.count("Worker 1 exited with status 1") >= 3)
    finally:
        assert proxy.stop() == 0
    assert re.findall(r"Worker 1 .* in (\S+) s", proxy.output)[:3] == ["0.1", "0.2", "0.4"]
    assert "no luck" in (proxy.data / "bili.log").read_text()
