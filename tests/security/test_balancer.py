"""A load balancer on the proxy's machine connects as the user's own programs do, and must not pass for one."""

import os
from contextlib import closing

import pytest

import certs
from bili_mitm import access_tokens
from tests.proxy.transport.running import Proxy, eventually, read_head
from tests.proxy.transport.servers import Origin
from tests.security.tokens import as_operator, new_tokens


def self_signed(folder):
    authority = certs.ensure_shared_ca(folder / "port", ["localhost"])
    (file := folder / "port.pem").write_bytes(authority.cert_file.read_bytes() + authority.key_file.read_bytes())
    return str(file)


@pytest.mark.parametrize("is_gateway", [True, pytest.param(False, marks=[pytest.mark.slow, pytest.mark.sqlite])])
def test_from_the_first_token_on_only_a_launch_gets_into_a_gateway_without_one(tmp_path, is_gateway):
    proxy = Proxy(tmp_path, gateway={"certFile": self_signed(tmp_path)} if is_gateway else {})
    unnamed = 401 if is_gateway else 200
    try:
        with closing(Origin()) as origin, proxy.direct() as client:

            def status(label="", **headers):
                return client.get(f"/bili/{label and f'~{label}/'}{origin.url}/", headers=headers).status_code

            launch = proxy.launch()
            shell = {"agent": "", "project": "", "pid": os.getpid(), "network": {}}
            proxy.admin.put("/launches/env-1234", json=shell).raise_for_status()
            assert (status(), status(Forwarded="for=unknown"), status(launch, Forwarded="for=x")) == (200, 200, 200)

            new_tokens(tmp_path, "ann")
            with as_operator(tmp_path):
                access_tokens.revoke("ann")

            eventually(lambda: status(Forwarded="for=unknown") == 401)
            assert (status(launch), status(launch, Forwarded="for=x")) == (200, 401)
            assert {status(label) for label in ("", "0" * 32, "plugin-claude-0-0", "env-1234")} == {unnamed}
            assert ("gateway.trustLoopback" in client.get("/__bili/stats").text) == is_gateway
            proxy.finish(launch)
            assert proxy.client(launch).get(origin.url).status_code == 200
            with proxy.socket() as stranger:
                fields = b"Host: a\r\nForwarded: for=x\r\nContent-Length: 200000000"
                stranger.sendall(b"POST /__bili/page/key HTTP/1.1\r\n%s\r\n\r\n" % fields)
                assert read_head(stranger).startswith("HTTP/1.1 401")
            assert client.get("/__bili/health").status_code == proxy.admin.get("/stats").status_code == 200
    finally:
        proxy.stop()


@pytest.mark.slow
def test_a_background_proxy_on_a_gateways_port_fails_the_balancers_check(tmp_path):
    proxy = Proxy(tmp_path, background_on=0)
    try:
        assert proxy.direct().get("/__bili/ready").is_client_error
    finally:
        proxy.stop()
