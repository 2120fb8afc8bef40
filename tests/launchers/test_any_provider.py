"""What OpenCode, Pi and Aider have in common. The agents are fakes; the proxy is real."""

import json
import subprocess

import pytest

from bili_mitm.wires import wire_for
from launchers.agent import FETCH_HOOK


@pytest.mark.parametrize(
    "command",
    [
        *("opencode --version", "opencode --print-logs auth login", "opencode models", "pi -v", "pi --list-models"),
        *("pi --agent-dir own install npm:x", "aider --help", "aider --list-models=gpt"),
    ],
)
def test_housekeeping_runs_untouched_and_without_a_word(machine, command):
    run = machine.launch(*command.split())

    assert run.agent["args"] == command.split()[1:]
    assert "HTTPS_PROXY" not in run.agent["env"]
    assert run.finish() == ""


@pytest.mark.parametrize("args", [["attach", "http://localhost:1"], ["run", "--attach=http://localhost:1", "Hi."]])
def test_a_client_of_another_opencode_runs_without_bili_and_says_so(machine, args):
    assert "runs outside this launch" in machine.launch("opencode", *args).finish()


@pytest.mark.parametrize("name", ["opencode", "pi", "aider"])
def test_a_launch_keeps_its_arguments_and_every_exemption_but_a_providers(machine, name):
    run = machine.launch(name, "Fix the models list", env={"NO_PROXY": "corp.test,.deepseek.com,openrouter.ai"})

    assert run.agent["args"][-1] == "Fix the models list"
    assert run.agent["env"]["no_proxy"] == "corp.test,localhost,127.0.0.1,::1"
    assert run.proxy.port == machine.proxies()[0].port
    assert run.finish().startswith("bili: no model request came through")


@pytest.mark.parametrize(
    ("args", "env", "folder"),
    [([], {}, ".pi/agent"), ([], {"PI_CODING_AGENT_DIR": "~/own"}, "own"), (["--agent-dir", "own"], {}, "project/own")],
)
def test_pis_settings_give_the_users_proxy_and_whether_it_compacts(prepare, args, env, folder):
    files = {f"{folder}/settings.json": json.dumps({"httpProxy": "http://own.test", "compaction": {"enabled": False}})}

    pi = prepare("pi", *args, env=env, files=files)

    assert pi.effective_env["HTTPS_PROXY"] == "http://own.test"
    assert not pi.compacts()


def test_the_fetch_hook_routes_what_a_wire_reads():
    paths = ["v1/messages?beta=true", "v1/messages/count_tokens", "responses", "responses/compact", "chat/completions"]
    paths += ["m:generateContent", "m:streamGenerateContent?alt=sse", "messages", "embeddings", "x?y=/responses"]
    paths += ["publishers/anthropic/models/m:rawPredict", "model/claude/invoke", "model/m/converse-stream"]
    urls = [f"https://own.test/{path}" for path in paths]
    script = f"""
        globalThis.fetch = async (url) => console.log(url);
        require({json.dumps(str(FETCH_HOOK))});
        for (const url of {json.dumps(urls)}) fetch(url, {{ method: "POST" }});
        fetch("http://localhost:8787/bili/{urls[0]}", {{ method: "POST" }});
    """

    sent = subprocess.check_output(["env", "BILI_PREFIX=bili/", "node", "-e", script], text=True).split()

    assert sent == [*(f"bili/{url}" if wire_for(url) else url for url in urls), f"bili/{urls[0]}"]
