"""`bili env`, through real shells."""

import json
import random
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import certifi
import pytest
import trustme

from bili_mitm.cli.shells import DIALECTS
from bili_mitm.daemon import control, records
from tests.daemon.machine import BILI
from tests.proxy.transport.servers import PATIENCE, CompanyProxy, Origin

DUMP = f"{sys.executable} -ISc 'import json, os; print(json.dumps(dict(os.environ)))'"
ODD = [*"'\"\\$`!*?~=#;&|(){}[] \n\t%:,é\u2018\u2019", "$(exit)", "\\'", "ls"]
GET = f"import httpx, sys; print(httpx.get(sys.argv[1], timeout={PATIENCE}).text)"


@pytest.fixture(params=["sh", "bash", "zsh", "fish", "pwsh"])
def shell(request):
    return Path(shutil.which(request.param) or pytest.skip(f"{request.param} is not installed"))


@pytest.fixture
def user(user, monkeypatch):
    """With a data folder as on macOS, and a port of its own."""
    user.env["BILI_DATA_DIR"] = str(user.home / "Application Support/it's bili")
    user.env |= {"BILI_PORT": "0", "BILI_OFFLINE": "1", "PATH": f"{user.env['PATH']}:{Path(BILI).parent}"}
    monkeypatch.setenv("BILI_DATA_DIR", user.env["BILI_DATA_DIR"])
    yield user
    for record in records.running():
        control.stop(record)


def variables(user, **env):
    return env | json.loads(user.run(BILI, "env", "--json", **env))


def test_any_value_reaches_the_shell_as_it_is(shell, tmp_path):
    chance = random.Random(1)
    values = {f"V{n}": "".join(chance.choices(ODD, k=chance.randint(1, 8))) for n in range(300)} | {"V": "=ls"}
    script = tmp_path / "script.ps1"
    script.write_text(DIALECTS[shell.name].script(values | {"GONE": None, "ABSENT": None}) + DUMP, "utf-8")

    printed = subprocess.check_output([shell, script], env={"HOME": tmp_path, "GONE": "1", "LANG": "C.UTF-8"})

    assert {name: value for name, value in json.loads(printed).items() if name in (*values, "GONE")} == values


def test_applying_twice_changes_nothing_and_unset_gives_the_users_values_back(user, shell):
    on, off = (DIALECTS[shell.name].applies.format(command) for command in ("bili env", "bili env --unset"))
    own = {"HTTPS_PROXY": "http://me:p'$w@127.0.0.1:9", "no_proxy": "a.test", "OPENAI_BASE_URL": "http://a.test/v1"}

    printed = user.run(shell, "-c", "\n".join([DUMP, on, DUMP, on, DUMP, off, off, DUMP, "exit"]), **own)

    before, once, twice, after = map(json.loads, printed.splitlines())
    assert once["https_proxy"].endswith(f":{records.running()[0].port}")
    assert once["OPENAI_BASE_URL"].endswith("/http://a.test/v1") and once["no_proxy"].startswith("a.test,")
    assert (twice, after) == (once, before)


def test_programs_reach_a_provider_through_the_users_own_proxy_after_the_shell_has_gone(user):
    user.env["BILI_IDLE_SECONDS"] = "0"
    user.open("provider.test")
    variables(user)  # the proxy starts with no way out of its own
    provider = Origin(user.company.context("provider.test"))
    with closing(provider), closing(CompanyProxy(provider)) as company:
        env = variables(user, HTTPS_PROXY=company.url, SSL_CERT_FILE=user.company.ca_file)
        assert "bili:" in env["https_proxy"]

        assert user.run("curl", "-qsS", "https://provider.test/", **env) == "ok"
        assert user.run(sys.executable, "-c", GET, "https://provider.test/", **env) == "ok\n"
        assert [seen.target for seen in company.seen] == ["provider.test:443"] * 2

        user.ca("rotate", "--yes")
        assert user.run("curl", "-qsS", "https://provider.test/", **env) == "ok"


def test_the_roots_that_a_program_had_stay(user):
    public, own = Path(certifi.where()).read_text().strip(), Path(user.company.ca_file).read_text()
    (saved := user.home / "company.pem").write_text(own.strip(), "utf-8-sig", newline="\r\n")

    env = variables(user, NODE_EXTRA_CA_CERTS=str(saved), CURL_CA_BUNDLE=str(saved))

    ours = Path(user.ca("path").strip()).read_text()
    assert all(ours in Path(env[name]).read_text() for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"))
    assert public in Path(env["SSL_CERT_FILE"]).read_text()
    assert user.run("curl", "-qsS", user.provider.url, **env) == "ok"


def test_on_macos_the_trusted_roots_of_the_keychains_stay(user):
    """With a stand-in for `security`."""
    (user.home / "Library/Keychains").mkdir(parents=True)
    (user.home / "Library/Keychains/login.keychain-db").touch()
    trusted, distrusted = user.home / "trusted.pem", user.home / "distrusted.pem"
    for file in (trusted, distrusted):
        trustme.CA().cert_pem.write_to_path(file)
    user.provide(
        "security",
        f'[ "$1" = find-certificate ] && exec cat {trusted} {distrusted}; [ "$(cat "$7")" = "$(cat {trusted})" ]',
    )

    roots = Path(variables(user)["SSL_CERT_FILE"]).read_text()

    assert trusted.read_text() in roots and distrusted.read_text() not in roots
