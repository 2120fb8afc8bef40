"""Kills the proxy at seeded moments of a conversation, and checks what is left."""

import random
import sqlite3
from collections import Counter
from contextlib import closing

import httpx

from bili_mitm.archive import Archive
from bili_mitm.archive.store import NO_LIMIT
from bili_mitm.simulator import Simulator
from tests.clients import WIRES, Refused, fact
from tests.faults.rig import Sabotaged
from tests.proxy.transport.servers import PATIENCE
from tests.scene import WINDOW, Scene, call, items_of, read

# About how many calls and returns each takes.
STEPS = {
    "store": 3000,
    "fold": 30_000,
    "store a fold": 1500,
    "hidden round": 20_000,
    "store a round": 2000,
    "splice": 500,
    "pass a reply": 100,
    "account": 3000,
    "index": 10_000,
}
MOST_STEPS_TO_A_KILL = 200


def model(prompt):
    """It has no state, so a retried request gets the same answer. After every third file it searches."""
    files = [result for result in prompt.results if result.name == "Read"]
    number = int(files[-1].text.partition("keeper of file")[2].split()[0]) + 1 if files else 0
    if number and not number % 3 and prompt.results[-1].name == "Read":
        return call("search_context", query=f"keeper of file{number - 3}", limit=1)
    return read(f"file{number}.txt", 3000)


def run(folder, seeds):
    """The seeds of one wire share a conversation, and all share an archive. Returns the kills at each stage."""
    bili, kills = Sabotaged(folder, mode="engine"), Counter()
    try:
        with Simulator(model, window=WINDOW) as simulator:
            scenes = [Scene(bili, simulator, wire) for wire in WIRES]
            for scene in scenes:
                scene.client.history.append(scene.client.user("Read all the files."))
            for seed in seeds:
                stage, scene = list(STEPS)[seed % len(STEPS)], scenes[seed % len(WIRES)]
                seen = kill(scene, f"{stage}:{random.Random(seed).randrange(STEPS[stage])}")
                check_archive(bili.proxy.data)
                bili.restart()
                check_retry(scene, seen)
                assert simulator.rejections == bili.stats()["problems"] == [], seed
                kills[stage] += 1
            for scene in (scene for scene in scenes if scene.client.answers):
                check_originals(scene)
    finally:
        bili.proxy.stop()
    return kills


def reconnect(scene):
    scene.client.base = scene.new_client().base
    scene.prompts.clear()


def kill(scene, trap):
    """Work until the proxy dies. Returns what the provider has seen of the request that was under way."""
    scene.bili.set_trap(trap)
    for _ in range(MOST_STEPS_TO_A_KILL):
        reconnect(scene)
        try:
            scene.client.step()
        except (httpx.TransportError, Refused):
            break
    assert scene.bili.proxy.process.wait(PATIENCE) == -9
    return list(scene.prompts)


def check_archive(folder):
    with closing(sqlite3.connect(f"file:{folder}/archive.sqlite3?mode=ro", uri=True)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []


def check_retry(scene, seen):
    reconnect(scene)
    scene.client.step()
    if seen:
        assert (items_of(scene.prompts[0]), scene.prompts[0].tools) == (items_of(seen[0]), seen[0].tools)
    check_originals(scene)


def check_originals(scene):
    """Every file that the client has sent is in the archive, under a ref that no gap precedes."""
    with Archive(scene.bili.proxy.data) as archive:
        [branch] = archive.store.of_session(scene.client.headers["x-acp-session"])
        rows = archive.store.between(archive.store.lineage(branch), 0, NO_LIMIT)
        stored = b"".join(archive.store.original(row.original)[1] for row in rows).decode()
    assert [row.ref for row in rows] == list(range(1, len(rows) + 1))
    assert all(fact(f"file{number}.txt") in stored for number in range(len(scene.client.answers) - 1))
