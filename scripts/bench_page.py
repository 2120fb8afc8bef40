"""How long the page takes in Chromium on large archives: `.venv/bin/python -m scripts.bench_page`.

Each case is timed from the address, in a new tab, until its content has been painted, and is also given as a ratio to
opening a conversation of ten steps in the same run.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from bili_mitm.archive import Archive
from bili_mitm.archive.ledger import Course, Sample
from bili_mitm.config import Config
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.models import counting
from bili_mitm.search.finder import Search
from bili_mitm.wires import WIRES
from scripts.bench.histories import Anthropic, readings
from tests.page.browsing import launch, link
from tests.proxy.transport.running import Proxy

URL = "http://localhost/v1/messages"
STRIDE = 50  # steps for each request that goes through the engine. The chart still gets a point for every step.
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
TEXTS = readings()


def converse(engine, steps, output, project="/project"):
    history, wire, ledger = Anthropic(), WIRES["anthropic"], engine.archive.ledger
    history.readings = TEXTS
    for done in range(0, steps, STRIDE):
        for _ in range(stride := min(STRIDE, steps - done)):
            history.grow(output())
        request = wire.read(URL, history.headers, history.body())
        turn = engine.begin(wire, request, Origin(URL, history.headers, Config(), "claude", project)).turn
        block = max((block.number for block in turn.layout.blocks), default=0)
        sample = Sample(
            int(time.time()), turn.snapshot.history_size, turn.attempt.size, turn.attempt.size * 9 // 10, block
        )
        with engine.archive.writing():
            for _ in range(stride):
                ledger.note(turn.branch.id, sample, Course())
    return turn.branch.conversation


def fill(folder, steps, conversations):
    def source(characters):
        return lambda: next(TEXTS)[1][:characters]

    folder.mkdir(mode=0o700)
    with Archive(folder) as archive:
        engine = Engine(archive, counting.Counter())
        for number in range(conversations):
            converse(engine, 1, source(100), f"/project-{number % 100}")
        huge = "\n".join(next(TEXTS)[1] for _ in range(2000))[:5_000_000]
        names = {
            "small": converse(engine, 10, source(1000)),
            "long": converse(engine, steps, source(1000)),
            "huge": converse(engine, 1, lambda: huge),
        }
        Search.of(archive).catch_up()
    return names


def cases(names, steps, conversations):
    """Each with its address, and what must be on the page."""
    whole = (".plot svg", ".row")
    return {
        "A conversation of 10 steps": (f"/c/{names['small']}", whole),
        f"One of {steps:,} steps": (f"/c/{names['long']}", whole),
        "Its blocks": (f"/c/{names['long']}/blocks", (".plot svg", ".node")),
        f"The list of {conversations:,} conversations": ("/", ("#list a",)),
        "An original of 5 MB, whole": (f"/c/{names['huge']}/m00003", (".lazy",)),
        "A search of all that": ("/search?q=return+the+value", ("article.hit",)),
    }


def opening(context, address, selectors):
    tab = context.new_page()
    began = time.perf_counter()
    tab.goto(address, wait_until="commit")
    tab.wait_for_function("(all) => all.every((one) => document.querySelector(one))", arg=list(selectors))
    tab.evaluate(PAINTED)
    seconds = time.perf_counter() - began
    tab.close()
    return seconds


def measure(proxy, timed, runs):
    with sync_playwright() as playwright:
        context = launch(playwright).new_context(bypass_csp=True)  # which forbids Playwright's own waiting
        opening(context, link(proxy), ["#list a"])
        rounds = [
            [opening(context, f"{proxy.url}/__bili/#{place}", selectors) for place, selectors in timed.values()]
            for _ in range(runs)
        ]
    return dict(zip(timed, map(median, zip(*rounds, strict=True)), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--conversations", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        names = fill(Path(folder, "data"), args.steps, args.conversations)
        proxy = Proxy(Path(folder))
        try:
            figures = measure(proxy, cases(names, args.steps, args.conversations), args.runs)
        finally:
            proxy.stop()
    print("| Opening | Seconds | Ratio |\n|---|--:|--:|")
    for name, seconds in figures.items():
        print(f"| {name} | {seconds:.2f} | {seconds / next(iter(figures.values())):.1f} |")


if __name__ == "__main__":
    main()
