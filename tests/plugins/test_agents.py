"""The real agents, started by their plain commands with no proxy running, after `bili plugin install`."""

import json
import os
import re
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from bili_mitm.daemon import records, shared_port
from bili_mitm.simulator import Reply, Simulator
from tests.agents import dialects
from tests.agents.harness import MORE_PROGRAMS, WINDOW, Agent
from tests.agents.session import FACT, FOLDED, LOGS, QUESTION, TASK, Session
from tests.daemon.machine import eventually
from tests.plugins.conftest import service_manager

pytestmark = pytest.mark.agents

MORE = pytest.mark.more_agents
SLOW = pytest.mark.skipif(not MORE_PROGRAMS["opencode"].exists(), reason="slow, so it runs with the further agents")


class Gemini(dialects.Gemini):
    def bili(self, tool, **arguments):
        return dialects.calling(f"mcp_bili_{tool}", arguments)


class OpenCode(dialects.OpenCode):
    def bili(self, tool, **arguments):
        return dialects.calling(f"bili_{tool}", arguments)


@pytest.fixture
def simulator():
    with Simulator(lambda _: Reply("Hello."), window=WINDOW) as simulator:
        yield simulator


@pytest.fixture
def make(tmp_path, simulator, monkeypatch):
    with ExitStack() as stack:

        def make(name, *, login=False):
            agent = stack.enter_context(Agent(name, tmp_path, simulator, login=login, direct=True))
            monkeypatch.setenv("BILI_DATA_DIR", str(agent.data))
            (tmp_path / "bin").mkdir()
            agent.env["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{agent.env['PATH']}"
            stack.enter_context(service_manager(tmp_path / "bin", agent.env))
            return agent

        yield make


def plugin(agent, action):
    done = agent.bili("plugin", action, agent.name, "--yes")
    assert done.returncode == 0, done.stderr


def requests_through_bili():
    return sum(json.loads(proxy.call("GET", "/__bili/stats?spending=no"))["requests"] for proxy in records.running())


def tools_of_bili(prompt):
    return [name for name in prompt.tools if name.endswith("search_context")]


@pytest.mark.parametrize(
    ("dialect", "login"),
    [
        pytest.param(dialects.Claude(), True, id="Claude-login"),
        pytest.param(dialects.Codex(), True, id="Codex-login"),
        pytest.param(Gemini(), True, id="Gemini-login"),
        pytest.param(dialects.Claude(), False, id="Claude", marks=SLOW),
        pytest.param(dialects.Codex(), False, id="Codex", marks=SLOW),
        pytest.param(Gemini(), False, id="Gemini", marks=SLOW),
        pytest.param(OpenCode(), False, id="OpenCode", marks=MORE),
        pytest.param(OpenCode("openai/gpt-5.5"), True, id="OpenCode-login", marks=MORE),
        pytest.param(OpenCode("deepseek/deepseek-v4-pro"), False, id="OpenCode-chat", marks=MORE),
    ],
)
def test_the_plain_command_folds_and_so_does_the_launcher_with_the_same_tools(make, simulator, dialect, login):
    agent = make(dialect.name, login=login)
    session = Session(dialect, agent, simulator)
    plugin(agent, "install")

    *_, surveyed, searched = session.ask(TASK, [*session.survey(LOGS[:10]), session.search()])

    assert FOLDED in surveyed.text and FACT not in surveyed.text
    assert FACT in searched.results[-1].text
    assert agent.bili("sessions").stdout.splitlines()[1].split()[3:5] == [agent.name, agent.project.name]

    agent.bili("stop")
    agent.direct, before = False, len(simulator.prompts)
    [launched] = session.ask(QUESTION, [session.search()])

    assert FACT in launched.results[-1].text
    assert tools_of_bili(launched) == tools_of_bili(searched)
    assert requests_through_bili() == len(simulator.prompts) - before
    assert agent.name == "gemini" or shared_port.proxy_on(shared_port.port()) is None  # its service stays

    plugin(agent, "remove")
    assert agent.changed_settings() == []


def test_claude_sends_each_run_to_its_own_gateway_and_its_commands_get_the_users_variables(make, simulator):
    claude = make("claude")
    claude.env["ANTHROPIC_BASE_URL"] = "https://first.test/api"
    plugin(claude, "install")
    command = dialects.calling("Bash", {"command": 'echo "$HTTPS_PROXY $ANTHROPIC_BASE_URL ${https_proxy-none}"'})
    simulator.model = lambda prompt: Reply("Done.") if prompt.results else command

    claude.env["ANTHROPIC_BASE_URL"] = "https://second.test"
    claude.ask("Show them.")

    assert {prompt.url.partition("?")[0] for prompt in simulator.prompts} == {"https://second.test/v1/messages"}
    assert simulator.prompts[-1].results[-1].text.startswith(f"{simulator.proxy_url} https://second.test none")
    assert requests_through_bili() == len(simulator.prompts)


@SLOW
def test_claude_leaves_by_the_proxy_in_its_settings_with_a_new_ca_and_after_a_crash(make, simulator):
    claude = make("claude")
    own = {name: claude.env.pop(name) for name in ("HTTPS_PROXY", "NODE_EXTRA_CA_CERTS")}
    claude.env["HTTP_PROXY"] = "http://127.0.0.1:9"
    del claude.env["SSL_CERT_FILE"]
    (claude.home / ".claude/settings.json").write_text(json.dumps({"env": own}))
    plugin(claude, "install")
    assert claude.bili("ca", "rotate", "--yes").returncode == 0

    def model(prompt):
        if len(simulator.prompts) == 1:
            records.running()[0].process().kill()
        return Reply("Still here.")

    simulator.model = model

    assert "Still here." in claude.ask("Say hello.").stdout
    assert requests_through_bili() == 1


@pytest.mark.parametrize(
    "name",
    [*(pytest.param(n, marks=SLOW) for n in ("claude", "codex", "gemini")), pytest.param("opencode", marks=MORE)],
)
def test_under_passthrough_the_plugin_adds_no_tools(make, simulator, name):
    agent = make(name)
    agent.ask("Say hello.")
    plain = max(simulator.prompts, key=lambda prompt: prompt.tokens)
    simulator.prompts.clear()
    plugin(agent, "install")

    done = agent.bili("--passthrough", name, *agent.profile.flags, "Say hello.")

    observed = max(simulator.prompts, key=lambda prompt: prompt.tokens)
    assert "passthrough: observed" in done.stderr
    assert observed.tools == plain.tools and "search_context" not in observed.text


@SLOW
def test_codex_follows_a_login_that_came_after_the_plugin(make, simulator):
    codex = make("codex", login=True)
    login = (codex.home / ".codex/auth.json").rename(codex.home / "later.json")
    plugin(codex, "install")
    login.rename(codex.home / ".codex/auth.json")

    codex.ask("Say hello.")

    assert simulator.prompts[-1].url == "https://chatgpt.com/backend-api/codex/responses"


@pytest.mark.parametrize(
    ("name", "login", "gateway"),
    [
        ("codex", True, False),
        pytest.param("codex", False, False, marks=SLOW),
        pytest.param("claude", True, False, marks=SLOW),
        pytest.param("claude", False, True, marks=SLOW),
    ],
)
def test_no_prompt_or_key_goes_to_another_program_on_the_port(make, simulator, name, login, gateway):
    agent = make(name, login=login)
    agent.env |= {"CLAUDE_CODE_MAX_RETRIES": "0"} | ({"ANTHROPIC_BASE_URL": "https://gateway.test"} if gateway else {})
    plugin(agent, "install")

    with Stranger(shared_port.port()) as stranger:
        done = agent.run(*["--bare"] * gateway, *agent.profile.flags, "Say hello.")  # that runs no hook

    assert gateway or "another program has port" in done.stdout + done.stderr
    assert stranger.received or not (login or gateway)
    assert not re.search(rb"(?i)dummy|bearer|say hello", stranger.received)


@MORE
def test_opencode_sends_nothing_to_a_program_that_takes_the_port_in_the_middle_of_a_turn(make, simulator):
    opencode = make("opencode")
    plugin(opencode, "install")
    steps = [dialects.calling("bash", {"command": "touch waiting; until [ -e taken ]; do sleep 0.1; done"})]
    simulator.model = lambda prompt: steps.pop() if steps and prompt.tools else Reply("Done.")

    with ThreadPoolExecutor() as pool:
        run = pool.submit(opencode.run, *opencode.profile.flags, "Say hello.")
        eventually((opencode.project / "waiting").exists)
        opencode.bili("stop")
        with Stranger(shared_port.port()) as stranger:
            (opencode.project / "taken").touch()
            assert "Done." in run.result().stdout

    assert stranger.received and b"dummy" not in stranger.received


@SLOW
def test_gemini_logs_in_through_the_port_that_its_service_holds_while_no_proxy_runs(make, simulator):
    gemini = make("gemini", login=True)
    plugin(gemini, "install")
    gemini.bili("stop")

    with pytest.raises(OSError, match="in use"):
        Stranger(shared_port.port())

    assert "Hello." in gemini.ask("Say hello.").stdout
    assert requests_through_bili() == len(simulator.prompts)


@MORE
def test_opencode_goes_straight_to_the_provider_when_bili_cannot_start(make, simulator):
    opencode = make("opencode")
    plugin(opencode, "install")

    with Stranger(shared_port.port()) as stranger:
        assert "Hello." in opencode.ask("Say hello.").stdout

    assert stranger.received == b""
    assert not [name for prompt in simulator.prompts for name in prompt.headers if "bili" in name]


@SLOW
def test_gemini_says_so_where_a_projects_dotenv_hides_the_plugins(make, simulator):
    gemini = make("gemini")
    plugin(gemini, "install")
    (gemini.project / ".env").write_text("DEBUG_LEVEL=1\n")

    done = gemini.ask("Say hello.")

    assert "bili is bypassed" in done.stderr
    assert tools_of_bili(simulator.prompts[-1]) == []


@SLOW
def test_gemini_works_with_a_key_alone_and_its_commands_get_no_base_url(make, simulator):
    gemini = make("gemini")
    settings = json.loads((file := gemini.home / ".gemini/settings.json").read_text())
    del settings["security"]["auth"]
    file.write_text(json.dumps(settings))
    plugin(gemini, "install")
    command = dialects.calling("run_shell_command", {"command": "echo url=$GOOGLE_GEMINI_BASE_URL."})
    simulator.model = lambda prompt: Reply("Done.") if prompt.results else command

    gemini.ask("Show it.")

    assert "url=." in simulator.prompts[-1].results[-1].text
    assert requests_through_bili() == len(simulator.prompts)


class Stranger(socketserver.TCPServer):
    """Keeps the start of whatever it is sent, and refuses it."""

    allow_reuse_address = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), None)
        self.received = b""
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request, _):
        self.received += (opening := request.recv(65536))
        if opening.startswith(b"CONNECT"):
            request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            self.received += request.recv(65536)
        request.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
