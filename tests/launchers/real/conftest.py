"""The real agents, each with a simulator that also poses as the user's own proxy and CA."""

import json
import re

import pytest

from bili_mitm.daemon import control, records
from bili_mitm.simulator import Call, Reply, Simulator
from tests.agents import harness


def shell_call(prompt, command):
    if prompt.api == "anthropic":
        return Call("Bash", {"command": command})
    if prompt.api == "gemini":
        return Call("run_shell_command", {"command": command})
    return Call("exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)")


class Agent(harness.Agent):
    def __init__(self, name, root, simulator, **options):
        super().__init__(name, root, simulator, **options)
        self.simulator = simulator

    def write(self, file, content):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return file

    def ask_through_bili(self, *options):
        """Requires that the proxy saw each request that the provider did. Returns the provider's last."""
        self.done = self.ask("Say hello.", *options)
        counted = re.findall(r"(?:spent .*? on|not counted:) (\d+) (?:side )?request", self.done.stderr)
        assert sum(map(int, counted)) == len(self.simulator.prompts) > 0, self.done.stderr
        assert self.simulator.rejections == []
        return self.simulator.prompts[-1]

    def shell(self, command, *options):
        """What a command prints in the agent's own shell tool."""
        self.simulator.model = lambda p: Reply("Done.") if p.results else Reply(calls=[shell_call(p, command)])
        return self.ask_through_bili(*options).results[-1].text


@pytest.fixture
def simulator():
    with Simulator(lambda prompt: Reply("Hello.")) as simulator:
        yield simulator


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """One proxy serves all of these tests, as it serves all of a user's launches."""
    folder = tmp_path_factory.mktemp("bili")
    yield folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BILI_DATA_DIR", str(folder))
        for record in records.running():
            control.stop(record)


@pytest.fixture
def make(tmp_path, simulator, data_dir):
    def make(name, **options):
        agent = Agent(name, tmp_path, simulator, **options)
        agent.data = data_dir
        agent.env["BILI_DATA_DIR"] = str(data_dir)
        return agent

    return make
