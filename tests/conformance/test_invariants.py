"""Whatever happens to a conversation, in whatever order, three things hold.

Every request is valid (the simulator rejects none), a view only grows between folds, and every item that the client
sent can be had back byte for byte.
"""

import json
import random
import re

import pytest

from bili_mitm.simulator import Call, Reply
from tests.clients import contents
from tests.postgres import archive_at
from tests.scene import Scene, items_of

pytestmark = pytest.mark.slow

STEPS = 70
BREAKPOINT = re.compile(', "cache_control": {"type": "ephemeral"}|, {"cachePoint": {"type": "default"}}')


class Walk:
    def __init__(self, scene, seed):
        self.scene, self.random = scene, random.Random(seed)
        self.clients, self.prompts, self.clock = [scene.client], [], 0
        self.sent = {}  # the bytes of each item that a client has sent, by its conversation
        self.views = {id(scene.client): {}}  # for each client, the last view that each of its histories got
        scene.simulator.model = self.reply

    def reply(self, prompt):
        choose = self.random
        refs = re.findall(r'bili-block id="(b\d+)"', prompt.text) + [f"m{choose.randint(1, 60):05}" for _ in range(4)]
        calls = [
            Call("Read", {"file_path": f"{choose.random()}.txt", "tokens": choose.choice([20, 900, 4000, 4000, 9000])}),
            Call("Read", {"file_path": f"{choose.random()}.txt", "tokens": choose.choice([3000] * 15 + [60_000])}),
            Call("search_context", {"query": "keeper"}),
            Call("decompress", {"blockId": choose.choice(refs)}),
            Call(
                "compress",
                {"startId": choose.choice(refs), "endId": choose.choice(refs), "summary": f"{choose.random()}"},
            ),
        ]
        chosen = [call for call, share in zip(calls, (0.6, 0.2, 0.1, 0.1, 0.2), strict=True) if choose.random() < share]
        choose.shuffle(chosen)
        return Reply(f"Step {choose.random()}." if not chosen or choose.random() < 0.3 else "", chosen)

    def run(self):
        for _ in range(STEPS):
            client = self.random.choice(self.clients[-2:])
            moves = [self.step, self.retry, self.fork, self.rewind, self.pause, self.restart]
            self.random.choices(moves, [80, 6, 3, 4, 5, 2])[0](client)

    def step(self, client):
        if not client.history or not client.answers or not client.answers[-1].calls:
            self.prompt(client)
        first, history = len(self.scene.prompts), [json.dumps(item) for item in client.history]
        client.headers["x-bili-replay-time"] = str(self.clock)
        client.stream = self.random.random() < 0.7
        client.step()
        views = self.views[id(client)]
        earlier = next(filter(None, (views.get(tuple(history[:n])) for n in range(len(history) - 1, 0, -1))), None)
        for prompt in self.scene.prompts[first:]:
            assert_grows(earlier, prompt)
            earlier = prompt
        views[tuple(history)] = earlier
        self.sent.setdefault(client.headers["x-acp-session"], set()).update(history)

    def prompt(self, client):
        self.prompts.append(client.user(contents(f"{self.random.random()}", self.random.choice([10, 10, 2500]))))
        client.history.append(self.prompts[-1])

    def retry(self, client):
        """The reply never arrives, and the client asks again."""
        if client.answers and client.answers[-1].calls:
            client.send()
            self.step(client)

    def fork(self, client):
        self.clients.append(fork := client.fork())
        fork.answers, self.views[id(fork)] = list(client.answers), dict(self.views[id(client)])

    def rewind(self, client):
        prompts = [at for at, item in enumerate(client.history) if at and item in self.prompts]
        if prompts:
            del client.history[self.random.choice(prompts) :]
            client.answers = []

    def pause(self, _):
        self.clock += 5000

    def restart(self, _):
        self.scene.bili.restart()


def assert_grows(before, after):
    blocks = re.compile(r"<bili-block .*?</bili-block>|<bili-output of.*?</bili-output>", re.S)
    if before and blocks.findall(before.text) == blocks.findall(after.text):
        for earlier, later in zip(items_of(before), items_of(after), strict=False):
            assert later == earlier
        assert len(items_of(after)) >= len(items_of(before))


def test_any_walk_keeps_requests_valid_views_growing_and_originals_whole(start_bili, strict, dialect):
    scene = Scene(start_bili(nudgeGrowthTokens=9000), strict, dialect)
    scene.settles = False  # the invariants hold whenever a digest comes
    walk = Walk(scene, dialect.__name__)

    walk.run()

    assert all("passed `modelContextLimit`" in problem for problem in scene.bili.stats()["problems"])
    with archive_at(scene.bili.proxy.data) as archive:
        for session, items in walk.sent.items():
            lineages = map(archive.store.lineage, archive.store.of_session(session))
            rows = {row.original for lineage in lineages for row in archive.store.between(lineage, 0, 10**9)}
            stored = {BREAKPOINT.sub("", archive.store.original(row)[1].decode()) for row in rows}
            assert items <= stored
