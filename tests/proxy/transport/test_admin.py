"""The routes under `/__bili/`."""

import os
import subprocess

import psutil
import pytest

from bili_mitm import __version__

LAUNCH = {"agent": "codex", "project": "/listed", "pid": os.getpid(), "network": {"https_proxy": "http://u:pw@a.test"}}


def test_health_is_open_and_names_the_opened_hosts(proxy):
    with proxy.direct() as client:
        health = client.get("/__bili/health").json()
    assert (health["ok"], health["version"]) == (True, __version__)
    assert {"api.anthropic.com", "us-east5-aiplatform.googleapis.com", "localhost"} <= set(health["upstreams"])


def test_stats_are_open_and_count_requests_and_launches(proxy, origin):
    with proxy.direct() as client:
        before = client.get("/__bili/stats").json()
        client.post(f"/bili/~{proxy.launch()}/{origin.url}/v1/messages", json={})
        after = client.get("/__bili/stats").json()
    assert (after["requests"], after["launches"]) == (before["requests"] + 1, before["launches"] + 1)
    assert after["uptime_seconds"] >= before["uptime_seconds"]


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xff"}])
@pytest.mark.parametrize("route", ["GET /launches", "PUT /launches/a", "DELETE /launches/a", "POST /tool"])
def test_the_other_routes_need_the_secret(proxy, route, headers):
    method, path = route.split()
    with proxy.direct(headers=headers) as client:
        assert client.request(method, f"/__bili{path}", json=LAUNCH).status_code == 401


def test_a_launch_announced_again_keeps_its_tally_and_is_listed_without_its_network(proxy, origin):
    proxy.admin.put("/launches/again", json=LAUNCH)
    with proxy.direct() as client:
        client.post(f"/bili/~again/{origin.url}/v1/messages", json={})
    proxy.admin.put("/launches/again", json=LAUNCH)
    (listed,) = [launch for launch in proxy.admin.get("/launches").json() if launch["project"] == "/listed"]
    assert listed.pop("conversation") == ""
    assert listed == {"agent": "codex", "project": "/listed", "pid": os.getpid(), "tally": proxy.finish("again")}
    assert listed["tally"]["requests"] == 1
    assert proxy.admin.delete("/launches/again").status_code == 404


def test_a_launch_ends_with_its_launcher(proxy):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as launcher:
        proxy.launch(launcher.pid)
        assert launcher.pid in [launch["pid"] for launch in proxy.admin.get("/launches").json()]
    assert launcher.pid not in [launch["pid"] for launch in proxy.admin.get("/launches").json()]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"agent": 1, "name": 1}', b'{"name": "\xff", "agent": "\xff"}'])
@pytest.mark.parametrize("route", ["PUT /launches/bad", "POST /tool"])
def test_a_bad_body_is_a_400(proxy, route, body):
    assert proxy.admin.request(*route.split(), content=body).status_code == 400


@pytest.mark.parametrize("url", ["socks5://127.0.0.1:1", "http://me:hunter2@host:port"])
def test_a_launch_with_a_proxy_that_cannot_be_used_is_a_400(proxy, url):
    reply = proxy.admin.put("/launches/bad", json=LAUNCH | {"network": {"https_proxy": url}})
    assert (reply.status_code, "hunter2" in reply.text) == (400, False)


@pytest.mark.skipif(not psutil.LINUX, reason="other systems may hide a process's sockets")
def test_the_relays_own_port_serves_nothing(proxy):
    sockets = psutil.Process(proxy.process.pid).net_connections()
    (relay,) = [each.laddr for each in sockets if each.status == "LISTEN" and each.laddr.port != proxy.port]
    assert relay.ip == "127.0.0.1"
    with proxy.direct(base_url=f"http://127.0.0.1:{relay.port}") as client:
        assert client.get("/__bili/stats").status_code == client.post("/ticket").status_code == 404
