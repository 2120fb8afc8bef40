"""bili in a `mitmdump -s` of the user's, with mitmproxy's own CA."""

import re
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from mitmproxy.io import read_flows_from_paths

import bili_mitm
from tests import clients
from tests.proxy.transport.running import eventually, scratch_environment
from tests.proxy.transport.servers import PATIENCE
from tests.scene import FOLDED, WINDOW, call, command, read

SCRIPT = Path(bili_mitm.__file__).with_name("addon.py")


def invocation(folder, *options):
    (folder / "config.json").write_text(f'{{"compress": {{"modelContextLimit": {WINDOW}}}}}')
    env = scratch_environment(
        folder,
        BILI_DATA_DIR=str(folder / "data"),
        BILI_CONFIG_FILE=str(folder / "config.json"),
        BILI_OFFLINE="1",
        PYTHONUNBUFFERED="1",
    )
    argv = [Path(sys.executable).with_name("mitmdump"), "--listen-host", "127.0.0.1", "-p", "0", "-s", SCRIPT]
    return [*argv, *options], env


@contextmanager
def mitmdump(folder, *options):
    (argv, env), output = invocation(folder, *options), folder / "output"
    with output.open("w") as file, subprocess.Popen(argv, env=env, stdout=file, stderr=file) as process:
        try:
            eventually(lambda: "bili is folding" in output.read_text() or process.poll() is not None)
            assert process.poll() is None, output.read_text()
            yield "http://" + re.search(r"listening at (127\.0\.0\.1:\d+)", output.read_text())[1]
        finally:
            process.terminate()
    assert "Traceback" not in output.read_text(), output.read_text()


def fold_and_search(client, simulator):
    simulator.model.add(*(read(f"file{number}.txt", 3000) for number in range(14)))
    simulator.model.add(call("search_context", query="keeper of file0"))
    assert client.ask("Read on.") == "Done."
    assert FOLDED in simulator.prompts[-1].text
    assert clients.fact("file0.txt") in simulator.prompts[-1].results[-1].text


def test_as_a_base_url_it_folds_into_the_users_archive(tmp_path, strict):
    with mitmdump(tmp_path) as url:
        fold_and_search(clients.Anthropic(f"{url}/bili/{strict.url}"), strict)
        assert clients.HTTP.get(f"{url}/__bili/health").json()["ok"]
        assert clients.HTTP.get(f"{url}/__bili/health", headers={"Origin": "http://evil.test"}).status_code == 403

    assert clients.fact("file0.txt") in command(tmp_path, "search", "keeper of file0").stdout


@pytest.mark.parametrize("http2", [False, True])
def test_as_a_proxy_it_follows_mitmproxys_options_and_leaves_it_the_clients_flows(tmp_path, strict, monkeypatch, http2):
    options = ["--mode", f"upstream:{strict.proxy_url}", "--set", f"ssl_verify_upstream_trusted_ca={strict.ca_file}"]
    with mitmdump(tmp_path, *options, "--set", "connection_strategy=lazy", "-w", tmp_path / "flows") as url:
        trust = ssl.create_default_context(cafile=tmp_path / ".mitmproxy/mitmproxy-ca-cert.pem")
        with httpx.Client(proxy=url, verify=trust, trust_env=False, http2=http2, timeout=PATIENCE) as through:
            monkeypatch.setattr(clients, "HTTP", through)
            fold_and_search(clients.Anthropic("https://api.anthropic.com"), strict)
            other = through.get("https://api.anthropic.com/elsewhere")

    *asked, last = read_flows_from_paths([tmp_path / "flows"])
    assert {flow.request.url for flow in asked} == {"https://api.anthropic.com/v1/messages"}
    assert all(b"Read on." in flow.request.content and FOLDED not in flow.request.text for flow in asked)
    assert last.response.content == other.content


@pytest.mark.parametrize(
    ("options", "variables", "reason"),
    [
        ([], {"ALL_PROXY": "socks5://127.0.0.1:1"}, "bili cannot start: ALL_PROXY names a SOCKS proxy"),
        (["--set", "stream_large_bodies=1m"], {}, "cannot work with stream_large_bodies"),
    ],
)
def test_where_it_cannot_work_mitmproxy_ends_with_the_reason(tmp_path, options, variables, reason):
    argv, env = invocation(tmp_path, *options)

    done = subprocess.run(argv, env=env | variables, capture_output=True, text=True, timeout=PATIENCE)

    assert done.returncode == 1 and reason in done.stdout + done.stderr
