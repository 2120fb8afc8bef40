"""The real proxy between a client and the simulator, with a scripted model."""

import json
import re
import subprocess
import sys
from collections import deque
from itertools import pairwise
from pathlib import Path

from bili_mitm.simulator import Call, Reply
from tests.proxy.transport.running import Proxy, scratch_environment

WINDOW = 40_000
FOLDED = "<bili-block "


class Bili:
    """A proxy that can be restarted on its archive and port."""

    program = Path(__file__).with_name("settling.py")

    def __init__(self, folder, env=None, gateway=None, providers=None, **compress):
        self.folder, self.config = folder, folder / "config.json"
        sections = {"compress": {"modelContextLimit": WINDOW} | compress, "gateway": gateway, "providers": providers}
        self.config.write_text(json.dumps(sections))
        self.env = {
            "BILI_CONFIG_FILE": str(self.config),
            "BILI_REPLAY_CLOCK": "1",
            "BILI_IDLE_SECONDS": "3600",  # one that tests share may go unused for most of a run
        } | (env or {})
        self.proxy = self.start(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.proxy.stop()

    def start(self, port):
        return Proxy(self.folder, env=self.env, background_on=port, program=[self.program])

    def settle(self, *, digests=True):
        """Wait until the last reply is stored, and any digest that bili has asked for has arrived."""
        self.proxy.admin.post("/settle", params={"digests": digests}).raise_for_status()

    def restart(self):
        self.proxy.process.kill()
        self.proxy.process.wait()
        self.proxy = self.start(self.proxy.port)

    def stats(self):
        return self.proxy.admin.get("/stats").json()

    def command(self, *arguments):
        return command(self.folder, *arguments, **self.env)


def command(folder, *arguments, **env):
    env = scratch_environment(folder, BILI_DATA_DIR=str(folder / "data"), BILI_OFFLINE="1", **env)
    program = Path(sys.executable).with_name("bili")
    return subprocess.run([program, *arguments], env=env, capture_output=True, text=True, timeout=120)


class Script:
    """Gives its replies in turn, and then ends every turn. A function among them is asked for the reply."""

    def __init__(self):
        self.replies = deque()

    def add(self, *replies):
        self.replies.extend(replies)

    def __call__(self, prompt):
        reply = self.replies.popleft() if self.replies else Reply("Done.")
        return reply(prompt) if callable(reply) else reply


class Scene:
    """Its clients let bili settle after each reply. A test of what happens meanwhile turns that off."""

    settles = awaits_digests = True

    def __init__(self, bili, simulator, kind, stream=True):
        self.bili, self.simulator, self.kind, self.stream = bili, simulator, kind, stream
        self.script = simulator.model
        self.client = self.new_client()

    def new_client(self, **options):
        client = self.kind(f"{self.bili.proxy.url}/bili/{self.simulator.url}", stream=self.stream, **options)
        client.after_reply = self._settle
        return client

    def launch(self):
        """Make the client a launch of this process, which has its own list of problems. Returns its id."""
        launch = self.bili.proxy.launch()
        self.client.base = self.client.base.replace("/bili/", f"/bili/~{launch}/")
        return launch

    def _settle(self):
        if self.settles and isinstance(self.bili, Bili):
            self.bili.settle(digests=self.awaits_digests)

    def ask(self, prompt, *replies, client=None):
        self.script.add(*replies)
        return (client or self.client).ask(prompt)

    def bury(self, prompt="Read on.", files=14, name="file", client=None):
        """Read enough for all before it to be folded."""
        return self.ask(prompt, *(read(f"{name}{number}.txt", 3000) for number in range(files)), client=client)

    def bury_and_rest(self, prompt="Read on."):
        """As `bury`, with one more turn for the fold that a last digest makes due, so that the next brings none."""
        self.bury(prompt)
        self.ask("Is that all?")

    def use(self, tool, /, client=None, **arguments):
        """What the model gets from one of bili's tools."""
        self.ask("Look it up.", call(tool, **arguments), client=client)
        return self.last.results[-1].text

    @property
    def prompts(self):
        return self.simulator.prompts

    @property
    def last(self):
        return self.prompts[-1]


def call(name, /, **arguments):
    return Reply(calls=[Call(name, arguments)])


def read(name, tokens=50):
    return call("Read", file_path=name, tokens=tokens)


def blocks_in(prompt):
    return re.findall(r'<bili-block id="(b\d+)"', prompt.text)


def items_of(prompt):
    """The history that the provider got, without the cache breakpoints, which may move."""
    body = prompt.body.get("request", prompt.body)
    items = next(body[key] for key in ("messages", "input", "contents") if key in body)
    return json.loads(json.dumps(items), object_hook=_without_breakpoints)


def _without_breakpoints(value):
    if isinstance(content := value.get("content"), list):
        value["content"] = [block for block in content if "cachePoint" not in block]
    return {name: member for name, member in value.items() if name != "cache_control"}


def assert_views_only_grow(prompts):
    for before, after in pairwise(prompts):
        if blocks_in(before) == blocks_in(after):
            assert items_of(after)[: len(items_of(before))] == items_of(before)
            assert after.tools == before.tools
