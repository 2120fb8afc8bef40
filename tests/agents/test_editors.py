"""The processes that editors start, driven over the protocols that editors speak to them."""

import json
import re
import subprocess
import threading
from contextlib import contextmanager
from itertools import count

import pytest

from bili_mitm.simulator import Reply, Simulator
from tests.agents.harness import BILI, Agent
from tests.agents.terminal import on_request

pytestmark = pytest.mark.agents

PROMPT, ANSWER = "Name the bird by the bridge.", "A heron."
PATIENCE_SECONDS = 120


class Editor:
    """Exchanges lines of JSON with a process. Any other line on its output would break an editor, and fails here."""

    def __init__(self, process):
        self.process, self.heard, self._ids = process, [], count(1)

    def send(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def until(self, wanted):
        for line in self.process.stdout:
            self.heard.append(message := json.loads(line))
            if wanted(message):
                return message
        pytest.fail(f"the agent has ended: {self.heard}")

    def call(self, method, **params):
        self.send(jsonrpc="2.0", id=(number := next(self._ids)), method=method, params=params)
        return self.until(lambda message: message.get("id") == number and "method" not in message)["result"]


@contextmanager
def editing(agent, *command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=agent.project, env=agent.env, text=True, **pipes) as process:
        (timer := threading.Timer(PATIENCE_SECONDS, process.terminate)).start()
        try:
            yield (editor := Editor(process))
        finally:
            process.terminate()
            timer.cancel()
    assert ANSWER in "".join(re.findall(r'"text": "([^"]*)"', json.dumps(editor.heard))), editor.heard[-3:]
    assert [row.agent for row in agent.conversations()] == [agent.name]


@pytest.fixture
def simulator():
    with Simulator(lambda prompt: Reply(ANSWER)) as simulator:
        yield simulator
    assert simulator.rejections == []


def wrapper(agent, command):
    """The script that the user names in the extension's settings."""
    (script := agent.home / "wrapper").write_text(f'#!/bin/sh\nexec {BILI} {command} "$@"\n')
    script.chmod(0o700)
    return script


def test_claude_codes_extension_runs_its_own_binary_through_a_wrapper(tmp_path, simulator):
    protocol = ("--output-format", "stream-json", "--verbose", "--input-format", "stream-json")
    with Agent("claude", tmp_path, simulator, login=True) as agent:
        agent.env["CLAUDE_CODE_ENTRYPOINT"] = "claude-vscode"
        with editing(agent, wrapper(agent, "run --"), agent.program, *protocol) as editor:
            editor.send(type="control_request", request_id="1", request={"subtype": "initialize"})
            editor.until(lambda message: message["type"] == "control_response")
            editor.send(type="user", message={"role": "user", "content": [{"type": "text", "text": PROMPT}]})
            editor.until(lambda message: message["type"] == "result")

    assert any("mcp__bili__decompress" in prompt.tools for prompt in simulator.prompts)


def test_codexs_extension_runs_the_app_server_through_a_wrapper(tmp_path, simulator):
    with (
        Agent("codex", tmp_path, simulator, login=True) as agent,
        editing(agent, wrapper(agent, "codex"), "app-server", "--analytics-default-enabled") as editor,
    ):
        editor.call("initialize", clientInfo={"name": "codex_vscode", "version": "1"})
        editor.send(method="initialized")
        thread = editor.call("thread/start", cwd=str(agent.project))["thread"]["id"]
        editor.call("turn/start", threadId=thread, input=[{"type": "text", "text": PROMPT}])
        editor.until(lambda message: message.get("method") == "turn/completed")


@on_request
@pytest.mark.parametrize(("name", "argument"), [("gemini", "--acp"), ("opencode", "acp")])
def test_an_editor_starts_the_launcher_as_its_acp_agent(tmp_path, simulator, name, argument):
    with Agent(name, tmp_path, simulator) as agent, editing(agent, *agent.command(argument)) as editor:
        editor.call("initialize", protocolVersion=1, clientCapabilities={})
        session = editor.call("session/new", cwd=str(agent.project), mcpServers=[])["sessionId"]
        done = editor.call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": PROMPT}])

    assert done["stopReason"] == "end_turn"
