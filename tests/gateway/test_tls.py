"""TLS on the proxy's own port, and a CA that several proxies share."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from bili_mitm.daemon import ca
from bili_mitm.errors import BiliError
from bili_mitm.proxy.serving.certificate import KeyPair
from tests.gateway.service import Service
from tests.proxy.transport.running import read_head, scratch_environment
from tests.proxy.transport.servers import PATIENCE, Origin
from tests.scene import command

ROOT = trustme.CA()
ISSUER = ROOT.create_child_ca()
IN_NAMESPACE = """
import json, pathlib, sys
from tests.gateway.service import Service
folder = pathlib.Path(sys.argv[1])
with Service(folder, "--host", "10.9.8.7", "--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem") as proxy:
    urls = [f"{scheme}://10.9.8.7:{proxy.port}/__bili/health" for scheme in ("https", "http")]
    answers = [proxy.get(url, **{"x-bili-token": sys.argv[2]}).text for url in urls]
    print(json.dumps([*answers, proxy.command("status").stdout, proxy.command("stop").stdout]))
"""


def write_pair(folder, **dates):
    leaf = ISSUER.issue_cert("gateway.test", "localhost", **dates)
    (folder / "cert.pem").write_bytes(b"".join(pem.bytes() for pem in leaf.cert_chain_pems))
    leaf.private_key_pem.write_to_path(folder / "key.pem")
    return folder / "cert.pem", folder / "key.pem"


def trusting_root():
    ROOT.configure_trust(context := ssl.create_default_context())
    return context


def connect(service):
    return trusting_root().wrap_socket(service.socket(), server_hostname="gateway.test")


def is_served(connection):
    connection.sendall(b"HEAD /__bili/ready HTTP/1.1\r\nHost: gateway.test\r\n\r\n")
    return read_head(connection).startswith("HTTP/1.1 200")


@pytest.fixture(scope="module")
def service(tmp_path_factory, company):
    folder = tmp_path_factory.mktemp("tls")
    cert, key = write_pair(folder)
    flags = "--tls-cert", cert, "--tls-key", key, "--ca-dir", folder / "shared"
    with Service(folder, *flags, domains=["localhost"], env={"SSL_CERT_FILE": company.ca_file}) as service:
        yield service


@pytest.fixture
def provider(company):
    yield (origin := Origin(company.context("localhost")))
    origin.close()


def test_a_base_url_and_the_page_are_served_with_the_whole_chain(service, provider):
    url = f"https://localhost:{service.port}"
    with httpx.Client(base_url=url, verify=trusting_root(), trust_env=False, timeout=PATIENCE) as client:
        assert client.post(f"/bili/{provider.url}/v1/messages", json={}).text == "ok"
        assert "<title>" in client.get("/__bili/").text
    assert f"ready at https://127.0.0.1:{service.port}" in service.output


def test_an_https_proxy_opens_the_tls_inside_with_the_shared_ca_that_it_hands_out(service, provider):
    pem = service.get("/__bili/ca.pem").text
    outer = httpx.Proxy(f"https://localhost:{service.port}", ssl_context=trusting_root())
    before = service.admin.get("/stats").json()["requests"]
    trust = ssl.create_default_context(cadata=pem)
    with httpx.Client(proxy=outer, verify=trust, trust_env=False, timeout=PATIENCE) as client:
        assert client.post(f"{provider.url}/v1/messages", content=(body := os.urandom(300_000))).text == "ok"
    assert provider.seen[-1].body == body
    assert service.admin.get("/stats").json()["requests"] == before + 1
    assert pem == (service.folder / "shared/cert.pem").read_text()


def test_a_renewal_is_taken_up_once_both_files_agree_and_drops_no_connection(service, tmp_path):
    new_cert, new_key = write_pair(tmp_path)
    with connect(service) as old:
        shutil.copy(new_cert, service.folder)
        with connect(service) as between:
            assert between.getpeercert() == old.getpeercert()
        shutil.copy(new_key, service.folder)
        with connect(service) as new:
            assert new.getpeercert() != old.getpeercert()
            assert is_served(new) and is_served(old)
    assert "does not match" in service.output


@pytest.mark.slow
def test_the_operators_commands_work_on_loopback(service):
    assert f"{service.url} (pid {service.process.pid}, foreground, TLS)" in service.command("status").stdout
    assert service.command("ui", "--link").stdout.startswith(service.url)


@pytest.mark.slow
def test_beyond_loopback_plain_http_is_refused_and_the_operators_commands_use_tls(tmp_path):
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && ip addr add 10.9.8.7 dev lo && exec "$@"', "-"]
    if sys.platform != "linux" or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    write_pair(tmp_path)
    token = command(tmp_path, "token", "add", "ann", BILI_DATABASE_URL="").stdout.strip()
    env, root = scratch_environment(tmp_path), Path(__file__).parents[2]

    run = subprocess.run(
        [*isolated, sys.executable, "-c", IN_NAMESPACE, tmp_path, token], env=env, cwd=root, capture_output=True
    )

    assert run.returncode == 0, run.stderr.decode()
    with_tls, plain, status, stopped = json.loads(run.stdout)
    assert json.loads(with_tls)["ok"] and "only TLS" in plain
    assert "running at https://10.9.8.7:" in status and stopped.startswith("Stopped")


def encrypt(key):
    loaded = serialization.load_pem_private_key(key.read_bytes(), None)
    secrecy = serialization.BestAvailableEncryption(b"passphrase")
    key.write_bytes(loaded.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, secrecy))


def days(number):
    return datetime.now(UTC) + timedelta(number)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda cert, key: cert.unlink(), "cannot read the TLS certificate .*cert.pem: No such file"),
        (lambda cert, key: key.unlink(), "cannot read the TLS key .*key.pem"),
        (lambda cert, key: cert.write_text("words"), "cert.pem holds no TLS certificate"),
        (lambda cert, key: shutil.copy(cert, key), "key.pem holds no private key"),
        (lambda cert, key: ROOT.private_key_pem.write_to_path(key), "key.pem does not match .*cert.pem"),
        (lambda cert, key: encrypt(key), "key.pem is encrypted"),
        (lambda cert, key: write_pair(cert.parent, not_before=days(-9), not_after=days(-1)), "cert.pem expired on"),
        (lambda cert, key: write_pair(cert.parent, not_before=days(1)), "cert.pem is not valid until"),
    ],
)
def test_a_file_that_cannot_be_served_is_named_with_its_fault(tmp_path, spoil, words):
    spoil(*(files := write_pair(tmp_path)))
    with pytest.raises(BiliError, match=words):
        KeyPair.read(*files)


def test_a_shared_ca_is_made_once_and_never_replaced(tmp_path):
    made = ca.shared_authority(tmp_path / "ca", ["a.test", "b.test"]).cert_file.read_bytes()
    copy = shutil.copytree(tmp_path / "ca", tmp_path / "copy")

    assert ca.shared_authority(copy, ["a.test"]).cert_file.read_bytes() == made
    with pytest.raises(BiliError, match=r"cannot sign for c\.test"):
        ca.shared_authority(copy, ["a.test", "c.test"])
    (copy / "key.pem").unlink()
    with pytest.raises(BiliError, match=r"key\.pem cannot be read"):
        ca.shared_authority(copy, ["a.test"])
    assert (copy / "cert.pem").read_bytes() == made
