"""`bili plugin`, on config files as users have them."""

import codecs
import json
import shutil
import socket
import ssl
import stat
import subprocess
import sys

import certifi
import pytest

import certs
from bili_mitm.daemon import shared_port
from bili_mitm.errors import BiliError
from bili_mitm.plugins import folders, plans, service
from launchers.plugins import PLUGINS

SECRET = "s3cr3t0123456789"
CLAUDE_ENV = {
    "ANTHROPIC_API_KEY": SECRET,
    "HTTPS_PROXY": f"http://me:{SECRET}@proxy.test:3128",
    "ANTHROPIC_BASE_URL": f"https://gateway.test/{SECRET}/v1",
}
CONFIGS = {
    "claude": {
        ".claude/settings.json": json.dumps({"env": CLAUDE_ENV, "hooks": {"SessionStart": [{"hooks": []}]}}),
        ".claude.json": json.dumps({"mcpServers": {"other": {"env": {"KEY": SECRET}}}}, indent=2),
    },
    "codex": {
        ".codex/config.toml": f'# mine\r\n[model_providers.own]\r\nbase_url = "https://own.test/v1?key={SECRET}" # why',
        ".codex/.env": f"KEY={SECRET}",
    },
    "gemini": {
        ".gemini/settings.json": '\ufeff{\n\t// mine\n\t"ui": {"theme": "x"} /* why */\n}\n',
        ".env": f"GEMINI_API_KEY={SECRET}\n",
    },
    "opencode": {".config/opencode/opencode.jsonc": f'{{\n  "key": "{SECRET}", // mine\n}}'},
}
each_agent = pytest.mark.parametrize("name", CONFIGS)


@pytest.fixture(autouse=True)
def service_is_there(monkeypatch):
    """These tests are about the agents' files. test_service.py has the service that Gemini CLI's plugin needs."""
    monkeypatch.setattr(service.Manager, "holds", lambda *_: True)


def configure(machine, name):
    for path, text in CONFIGS[name].items():
        (machine.root / path).parent.mkdir(parents=True, exist_ok=True)
        (machine.root / path).write_bytes(text.encode())
    return machine.root / next(iter(CONFIGS[name]))


def home(machine):
    found = (path for path in machine.root.rglob("*") if not path.is_relative_to(machine.data))
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in found}


def listed(bili, name):
    return next(each for each in json.loads(bili("plugin", "list", "--json"))["plugins"] if each["subject"] == name)


@each_agent
@pytest.mark.parametrize("configured", [True, False])
def test_installing_twice_and_removing_leaves_the_home_folder_as_it_was(machine, bili, name, configured):
    if configured:
        configure(machine, name)
    before = home(machine)

    shown = bili("plugin", "install", name, "--yes")
    installed = home(machine)

    assert "installed already" in bili("plugin", "install", name) and home(machine) == installed
    assert listed(bili, name)["installed"] and listed(bili, name)["problems"] == []
    shown += bili("plugin", "remove", name, "--yes")
    assert home(machine) == before
    assert f"plugin-{name}" in shown and SECRET not in shown
    assert not listed(bili, name)["installed"] and shared_port.port() is None
    assert "not installed" in bili("plugin", "remove", name)


def test_nothing_changes_without_consent(machine, bili):
    configure(machine, "claude")
    before = home(machine)

    assert "+ env.HTTPS_PROXY" in bili("plugin", "install", "claude", "--dry-run")
    with pytest.raises(BiliError, match="--yes"):
        bili("plugin", "install", "claude")

    assert home(machine) == before


def test_a_linked_file_stays_linked_and_keeps_its_mode(machine, bili):
    link, target = configure(machine, "codex"), machine.root / "dotfiles.toml"
    link.rename(target)
    link.symlink_to(target)
    target.chmod(0o664)

    bili("plugin", "install", "codex", "--yes")

    assert link.is_symlink() and "[mcp_servers.bili]" in target.read_text()
    assert stat.S_IMODE(target.stat().st_mode) == 0o664


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (b"{,", 0o600, r"\.claude\.json: it is not JSON at line 1"),
        ("{}".encode("utf-16"), 0o600, "UTF-16"),
        (b"{}", 0o400, "read-only"),
        (b'{"mcpServers": {"bili": {}}}', 0o600, "named bili already"),
    ],
)
def test_one_file_that_cannot_be_edited_stops_all(machine, bili, content, mode, cause):
    configure(machine, "claude")
    (machine.root / ".claude.json").write_bytes(content)
    (machine.root / ".claude.json").chmod(mode)
    before = home(machine)

    with pytest.raises(BiliError, match=cause):
        bili("plugin", "install", "claude", "--yes")

    assert home(machine) == before


def test_claude_is_refused_settings_that_it_would_ignore(machine, bili):
    configure(machine, "claude").write_text("// mine\n{}")

    with pytest.raises(BiliError, match="has a comment"):
        bili("plugin", "install", "claude", "--yes")


def test_a_config_folder_that_depends_on_the_current_one_is_refused(machine, bili):
    machine.env["CODEX_HOME"] = ".codex"

    with pytest.raises(BiliError, match="is relative"):
        bili("plugin", "install", "codex", "--dry-run")


def test_a_new_gateway_is_noticed_and_taken_up_and_outlasts_the_plugin(machine, bili):
    file = configure(machine, "claude")
    bili("plugin", "install", "claude", "--yes")
    settings = json.loads(file.read_text())
    settings["env"]["ANTHROPIC_BASE_URL"] = "https://new.test"
    file.write_text(json.dumps(settings))

    assert "install claude" in listed(bili, "claude")["problems"][0]["fix"]
    bili("plugin", "install", "claude", "--yes")
    assert json.loads(file.read_text())["env"]["ANTHROPIC_BASE_URL"].endswith("~plugin-claude/https://new.test")

    bili("plugin", "remove", "claude", "--yes")
    assert json.loads(file.read_text())["env"] == CLAUDE_ENV | {"ANTHROPIC_BASE_URL": "https://new.test"}


def test_a_port_that_another_program_has_taken_is_reported_and_left(machine, bili):
    before = home(machine)
    bili("plugin", "install", "codex", "--yes")
    taken = listed(bili, "codex")["port"]

    with socket.create_server(("127.0.0.1", taken)):
        assert f"another program has port {taken}" in bili("plugin", "list")
        bili("plugin", "install", "codex", "--yes")

    assert str(taken) not in (machine.root / ".codex/config.toml").read_text()
    bili("plugin", "remove", "codex", "--yes")
    assert home(machine) == before


def test_a_copy_of_the_agents_folder_loses_its_own_plugin_and_the_original_keeps_its(machine, bili):
    configure(machine, "claude")
    bili("plugin", "install", "claude", "--yes")
    installed = home(machine)
    machine.env["CLAUDE_CONFIG_DIR"] = str(copy := shutil.copytree(machine.root / ".claude", machine.root / "work"))

    bili("plugin", "remove", "claude", "--yes")

    assert (copy / "settings.json").read_text() == CONFIGS["claude"][".claude/settings.json"]
    assert installed.items() <= home(machine).items()


@each_agent
def test_a_home_folder_that_has_moved_takes_its_plugin_along(machine, bili, name):
    configure(machine, name)
    bili("plugin", "install", name, "--yes")
    machine.env["HOME"] = str(moved := machine.root / "moved")
    moved.mkdir()
    for path in list(machine.root.glob(".*")):
        path.rename(moved / path.name)

    assert listed(bili, name)["problems"]
    bili("plugin", "install", name, "--yes")
    assert listed(bili, name)["problems"] == []
    bili("plugin", "remove", name, "--yes")

    assert {path: (moved / path).read_bytes().decode() for path in CONFIGS[name]} == CONFIGS[name]


def test_entries_whose_record_is_gone_are_not_taken_for_no_plugin(machine, bili):
    bili("plugin", "install", "claude", "--yes")
    shutil.rmtree(machine.root / ".claude/bili-plugin")

    assert "files are missing" in bili("plugin", "list")
    for action in ("install", "remove"):
        with pytest.raises(BiliError, match=r"changes\.json is missing.* out of .*settings\.json"):
            bili("plugin", action, "claude", "--yes")


def test_the_users_own_ca_joins_the_plugins_without_its_byte_order_mark(machine, bili):
    own = certs.ensure_ca(machine.root / "company", ["company.test"]).cert_file.read_bytes()
    (file := machine.root / "company.pem").write_bytes(codecs.BOM_UTF8 + own)
    machine.env["NODE_EXTRA_CA_CERTS"] = str(file)

    bili("plugin", "install", "claude", "--yes")

    trusting = ssl.create_default_context(cafile=machine.root / ".claude/bili-plugin/ca.pem")
    assert len(trusting.get_ca_certs()) == 3  # with the proxy's two


def test_gemini_is_refused_where_the_users_proxy_would_get_its_key(machine, bili):
    machine.env |= {"HTTPS_PROXY": "http://proxy.test:3128", "NO_PROXY": "corp.test"}

    with pytest.raises(BiliError, match=r"Add 127\.0\.0\.1 to NO_PROXY"):
        bili("plugin", "install", "gemini", "--yes")


def test_geminis_requests_follow_the_users_own_line_which_the_plugins_hides(machine, bili):
    configure(machine, "gemini")
    machine.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    (file := machine.root / ".env").write_text("GOOGLE_GEMINI_BASE_URL=https://old.test\n")
    bili("plugin", "install", "gemini", "--yes")

    file.write_text(file.read_text().replace("old.test", "new.test", 1))

    assert plans.plugin_for("gemini").destination("https://old.test/v1beta/x", {}) == "https://new.test/v1beta/x"
    bili("plugin", "install", "gemini", "--yes")
    assert "old.test" not in file.read_text()


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_a_plugin_from_before_tls_is_named_and_installing_again_repairs_it(machine, bili, monkeypatch, name):
    monkeypatch.setattr(service.Manager, "holds", lambda *_: False)
    configure(machine, name)
    before = home(machine)
    with monkeypatch.context() as earlier:
        earlier.setattr(PLUGINS[name], "uses_tls", False)
        earlier.setattr("bili_mitm.cli.plugins._install_service", lambda _: None)
        bili("plugin", "install", name, "--yes")

    assert "any program that takes port" in listed(bili, name)["problems"][0]["what"]
    bili("plugin", "install", name, "--yes")

    assert listed(bili, name)["problems"] == []
    bili("plugin", "remove", name, "--yes")
    assert home(machine) == before


def test_codex_keeps_the_roots_that_it_had_and_is_refused_a_variable_that_would_hide_bilis(machine, bili):
    bili("plugin", "install", "codex", "--yes")
    held = (machine.root / ".codex/bili-plugin/ca.pem").read_text()
    machine.env["CODEX_CA_CERTIFICATE"] = "company.pem"

    assert certifi.contents().strip() in held
    with pytest.raises(BiliError, match="Name your CA in SSL_CERT_FILE"):
        bili("plugin", "install", "codex", "--yes")


def test_the_subscription_notice_is_shown_before_the_user_agrees(bili):
    assert "billing block carries a per-request value" in bili("plugin", "install", "claude", "--dry-run")


@each_agent
def test_once_bili_and_its_data_are_gone_the_plugin_removes_itself(machine, bili, monkeypatch, name):
    file = configure(machine, name)
    (python := machine.root / "python").symlink_to(sys.executable)
    monkeypatch.setattr(folders, "PYTHON", (str(python),))
    bili("plugin", "install", name, "--yes")
    python.unlink()
    shutil.rmtree(machine.data)
    file.write_bytes(file.read_bytes() + b"\n")

    [script] = machine.root.rglob("start.sh")
    done = subprocess.run(["/bin/sh", script, "prompt"], env=machine.env, capture_output=True, text=True)

    assert "has removed itself" in done.stderr and done.returncode == 2
    for path, text in CONFIGS[name].items():
        assert "".join((machine.root / path).read_text().split()) == "".join(text.split())
    assert not listed(bili, name)["installed"]
