"""The user's own proxy and CAs."""

import re
import subprocess

import httpx
import pytest

from bili_mitm.daemon.launch import Network
from bili_mitm.proxy.addresses import Target
from bili_mitm.proxy.transport.egress import proxy_for
from tests.proxy.transport.running import scratch_environment
from tests.proxy.transport.servers import Origin

both_kinds = pytest.mark.parametrize("path", ["/v1/messages", "/api/flags"])
both_schemes = pytest.mark.parametrize("tls", [False, True], ids=["http-proxy", "https-proxy"])


@both_kinds
@both_schemes
def test_a_provider_is_reached_through_the_proxy_and_ca_of_the_launch(proxy, behind_company_proxy, rival, path, tls):
    gate = behind_company_proxy("provider.test", signed_by=rival, tls=tls)
    launch = proxy.launch(https_proxy=gate.url, ca_files=[rival.ca_file])
    with proxy.direct() as client:
        assert client.post(f"/bili/~{launch}/https://provider.test{path}", json={}).text == "ok"
    assert [(seen.method, seen.target) for seen in gate.seen] == [("CONNECT", "provider.test:443")]
    assert "proxy-authorization" not in gate.behind.seen[0].headers


@both_kinds
def test_proxy_credentials_name_the_launch_of_an_opened_connection(proxy, behind_company_proxy, closed_port, path):
    gate = behind_company_proxy("localhost")
    with proxy.client(proxy.launch(https_proxy=gate.url)) as client:
        assert client.post(f"https://localhost:{closed_port}{path}", json={}).text == "ok"


@both_schemes
def test_a_tunnel_goes_through_the_proxy_of_the_launch(proxy, behind_company_proxy, company, tls):
    gate = behind_company_proxy("packages.test", tls=tls)
    with proxy.client(proxy.launch(https_proxy=gate.url), company.ca_file) as client:
        assert client.get("https://packages.test/simple/").text == "ok"


@both_kinds
@both_schemes
def test_plain_http_reaches_the_proxy_of_the_launch_without_a_tunnel(proxy, behind_company_proxy, path, tls):
    gate = behind_company_proxy("localhost", tls=tls)
    launch = proxy.launch(http_proxy=gate.url)
    with proxy.direct() as client:
        for _ in range(2):
            reply = client.post(f"/bili/~{launch}/http://gateway.test{path}", json={})
            assert reply.text == "fetched from gateway.test"


@both_kinds
def test_no_proxy_is_honoured(proxy, behind_company_proxy, provider, path):
    gate = behind_company_proxy("localhost")
    with proxy.client(proxy.launch(https_proxy=gate.url, no_proxy="example.test, localhost")) as client:
        assert client.post(provider.url + path, json={}).text == "ok"
    assert provider.seen and not gate.seen


@both_kinds
def test_the_ca_of_one_launch_is_not_trusted_for_another(proxy, serve, rival, path):
    provider = serve(Origin(rival.context("localhost")))
    with proxy.client(proxy.launch(ca_files=[rival.ca_file])) as client:
        assert client.post(provider.url + path, json={}).status_code == 200
    with proxy.client(proxy.launch()) as client:
        reply = client.post(provider.url + path, json={})
    assert reply.status_code == 502
    assert "certificate" in reply.text.lower()
    assert len(provider.seen) == 1


@both_kinds
def test_a_certificate_for_another_host_fails(proxy, serve, company, path):
    provider = serve(Origin(company.context("other.test")))
    with proxy.client() as client:
        reply = client.post(provider.url + path, json={})
    assert reply.status_code == 502
    assert "mismatch" in reply.text.lower()
    assert not provider.seen


def test_a_damaged_ca_file_leaves_the_other_roots_in_force(proxy, provider, tmp_path):
    (tmp_path / "ca.pem").write_text("not a certificate")
    with proxy.client(proxy.launch(ca_files=[str(tmp_path / "ca.pem"), str(tmp_path / "gone.pem")])) as client:
        assert [client.post(provider.url + path, json={}).text for path in ("/v1/messages", "/flags")] == ["ok", "ok"]


@both_kinds
def test_a_refusal_by_the_users_proxy_is_named_without_its_password(proxy, behind_company_proxy, provider, path):
    gate = behind_company_proxy("localhost")
    with proxy.client(proxy.launch(https_proxy=gate.url.replace("p%40ss-word", "hunter2"))) as client:
        reply = client.post(provider.url + path, json={})
    assert reply.status_code == 502
    assert "407" in reply.text
    assert "hunter2" not in reply.text + proxy.output
    assert not provider.seen


def test_a_tunnel_never_goes_direct_when_the_users_proxy_is_down(proxy, serve, company, closed_port):
    origin = serve(Origin(company.context("localhost")))
    launch = proxy.launch(https_proxy=f"http://127.0.0.1:{closed_port}")
    with proxy.client(launch, company.ca_file) as client, pytest.raises(httpx.TransportError):
        client.get(f"https://127.0.0.1:{origin.port}/")
    assert not origin.seen
    assert f"No connection to 127.0.0.1:{closed_port}" in proxy.output


def test_the_log_says_why_the_users_proxy_refused_a_tunnel(proxy, behind_company_proxy):
    launch = proxy.launch(https_proxy=f"http://127.0.0.1:{behind_company_proxy('refused.test').port}")
    with proxy.client(launch) as client, pytest.raises(httpx.TransportError):
        client.get("https://refused.test/")
    assert re.search("No tunnel to refused.test:443: .* 407", proxy.output)


def test_a_launch_inside_a_launch_takes_the_outer_way_out(proxy, behind_company_proxy, closed_port):
    outer = proxy.launch(https_proxy=behind_company_proxy("localhost").url)
    inner = proxy.launch(https_proxy=proxy.url_for(outer), http_proxy=proxy.url_for(outer))
    with proxy.client(inner) as client:
        assert client.post(f"https://localhost:{closed_port}/v1/messages", json={}).text == "ok"
    assert (proxy.finish(inner)["requests"], proxy.finish(outer)["requests"]) == (1, 0)


def test_git_is_asked_for_its_launch_and_gets_through_the_right_proxy(proxy, behind_company_proxy, company, tmp_path):
    gate = behind_company_proxy("git.test")
    gate.behind.answer = lambda handler: handler.reply(b"1" * 40 + b"\trefs/heads/main\n")
    url = proxy.url_for(proxy.launch(https_proxy=gate.url))
    env = scratch_environment(tmp_path, https_proxy=url, GIT_SSL_CAINFO=company.ca_file, GIT_CONFIG_NOSYSTEM="1")
    listing = subprocess.check_output(["git", "ls-remote", "https://git.test/r.git"], env=env, cwd=tmp_path, text=True)
    assert "refs/heads/main" in listing


@pytest.mark.parametrize("launch", [None, "unknown"])
def test_a_stranger_does_not_borrow_the_proxy_of_a_launch(proxy, behind_company_proxy, provider, launch):
    gate = behind_company_proxy("localhost")
    proxy.launch(https_proxy=gate.url)
    with proxy.client(launch) as client:
        assert client.post(f"{provider.url}/v1/messages", json={}).text == "ok"
    assert not gate.seen


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("", "a.test", False),
        ("x.test, *", "a.test", True),
        ("A.test", "api.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "api.a.test", True),
        ("a.test", "nota.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:8443", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[::1]", "::1", True),
    ],
)
def test_the_common_forms_of_no_proxy_are_read(no_proxy, host, is_direct):
    network = Network(https_proxy="http://proxy.test:3128", no_proxy=no_proxy)
    assert (proxy_for(network, Target("https", host, 443)) is None) == is_direct
