"""`bili ca` against the stores in a scratch home folder."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from cryptography import x509

from certs import Authority
from tests.daemon.machine import BILI
from tests.proxy.transport.servers import Origin, server_context

NSS = ("--store", "nss", "--yes")


@pytest.fixture
def databases(user):
    if not shutil.which("certutil", path=user.env["PATH"]):
        pytest.skip("needs NSS's certutil")
    folders = [user.home / ".pki/nssdb", user.home / "Library/Application Support/Firefox/Profiles/it's mine"]
    for folder in folders:
        folder.mkdir(parents=True)
        user.run("certutil", "-N", "--empty-password", "-d", f"sql:{folder}")
    return folders


def listing(user, database):
    return user.run("certutil", "-L", "-d", f"sql:{database}")


def test_an_nss_client_trusts_the_ca_from_install_until_uninstall(user, databases):
    user.run("certutil", "-A", "-d", f"sql:{databases[0]}", "-n", "Company", "-t", "C,,", "-i", user.company.ca_file)
    before = [listing(user, database) for database in databases]
    authority = Authority(Path(user.ca("path").strip()).parent)
    with closing(Origin(server_context(authority, x509.DNSName("localhost"), user.home))) as origin:
        handshake = ("tstclnt", "-Q", "-h", "127.0.0.1", "-a", "localhost", "-p", str(origin.port), "-d")

        user.ca("install", *NSS)
        for database in databases:
            user.run(*handshake, f"sql:{database}")
        user.ca("uninstall", *NSS)
        assert "SEC_ERROR_UNKNOWN_ISSUER" in user.run(*handshake, f"sql:{databases[0]}", succeeds=False)

    assert [listing(user, database) for database in databases] == before


def test_uninstall_finds_the_ca_of_an_earlier_list_of_hosts_and_a_replaced_one(user, databases):
    user.ca("install", *NSS)
    user.open("gateway.test")
    user.ca("uninstall", *NSS)
    assert "bili" not in listing(user, databases[0])

    user.ca("install", *NSS)
    Path(user.ca("path").strip()).with_name("key.pem").write_text("damaged")
    assert "has been replaced" in user.ca("status")
    user.ca("uninstall", *NSS)
    assert "bili" not in listing(user, databases[0])


def test_a_reinstall_is_needed_only_for_a_host_that_the_installed_ca_lacks(user, databases):
    assert not user.status("--mitm-domain", "gateway.test")["reinstall_needed"]
    user.ca("install", *NSS)

    assert user.status("--mitm-domain", "gateway.test")["reinstall_needed"]
    assert "No reinstall is needed" in user.ca("status", "--mitm-domain", "ab.chatgpt.com")
    user.open()
    assert "No reinstall is needed" in user.ca("status")


def test_a_store_that_can_no_longer_be_read_is_not_forgotten(user, databases):
    user.ca("install", *NSS)

    for _ in range(2):
        said = user.ca("uninstall", *NSS, succeeds=False, PATH="/nowhere")
        assert "a CA is still in the NSS database" in said and "libnss3-tools" in said


def test_installing_a_new_ca_does_not_cut_off_a_proxy_that_still_has_the_old_one(user, databases):
    proxy = user.start_proxy()
    user.open("localhost", "gateway.test")

    assert "does not open gateway.test until it is restarted" in user.ca("install", *NSS)
    assert user.curl(proxy, "--cacert", user.ca("path").strip())


def test_an_earlier_ca_vouches_for_its_own_hosts_alone(user):
    user.open("gateway.test")
    earlier = user.ca("path").strip()
    user.open("localhost")
    proxy = user.start_proxy()

    assert not user.curl(proxy, "--cacert", earlier)
    assert user.curl(proxy, "--cacert", proxy.ca_file)


def test_rotation_waits_for_agents_and_leaves_no_old_key(user):
    user.ca("path", "--mitm-domain", "gateway.test")
    proxy = user.start_proxy()
    old_ca, launch = shutil.copy(proxy.ca_file, user.home), proxy.launch()
    old_keys = {file.read_bytes() for file in proxy.data.rglob("key.pem")}

    assert "1 running agent" in user.ca("rotate", "--yes", succeeds=False)
    assert user.curl(proxy, "--cacert", old_ca)

    proxy.finish(launch)
    user.ca("rotate", "--yes")
    assert user.curl(proxy, "--cacert", proxy.ca_file) and not user.curl(proxy, "--cacert", old_ca)
    assert len(old_keys) == 2 and not old_keys & {file.read_bytes() for file in proxy.data.rglob("key.pem")}


def test_rotation_renews_the_copy_that_a_plugin_gave_its_agent(user):
    user.run(BILI, "plugin", "install", "claude", "--yes")
    copy = Path(json.loads((user.home / ".claude/settings.json").read_text())["env"]["NODE_EXTRA_CA_CERTS"])
    old = Path(user.ca("path").strip()).read_text()
    assert old in copy.read_text()

    user.ca("rotate", "--yes")

    assert Path(user.ca("path").strip()).read_text() in copy.read_text() and old not in copy.read_text()


CERTUTIL_EXE = """
[ "$1 $3" = "-user Root" ] || exit 1
case $2 in
-addstore) openssl x509 -noout -subject -in "${4#//wsl}" >>~/roots ;;
-store) printf 'Zertifikat f\\201r\\r\\n'; cat ~/roots ;;
-delstore) sed -i.old "/$4/d" ~/roots ;;
esac
"""


def test_under_wsl_the_windows_store_is_given_a_windows_path(user):
    """With stand-ins for both programs."""
    (user.home / "roots").touch()
    user.provide("wslpath", 'echo "//wsl$2"')
    user.provide("certutil.exe", CERTUTIL_EXE)

    assert "certutil.exe -user -addstore Root //wsl/" in user.ca("install", "--store", "windows", "--yes")
    user.ca("uninstall", "--store", "windows", "--yes")
    assert (user.home / "roots").read_text() == ""


def test_uninstalling_bili_takes_the_ca_out_before_its_files_go(user, databases):
    before = [listing(user, database) for database in databases]
    user.ca("install", *NSS)

    user.run(BILI, "uninstall", "--yes", "--data")

    assert [listing(user, database) for database in databases] == before
    assert not (user.home / "data").exists()
