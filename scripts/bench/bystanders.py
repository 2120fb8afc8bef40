"""What one conversation's heavy work costs the others: their median latency during it, over that just before it."""

import http.client
import json
import statistics
import subprocess
import threading
import time
from contextlib import contextmanager

from bench.histories import Anthropic
from bench.rig import BIN

MB = 1_000_000
COUNT, LEAST_PERIOD = 20, 0.5  # conversations, and the seconds between the steps of each
MOST_LOAD = 0.3  # of the proxy's time. Nearer to all of it, the bystanders would mostly wait for each other.
USUAL_PERIODS = 6
SHORTEST = 0.5  # periods: work that ends sooner is watched for so long, which is ten steps
SECRET = "an-unlikely-password-0451"


class Bystanders:
    """Small conversations that step to a timetable.

    A step is timed from when it was due, so a stall counts for every step that it holds up, and not only for the first.
    """

    def __init__(self, rig):
        self.steps, self._stopped, self._errors = [], threading.Event(), []
        histories = [Anthropic().grow_to(20_000) for _ in range(COUNT)]
        for history in histories:
            rig.to_bili().post(history)
        client = rig.to_bili()
        step = statistics.median(client.post(history, next_body(history))[0] for history in histories) / 1000
        self.period, began = max(LEAST_PERIOD, COUNT * step / MOST_LOAD), time.monotonic()
        self._threads = [
            threading.Thread(target=self._converse, args=(rig.to_bili(), history, began + self.period * at / COUNT))
            for at, history in enumerate(histories, 1)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for thread in self._threads:
            thread.join()
        assert not self._errors, self._errors

    def _converse(self, client, history, due):
        try:
            while due < time.monotonic() or not self._stopped.is_set():
                body = next_body(history)
                time.sleep(max(0, due - time.monotonic()))
                client.post(history, body)
                self.steps.append((due, (time.monotonic() - due) * 1000))
                due += self.period
        except Exception as error:
            self._errors.append(error)

    def between(self, start, end):
        return [milliseconds for due, milliseconds in self.steps if start <= due < end]


def next_body(history):
    history.grow("No change.")
    return history.body()


def measure(rig, work, prepare=lambda: None):
    """`prepare` runs between the usual steps and those that count."""
    with Bystanders(rig) as bystanders:
        usual_seconds, shortest = USUAL_PERIODS * bystanders.period, SHORTEST * bystanders.period
        time.sleep(usual_seconds + 1)
        usual_end = time.monotonic()
        prepare()
        began = time.monotonic()
        work()
        took = time.monotonic() - began
        time.sleep(max(0, shortest - took))
    usual = statistics.median(bystanders.between(usual_end - usual_seconds, usual_end))
    during = bystanders.between(began, began + max(took, shortest))
    return (
        f"{statistics.median(during) / usual:.1f} times the usual {usual:.1f} ms; "
        f"the slowest of {len(during)} steps {max(during):.0f} ms; the work took {took:.2f} s; "
        f"{COUNT / bystanders.period:.0f} steps a second"
    )


def command(rig, *arguments):
    done = subprocess.run([BIN / "bili", *arguments], env=rig.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def search(rig, history):
    """As a launched agent's MCP server asks for it."""
    [record] = (rig.folder / "data/proxies").glob("*.json")
    call = {"name": "search_context", "arguments": {"query": "DB_PASSWORD"}, "meta": {"threadId": name(history)}}
    connection = http.client.HTTPConnection("127.0.0.1", rig.port)
    secret = json.loads(record.read_text())["secret"]
    connection.request("POST", "/__bili/tool", json.dumps(call), {"Authorization": f"Bearer {secret}"})
    assert SECRET.encode() in (answer := connection.getresponse().read()), answer


def name(history):
    return history.headers["x-acp-session"]


@contextmanager
def large_history(rig, size):
    """Yields a history that bili has not seen, and a function that sends it. It is forgotten afterwards."""
    history = Anthropic().grow_to(size)
    body = history.body()
    yield history, lambda: rig.to_bili().post(history, body)
    command(rig, "forget", name(history), "--yes")


def cases(rig, settle, size, only=""):
    """The name and figures of each case whose name has `only` in it. `settle` waits until the proxy has no work."""
    for case, work, prepare in _cases(rig, size):
        if only in case:
            settle(rig)
            yield case, measure(rig, work, prepare or (lambda: None))
        else:  # a later case may need what it leaves
            for step in filter(None, (prepare, work)):
                step()


def _cases(rig, size):
    large, capsule = f"{size / MB:g} MB", rig.folder / "capsule.json"
    searcher = Anthropic().grow_to(50_000)
    searcher.grow(f"DB_PASSWORD={SECRET}")
    rig.to_bili().post(searcher)

    def running(*arguments):
        return lambda: command(rig, *arguments), None

    with large_history(rig, size) as (history, send):
        yield f"a first sight of {large}", send, None
        command(rig, "export", name(history), "--format", "capsule", "--output", capsule)
    with large_history(rig, size) as (_, send):
        yield f"a search, with {large} of another's text unindexed", lambda: search(rig, searcher), send
    yield "a prune with nothing to delete", *running("prune", "--older-than", "9999d", "--yes")
    yield f"an import of {large}", *running("import", capsule)
    archive = f"{(rig.folder / 'data/archive.sqlite3').stat().st_size / MB:.0f} MB"
    yield f"a forget of {large}, in an archive of {archive}", *running("forget", name(history), "--yes")
    yield "a forget of one secret, in the same archive", *running("forget", "--match", SECRET, "--yes")
