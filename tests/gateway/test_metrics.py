"""What a load balancer and a scraper get from a proxy, and what token holders and strangers do not."""

from contextlib import suppress

import pytest

from bili_mitm.simulator import Failure
from tests.clients import WIRES, Refused
from tests.gateway.service import SCRAPER, Service, SlowProvider, stream_through
from tests.proxy.transport.running import eventually, read_head
from tests.scene import FOLDED, Scene, command

BALANCED = {"Host": "gateway.test:8443", "X-Forwarded-For": "198.51.100.7", "X-Forwarded-Proto": "https"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metrics")
    token = command(folder, "token", "add", "ann").stdout.strip()
    with Service(folder) as service:
        service.as_ann = {"x-bili-token": token}
        yield service


@pytest.fixture
def scene(service, strict):
    scene = Scene(service, strict, WIRES[0])
    scene.client.headers |= service.as_ann | BALANCED
    return scene


@pytest.mark.parametrize(
    "probe",
    [
        "OPTIONS /__bili/ready HTTP/1.0",
        "GET /__bili/ready?from=balancer HTTP/1.1\r\nHost: 10.0.0.7:443\r\nX-Forwarded-For: 10.0.0.1",
        "HEAD /__bili/ready HTTP/1.1\r\nHost: gateway.test",
    ],
)
def test_any_balancers_probe_is_answered_without_a_token(service, probe):
    with service.socket() as connection:
        connection.sendall(f"{probe}\r\n\r\n".encode())
        assert read_head(connection).split()[1] == "200"
    assert service.get("/__bili/ready").json() == {"ok": True, "state": "ready", "database": "up"}


def test_a_balancers_connection_carries_no_token_over_to_its_next_client(service):
    with service.direct(headers=BALANCED) as balancer:
        assert balancer.get("/__bili/stats", headers=service.as_ann).status_code == 200
        assert balancer.get("/__bili/stats").status_code == 401


def test_the_page_may_call_from_the_name_that_a_balancer_has_rewritten(service):
    page = service.as_ann | {"Origin": "https://gateway.test"}
    assert service.get("/__bili/stats", **page).status_code == 403
    assert service.get("/__bili/stats", **page, **{"X-Forwarded-Host": "gateway.test"}).status_code == 200
    assert service.get("/__bili/stats", **page, **{"Sec-Fetch-Site": "same-origin"}).status_code == 200


def test_headers_without_end_close_the_connection(service):
    with service.socket() as connection, suppress(ConnectionError):
        connection.sendall(b"GET /__bili/ready HTTP/1.1\r\nX-Long: " + b"a" * 300_000)
        assert connection.recv(1) == b""


def test_metrics_are_for_the_operator_and_the_scraper_alone(service):
    assert service.admin.get("/metrics").status_code == 200
    assert service.get("/__bili/metrics", **BALANCED, Authorization=f"Bearer {SCRAPER}").status_code == 200
    assert service.get("/__bili/metrics", **BALANCED).status_code == 401
    assert service.get("/__bili/metrics", **BALANCED, Authorization=f"Bearer {SCRAPER}x").status_code == 401
    assert service.get("/__bili/metrics", **service.as_ann).status_code == 403
    assert service.get("/__bili/stats", **BALANCED, Authorization=f"Bearer {SCRAPER}").status_code == 401


def test_metrics_agree_with_what_was_sent_and_hold_nothing_that_a_client_chose(service, scene):
    def between_digests():
        """A digest may arrive at any moment, and its cost must be in both readings or in neither."""
        first = service.get("/__bili/stats", **service.as_ann).json()
        metrics, last = service.metrics(), service.get("/__bili/stats", **service.as_ann).json()
        return first["spent"] == last["spent"] and (last, metrics)

    before = service.metrics()
    scene.bury("Feed the herons.")
    with pytest.raises(Refused):
        scene.ask("And the otters.", Failure(401, "no such key"))
    service.get("/bili/https://herons.test/v1/messages", **BALANCED)
    stats, after = eventually(between_digests)

    added = {name: value - before.get(name, 0) for name, value in after.items()}

    assert FOLDED in scene.last.text and added["bili_folds_total"] == stats["folds"] > 0
    assert (added["bili_requests_total ok"], added["bili_requests_total rejected"]) == (15, 1)
    assert added["bili_added_seconds_count"] == 16 and added["bili_added_seconds_sum"] > 0
    assert added["bili_refusals_total 401"] == 1
    for bill in ("with_bili", "without_bili"):
        spent = stats["spent"]["compared"][bill]
        assert added[f"bili_tokens_total {bill} input"] == spent["input_tokens"] > 0
        assert added[f"bili_dollars_total {bill}"] == pytest.approx(spent["dollars"])
    text = service.admin.get("/metrics").text
    assert not any(word in text for word in ("herons", "127.0.0.1", *stats["spent"]["models"]))


def test_a_request_is_in_flight_until_its_client_leaves_and_a_fallback_is_counted(service):
    before = service.metrics()
    with SlowProvider() as provider:
        with stream_through(service, provider, **service.as_ann):
            assert service.metrics()["bili_requests_in_flight"] == 1
        eventually(lambda: service.metrics()["bili_requests_in_flight"] == 0)
    after = service.metrics()
    assert after["bili_requests_total client_closed"] == before["bili_requests_total client_closed"] + 1

    with service.direct(headers=service.as_ann) as client:
        assert client.post(f"/bili/{provider.url}/v1/messages", json={}).status_code == 502
    assert service.metrics()["bili_fallbacks_total"] > after["bili_fallbacks_total"]
    assert service.metrics()["bili_requests_total failed"] == after["bili_requests_total failed"] + 1
