"""`bili run` with real programs. The simulator poses as the user's own proxy and CA, or as a local model."""

import json
import os
import shutil
import sys
from pathlib import Path

import certifi
import pytest

from bili_mitm.simulator import Reply, Simulator
from launchers import roots

TOOL = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}
BODY = json.dumps({"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hi."}], "tools": [TOOL]})
PATH = "/v1/chat/completions"
PRINT = ".then((reply) => reply.text()).then(console.log)"
ASK = """
    const { hostname, port, protocol, pathname: path } = new URL(process.argv[1]);
    const { request } = await import(protocol.slice(0, -1));
    request({ hostname, port, path, method: "POST" }, (reply) => reply.pipe(process.stdout)).end(BODY);
"""
HTTPX_POST = f"httpx.post(sys.argv[1], content={BODY!r}, timeout=None)"
CLIENTS = {
    "curl": ["curl", "-sS", "-d", BODY],
    "httpx": [sys.executable, "-c", f"import httpx, sys; print({HTTPX_POST}.text)"],
    "requests": [sys.executable, "-c", f"import requests, sys; print(requests.post(sys.argv[1], {BODY!r}).text)"],
    "fetch": ["node", "-e", f"fetch(process.argv[1], {{method: 'post', body: {BODY!r}}}){PRINT}"],
    "request": ["node", "--input-type=module", "-e", ASK.replace("BODY", repr(BODY))],
    "Request": ["node", "-e", f"fetch(new Request(process.argv[1], {{method: 'POST', body: {BODY!r}}})){PRINT}"],
}


@pytest.fixture(scope="module")
def simulator():
    with Simulator(lambda _: Reply("Hello.")) as simulator:
        yield simulator


@pytest.fixture
def run(machine, simulator):
    def run(*command, **variables):
        simulator.prompts.clear()
        own = {"HTTPS_PROXY": simulator.proxy_url, "SSL_CERT_FILE": str(simulator.ca_file), "PATH": os.environ["PATH"]}
        return machine.start("run", "--", *command, env=own | variables).communicate(timeout=60)

    return run


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_request_to_a_provider_or_a_local_model_gets_bilis_tools(run, simulator, client, local):
    output, said = run(*CLIENTS[client], (simulator.url if local else "https://api.deepseek.com") + PATH)

    assert "Hello." in output, said
    assert "search_context" in simulator.prompts[0].tools
    assert " on 1 request," in said


def test_a_base_url_in_the_environment_is_followed_to_any_host(run, simulator):
    run("sh", "-c", f"curl -sS -d '{BODY}' $OPENAI_BASE_URL/chat/completions", OPENAI_BASE_URL="https://own.test/v1")

    assert simulator.prompts[0].url == f"https://own.test{PATH}"
    assert "search_context" in simulator.prompts[0].tools


@pytest.mark.parametrize("client", ["curl", "httpx", "requests"])
def test_another_host_is_reached_with_the_users_roots_and_named_at_the_end(run, simulator, client):
    output, said = run(*CLIENTS[client], f"https://own.test{PATH}")

    assert "Hello." in output, said
    assert simulator.prompts[0].raw == BODY.encode()
    assert "requests to own.test passed unread" in said and "mitm.domains" in said


def test_a_program_with_roots_of_its_own_is_told_what_to_do(run):
    _, said = run("curl", "-sS", "--cacert", certifi.where(), "https://api.deepseek.com/")

    assert "refused bili's certificate for api.deepseek.com" in said and "bili ca install" in said


def test_an_api_that_cannot_be_folded_is_named(run, simulator):
    assert "Ollama" in run(*CLIENTS["curl"], f"{simulator.url}/api/chat")[1]


@pytest.mark.parametrize("own", [{}, {"SSL_CERT_FILE": "gone.pem", "REQUESTS_CA_BUNDLE": "", "CURL_CA_BUNDLE": "gone"}])
def test_bilis_ca_never_stands_alone_where_a_variable_replaces_the_roots(machine, own):
    env = machine.launch("run", "other", env=own).agent["env"]

    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        bundle = Path(env[name]).read_text()
        assert Path(env["NODE_EXTRA_CA_CERTS"]).read_text() in bundle and certifi.contents().strip() in bundle


def test_each_variable_keeps_the_roots_that_it_had(tmp_path):
    shutil.copy(certifi.where(), hashed := tmp_path / "0a1b2c3d.0")
    own = {"SSL_CERT_DIR": str(tmp_path), "CURL_CA_BUNDLE": __file__}

    variables = roots.variables(own, "+".join)

    assert variables["SSL_CERT_FILE"].endswith(f"{certifi.where()}+{hashed}")
    assert variables["CURL_CA_BUNDLE"] == variables["REQUESTS_CA_BUNDLE"] == __file__


def test_the_command_keeps_its_arguments_its_node_options_and_its_status(machine):
    run = machine.launch("run", "--", "bin/other", "--help", "--", "x", env={"NODE_OPTIONS": "--no-warnings"})
    run.tell("exit 7")

    assert run.agent["args"] == ["--help", "--", "x"]
    assert run.agent["env"]["NODE_OPTIONS"].startswith("--no-warnings --require ")
    assert run.wait() == 7


def test_an_agent_that_bili_knows_gets_its_own_launcher(machine):
    assert machine.launch("run", "--", "bin/claude").agent["args"][0].startswith("--settings=")


@pytest.mark.parametrize(
    ("args", "message"), [([], "name a command"), (["--"], "name a command"), (["--", "nothing"], "`nothing`")]
)
def test_a_missing_command_is_one_line(machine, args, message):
    run = machine.start("run", *args)

    [line] = run.finish().splitlines()

    assert message in line
    assert run.returncode == 1
