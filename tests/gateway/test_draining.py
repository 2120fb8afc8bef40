"""Stopping on SIGTERM, in one process and with workers, and starting while the database is down."""

import signal
import socket
from subprocess import TimeoutExpired
from threading import Event

import httpx
import pytest

from bili_mitm.accounting import stats
from bili_mitm.config import Config
from bili_mitm.proxy.turns.outages import LAST_TRY_SECONDS
from bili_mitm.simulator import Reply
from tests.clients import WIRES
from tests.gateway.outages import archived
from tests.gateway.service import Service, SlowProvider, stream_through
from tests.postgres import archive_at
from tests.proxy.transport.running import Proxy, eventually, read_head
from tests.proxy.transport.servers import PATIENCE
from tests.scene import Scene, command, read

ONE_AND_SEVERAL = [1, pytest.param(2, marks=pytest.mark.slow)]
NEVER = 10 * PATIENCE


def is_closed(service):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", service.port)) != 0


def begin_draining(service):
    service.process.send_signal(signal.SIGTERM)
    eventually(lambda: service.get("/__bili/ready").status_code == 503)


@pytest.mark.parametrize("workers", ONE_AND_SEVERAL)
def test_all_that_is_under_way_is_finished_and_stored(tmp_path, strict, workers):
    asked, summarise = Event(), Event()
    strict.summariser = lambda _: asked.set() or Reply("The herons are fed.", delay=summarise)
    with Service(tmp_path, workers=workers, noticeSeconds=5) as service, SlowProvider() as provider:
        scene = Scene(service, strict, WIRES[0])
        scene.ask("Read on.", *(read(f"file{number}.txt", 3000) for number in range(12)))
        assert asked.wait(PATIENCE)
        with service.socket() as kept_alive, stream_through(service, provider) as reply:
            kept_alive.sendall(b"HEAD /__bili/ready HTTP/1.1\r\n\r\n")
            assert read_head(kept_alive).startswith("HTTP/1.1 200")

            begin_draining(service)

            late = service.get("/__bili/health")
            assert (late.status_code, late.headers["connection"]) == (200, "close")
            assert kept_alive.recv(1) == b""
            eventually(lambda: is_closed(service))
            provider.release.set()
            assert reply.read() == b"first last"
        assert service.process.poll() is None
        summarise.set()
        assert service.process.wait(PATIENCE) == 0
    assert not service.record_file.exists()
    with archive_at(service.data) as archive:
        spent = stats.read(archive, Config()).public()["total"]
    assert spent["of_which_bilis_own"]["requests"] == len(strict.summaries) > 0
    assert spent["with_bili"]["requests"] == 13 + len(strict.summaries)


@pytest.mark.slow
@pytest.mark.parametrize(("deadline", "signals"), [(0.2, 1), (NEVER, 2)])
def test_the_deadline_or_a_second_signal_cuts_a_stream_visibly(tmp_path, deadline, signals):
    with Service(tmp_path, drainSeconds=deadline) as service, SlowProvider() as provider:
        with stream_through(service, provider) as reply:
            if signals == 2:
                begin_draining(service)
            service.process.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.RemoteProtocolError):
                reply.read()
        assert service.process.wait(PATIENCE) == 0
    assert ("Cutting" in service.output) == (signals == 1)


@pytest.mark.slow
def test_an_idle_local_proxy_gives_no_notice(tmp_path):
    program = f"from bili_mitm.proxy.serving import draining; draining.NOTICE_SECONDS = {NEVER}\n"
    proxy = Proxy(tmp_path, prelude=program)
    assert proxy.admin.get("/ready").status_code == 200
    proxy.process.terminate()
    assert proxy.process.wait(PATIENCE) == 0
    proxy.stop()


@pytest.mark.slow
def test_a_proxy_is_ready_from_its_databases_first_answer_on_and_a_wrong_password_stops_it(tmp_path, postgres_server):
    url = postgres_server.new_database()
    wrong = command(tmp_path, "start", "--port=0", BILI_DATABASE_URL=url.replace(postgres_server.password, "guessed"))
    assert wrong.returncode == 1 and "password" in wrong.stderr and "guessed" not in wrong.stderr
    postgres_server.stop()

    with Service(tmp_path, env={"BILI_DATABASE_URL": url}) as service:
        eventually(lambda: service.metrics()["bili_database_up"] == 0)
        assert service.get("/__bili/ready").status_code == 503
        postgres_server.start()
        eventually(lambda: service.metrics()["bili_database_up"] == 1)
        eventually(lambda: service.get("/__bili/ready").status_code == 200)
        postgres_server.stop()
        eventually(lambda: service.metrics()["bili_database_up"] == 0)
        assert service.get("/__bili/ready").json() == {"ok": True, "state": "ready", "database": "down"}
        service.process.terminate()
        assert service.process.wait(PATIENCE) == 0
    assert postgres_server.password not in service.output


@pytest.mark.slow
def test_what_an_outage_has_kept_back_is_stored_before_the_proxy_ends(tmp_path, strict, postgres_server):
    url = postgres_server.new_database()
    with Service(tmp_path, env={"BILI_DATABASE_URL": url}, noticeSeconds=0) as service:
        eventually(lambda: service.get("/__bili/ready").status_code == 200)
        scene = Scene(service, strict, WIRES[0])
        postgres_server.stop()
        scene.ask("Begin.", Reply("Last words."))

        service.process.terminate()
        with pytest.raises(TimeoutExpired):
            service.process.wait(2 * LAST_TRY_SECONDS)
        postgres_server.start()

        assert service.process.wait(PATIENCE) == 0
    text, *counts = archived(url, scene.client)
    assert text.endswith("Last words.") and counts == [1, 1]
