"""Makes the README's picture of the page: `.venv/bin/python -m scripts.make_screenshot docs/page.png`.

A scripted model works on bili's own source, through the real proxy and the simulator. Only the clock is made up.
"""

import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from playwright.sync_api import sync_playwright

from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.simulator import Call, Reply, Simulator
from tests.clients import Anthropic, Gemini, Responses
from tests.page.browsing import launch, link, start_client
from tests.scene import Bili, Script

ROOT = Path(__file__).parents[1]
SOURCES = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "bili_mitm").rglob("*.py"))
FOLLOW_UPS = [
    "Good. Keep the retry budget at three, and check the other callers.",
    "Now run the tests, and fix whatever that broke.",
    "Does the same thing happen on the Responses wire?",
    "Write that up for the changelog.",
]
DIGEST = (
    "Goal: a retried request must hit the prompt cache. Found: the retry moves the last breakpoint, so the prefix "
    "differs. Decided: keep the retry budget at three. Open: the other callers, and the Responses wire."
)
WORK = [  # the project, the agent and its client, the first prompt, and how many files are read
    ("/src/docs-site", "gemini", Gemini, "Check every link in the reference pages", 12),
    ("/src/docs-site", "claude", Anthropic, "Rewrite the install guide for uv", 40),
    ("/src/billing", "codex", Responses, "Why is the invoice total off by a cent?", 30),
    ("/src/billing", "claude", Anthropic, "Move the webhooks to the new queue", 90),
    ("/src/proxy", "codex", Responses, "Review the stream parser for split characters", 60),
    ("/src/proxy", "claude", Anthropic, "Add a --json flag to the reports", 25),
    ("/src/proxy", "claude", Anthropic, "Find out why a retried request misses the prompt cache, and fix it", 260),
]


class Day:
    def __init__(self, bili, simulator):
        self.bili, self.simulator, self.random = bili, simulator, random.Random(3)
        self.now, self.times = 0.0, []
        simulator.clock = lambda: self.now
        simulator.summariser = lambda _: Reply(DIGEST)

    def converse(self, project, agent, kind, prompt, files):
        client = start_client(self.bili.proxy, self.simulator, kind, agent=agent, project=project)
        names = [self.random.choice(SOURCES) for _ in range(files)]
        client.outputs = {name: (ROOT / name).read_text() for name in names}
        while names:
            reads = self.random.randint(12, 30)
            some, names = names[:reads], names[reads:]
            calls = (Reply(calls=[Call("Read", {"file_path": name})], thinking="Next, its callers.") for name in some)
            self.simulator.model.add(*calls, Reply(f"The cause is in {some[-1]}. I have changed it; the tests pass."))
            client.history.append(client.user(prompt))
            while self.step(client):
                pass
            prompt = self.random.choice(FOLLOW_UPS)
            self.now += self.random.choice([40, 90, 150, 700])

    def step(self, client):
        self.now += self.random.uniform(4, 25)
        self.times.append(self.now)
        client.headers["x-bili-replay-time"] = str(self.now)
        return client.step().calls

    def backdate(self):
        self.bili.stats()  # waits for the last turn's bookkeeping
        times = [(int(time.time() - self.now + moment), row) for row, moment in enumerate(self.times, 1)]
        last = "SELECT max(time) FROM samples WHERE conversation = branches.conversation"
        with closing(sqlite3.connect(self.bili.proxy.data / FILE)) as database, database:
            database.executemany("UPDATE samples SET time = ? WHERE id = ?", times)
            database.execute(f"UPDATE branches SET updated = ({last})")


def fill(bili):
    with Simulator(Script()) as simulator:
        day = Day(bili, simulator)
        for work in WORK:
            day.converse(*work)
        day.backdate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        bili = Bili(Path(folder), modelContextLimit=200_000)
        try:
            fill(bili)
            tab = launch(playwright).new_page(viewport={"width": 1280, "height": 860})
            tab.goto(link(bili.proxy))
            tab.locator("#list a").first.click()
            tab.locator(".row").first.wait_for()
            tab.screenshot(path=sys.argv[1])
        finally:
            bili.proxy.stop()
