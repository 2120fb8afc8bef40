"""A load balancer on the proxy's machine connects as the user's own programs do, and must not pass for one."""

import os
from contextlib import closing

import pytest

from bili_mitm import access_tokens
from tests.proxy.transport.running import Proxy, eventually, read_head
from tests.proxy.transport.servers import Origin
from tests.security.tokens import as_operator, new_tokens


@pytest.mark.parametrize("background", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_from_the_first_token_on_only_a_launch_gets_in_without_one(tmp_path, background):
    proxy = Proxy(tmp_path, background_on=0 if background else None)
    try:
        with closing(Origin()) as origin, proxy.direct() as client:

            def status(label="", **headers):
                return client.get(f"/bili/{label and f'~{label}/'}{origin.url}/", headers=headers).status_code

            launch = proxy.launch()
            shell = {"agent": "", "project": "", "pid": os.getpid(), "network": {}}
            proxy.admin.put("/launches/env-1234", json=shell).raise_for_status()
            assert (status(), status(Forwarded="for=unknown"), status(launch, Forwarded="for=x")) == (200, 401, 401)

            new_tokens(tmp_path, "ann")
            with as_operator(tmp_path):
                access_tokens.revoke("ann")

            eventually(lambda: status() == 401)
            assert "gateway.trustLoopback" in client.get("/__bili/stats").json()["error"]["message"]
            assert (status("0" * 32), status("plugin-claude-0-0"), status(launch)) == (401, 401, 200)
            assert status("env-1234") == (200 if background else 401)
            proxy.finish(launch)
            assert proxy.client(launch).get(origin.url).status_code == 200
            with proxy.socket() as stranger:
                stranger.sendall(b"POST /__bili/page/key HTTP/1.1\r\nHost: a\r\nContent-Length: 200000000\r\n\r\n")
                assert read_head(stranger).startswith("HTTP/1.1 401")
            assert client.get("/__bili/health").status_code == proxy.admin.get("/stats").status_code == 200
    finally:
        proxy.stop()
