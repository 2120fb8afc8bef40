import ipaddress
import shutil
import ssl
import stat
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

import certs
from certs.signing import Signer, new_ca
from tests.proxy.transport.servers import PATIENCE, Origin, server_context

ENSURE = """
import pathlib, sys, certs
print(certs.ensure_ca(pathlib.Path(sys.argv[1]), ["localhost"]).cert_file.read_text())
"""
NODE_GET = """
const [url, ca] = process.argv.slice(1);
require("https").get(url, {ca: require("fs").readFileSync(ca), family: 4}, reply => process.exit(0))
  .on("error", error => { console.error(error.message); process.exit(1); });
"""


def with_python(url, ca_file):
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    try:
        httpx.get(url, verify=context, trust_env=False, timeout=PATIENCE)
    except httpx.ConnectError as error:
        return str(error)
    return ""


def with_curl(url, ca_file):
    return complaint_of("curl", "-qsS", "--cacert", ca_file, url)


def with_node(url, ca_file):
    return complaint_of("node", "-e", NODE_GET, url, ca_file)


def complaint_of(program, *arguments):
    path = shutil.which(program) or pytest.skip(f"{program} is not installed")
    result = subprocess.run([path, *arguments], env={}, capture_output=True, text=True)
    assert bool(result.returncode) == bool(result.stderr)
    return result.stderr


each_client = pytest.mark.parametrize("fetch", [with_python, with_curl, with_node])


@each_client
def test_a_certificate_for_a_listed_host_is_accepted(tmp_path, fetch):
    authority = certs.ensure_ca(tmp_path, ["a.test", "localhost"])
    both = certs.bundle(tmp_path, [certs.ensure_ca(tmp_path, ["a.test"]).cert_file, authority.cert_file])
    with closing(Origin(server_context(authority, x509.DNSName("localhost"), tmp_path))) as origin:
        assert fetch(origin.url, both) == ""
    assert origin.seen


@each_client
@pytest.mark.parametrize("name", [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
def test_a_certificate_that_the_ca_signed_for_anything_else_is_rejected(tmp_path, fetch, name):
    authority = certs.ensure_ca(tmp_path, ["a.test"])
    with closing(Origin(server_context(authority, name, tmp_path))) as origin:
        assert "subtree violation" in fetch(f"https://{name.value}:{origin.port}/", authority.cert_file)
    assert not origin.seen


def test_a_certificate_meets_the_web_pki_profile():
    cert_pem, key_pem = new_ca(["api.a.test"])
    root, name = x509.load_pem_x509_certificate(cert_pem), x509.DNSName("api.a.test")
    leaf, _ = Signer(cert_pem, key_pem).issue(name)
    assert PolicyBuilder().store(Store([root])).build_server_verifier(name).verify(leaf, []) == [leaf, root]


def test_each_set_of_hosts_has_one_ca(tmp_path):
    first = certs.ensure_ca(tmp_path, ["a.test", "b.test"]).cert_file.read_bytes()
    assert certs.ensure_ca(tmp_path, ["a.test"]).cert_file.read_bytes() != first
    assert certs.ensure_ca(tmp_path, ["B.test", "a.test", "a.test"]).cert_file.read_bytes() == first


def test_no_ca_is_made_without_a_host(tmp_path):
    with pytest.raises(ValueError, match="unconstrained"):
        certs.ensure_ca(tmp_path, [])


def test_ten_processes_at_once_get_the_same_private_ca(tmp_path):
    command = [sys.executable, "-P", "-c", ENSURE, tmp_path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, umask=0) for _ in range(10)]
    printed = {process.communicate()[0].strip() for process in processes}
    authority = certs.ensure_ca(tmp_path, ["localhost"])
    assert printed == {authority.cert_file.read_text().strip()}
    assert list(tmp_path.glob("ca-*")) == [authority.folder]
    assert stat.S_IMODE(authority.key_file.stat().st_mode) == 0o600
    assert stat.S_IMODE(authority.folder.stat().st_mode) == 0o700


def test_finding_an_existing_ca_does_not_import_cryptography(tmp_path):
    certs.ensure_ca(tmp_path, ["localhost"])
    code = ENSURE + "print('cryptography' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-P", "-c", code, tmp_path], text=True).endswith("False\n")


def expire(authority):
    cert, key = new_ca(authority.facts().hosts, lifetime=timedelta(hours=-1))
    authority.cert_file.write_bytes(cert)
    authority.key_file.write_bytes(key)


@pytest.mark.parametrize(
    "damage",
    [
        expire,
        lambda authority: authority.key_file.unlink(),
        lambda authority: authority.key_file.write_bytes(new_ca(["a.test"])[1]),
        lambda authority: authority.cert_file.write_bytes(authority.cert_file.read_bytes()[:200]),
    ],
    ids=["expired", "no key", "another key", "cut short"],
)
def test_a_ca_that_cannot_be_used_is_set_aside_and_replaced(tmp_path, damage):
    authority = certs.ensure_ca(tmp_path, ["a.test"])
    damage(authority)
    damaged = authority.cert_file.read_bytes()
    assert certs.ensure_ca(tmp_path, ["a.test"]).is_sound()
    assert [file.read_bytes() for file in tmp_path.glob("*.retired-*/cert.pem")] == [damaged]
