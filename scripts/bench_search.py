"""Measures `search_context` through the engine: recall of questions and of exact facts, and its time at scale.

--longmemeval holds LongMemEval-S questions (Di Wu et al., MIT), one gzipped JSON object a file.
--transcripts holds agent conversations as gzipped JSON Lines: a header, then {"role", "text", "calls", "id"} a line.
The ranking was tuned on every other file of each, from the first; the rest are the check.
"""

import argparse
import gzip
import json
import random
import re
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext
from itertools import cycle
from pathlib import Path
from statistics import mean, median, quantiles

import psutil
import tiktoken
from bench.gateways import cpu_seconds

from bili_mitm.archive import Archive
from bili_mitm.config import Config
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.location import USER, Schema
from bili_mitm.models import counting
from bili_mitm.search.finder import Search
from bili_mitm.wires import WIRES
from tests import postgres

URL = "http://localhost/v1/chat/completions"
HALVES = ("tuning", "check")
# A number, hash, path or identifier, but not the line number that a tool puts before a line.
VALUE = re.compile(r"(?<![\w./-])(?!\d+[\t\u2192:])(?=[\w./-]*(?:\d|[a-z][A-Z]|[_/]))\w[\w./-]{2,60}\w(?![\w/-])", re.A)
NEARBY_WORD = re.compile(r"\b(?=\w*[^\W\d])\w{3,}")
EACH_SIDE, REACH, FEWEST_WORDS = 3, 100, 4


class Conversation:
    """A history that has been through the engine, and so is stored and folded."""

    def __init__(self, engine, messages):
        body = {"model": "gpt-5", "messages": messages, "tools": [{"type": "function", "function": {"name": "run"}}]}
        wire = WIRES["chat"]
        request = wire.read(URL, {}, json.dumps(body).encode())
        self.engine, self.turn = engine, engine.begin(wire, request, Origin(URL, {}, Config())).turn
        assert not self.turn.problems, self.turn.problems

    def search(self, query):
        return self.engine.call_tool(self.turn.branch.id, "search_context", {"query": query}).text

    def texts(self):
        """Those of the folded items, and those of all."""
        every, live = (
            [self.turn.history.item(at).text for at in range(len(self.turn.history))],
            set(self.turn.shape.live),
        )
        return [text for at, text in enumerate(every) if at not in live], every


@contextmanager
def conversation(messages, server=None):
    """In a new archive: a SQLite file, or else on a PostgreSQL server."""
    url = server and server.new_database()
    with tempfile.TemporaryDirectory() as folder:
        with Archive(Schema(url, USER) if url else Path(folder), urgent=True) as archive:
            yield Conversation(Engine(archive, counting.Counter()), messages)
        if url:
            server.drop_database(url)


def files(folder, halves):
    every = sorted(folder.glob("*.gz"))
    return [(HALVES[at % 2], path) for at, path in enumerate(every) if HALVES[at % 2] in halves]


def report(name, outcomes):
    for label in [*(half for half in HALVES if half in dict(outcomes)), "all"]:
        found = [ok for half, ok in outcomes if label in (half, "all")]
        print(f"{name}, {label}: {sum(found)} of {len(found)} ({sum(found) / len(found):.1%})")


def questions(folder, halves, results, server):
    outcomes = []
    for half, path in files(folder, halves):
        asked = json.loads(gzip.decompress(path.read_bytes()))
        dated = sorted(zip(asked["haystack_dates"], asked["haystack_sessions"], strict=True), key=lambda pair: pair[0])
        turns = [turn for _, session in dated for turn in session]
        messages = [{"role": turn["role"], "content": turn["content"]} for turn in turns]
        with conversation([*messages, {"role": "user", "content": asked["question"]}], server) as stored:
            results.append(stored.search(asked["question"]))
        shown = map(int, re.findall(r'<bili-quote ref="m(\d+)"', results[-1]))
        outcomes.append((half, any(turns[ref - 1].get("has_answer") for ref in shown)))
    report("An evidence turn is shown", outcomes)


def transcript(path, mark=""):
    """As chat messages. The mark makes each copy of a transcript differ from the others."""
    messages = []
    for record in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()[1:]):
        message = {"role": record["role"], "content": record.get("text", "") + mark}
        calls = [
            {"id": call["id"] + mark, "function": {"name": call["name"], "arguments": json.dumps(call["input"])}}
            for call in record.get("calls", ())
        ]
        message |= {"tool_call_id": record["id"] + mark} if record["role"] == "tool" else {}
        messages.append(message | {"reasoning_content": record.get("thinking", ""), "tool_calls": calls})
    return messages


def facts(texts):
    """Each value with the words that stand before and after it, once for each place where it stands."""
    for text in texts:
        for value in VALUE.finditer(text):
            before = NEARBY_WORD.findall(text[max(0, value.start() - REACH) : value.start()])[1:]
            after = NEARBY_WORD.findall(text[value.end() : value.end() + REACH])[:-1]  # the outermost may be cut
            query = " ".join(nearby := before[-EACH_SIDE:] + after[:EACH_SIDE])
            if len(nearby) >= FEWEST_WORDS and value[0] not in query:
                yield value[0], query


def drawn(texts, count, seed):
    """Each distinct value is as likely as any other."""
    places, draw = defaultdict(list), random.Random(seed)
    for value, query in facts(texts):
        places[value].append(query)
    return [(value, draw.choice(places[value])) for value in draw.sample(sorted(places), min(count, len(places)))]


def exact_facts(folder, halves, count, seed, results, server):
    outcomes, decidable = [], []
    for half, path in files(folder, halves):
        with conversation(transcript(path), server) as stored:
            folded, every = stored.texts()
            rivals = Counter(query for _, query in set(facts(every)))
            for value, query in drawn(folded, count, seed):
                results.append(stored.search(query))
                outcomes.append((half, value in results[-1]))
                decidable += outcomes[-1:] if rivals[query] <= 5 else []
    report("The value is shown", outcomes)
    report("The same, where the query's words surround at most five different values", decidable)


def at_scale(folder, size, seed, asked, count, server):
    messages, wanted, total = [], [], 0
    for copy, (_, path) in enumerate(cycle(every := files(folder, HALVES))):
        messages += (added := transcript(path, f" {copy}"))
        texts = [message["content"] for message in added]
        wanted += drawn(texts, 8, seed) if copy < len(every) else []
        total += sum(map(count, texts)) + sum(count(c["function"]["arguments"]) for m in added for c in m["tool_calls"])
        if total >= size:
            break
    with conversation(messages, server) as stored:
        archive, started = stored.engine.archive, time.perf_counter()
        search = Search.of(archive)
        batches = [timed(search.index_some, server=server)]
        while batches[-1][0]:
            batches.append(timed(search.index_some, server=server))
        print(f"{total:,} tokens in {len(messages):,} messages, indexed in {time.perf_counter() - started:.0f} s")
        text = sum(len(text.encode()) for text in stored.texts()[1])
        for_each_kb = sum(processor for *_, processor in batches) / text * 1000
        print(f"A slice of indexing: {spread(batches)}; {for_each_kb:.2f} ms of processor time for each KB")
        times = [timed(stored.search, query, server=server) for query in [*(query for _, query in wanted), *asked]]
        print(f"{len(times)} searches: {spread(times)}; the first {times[0][1]:.0f} ms")
        shown = sum(value in result for (value, _), (result, *_) in zip(wanted, times, strict=False))
        print(f"The value is shown for {shown} of the {len(wanted)} that ask for one")
        print(f"On disk, with the index: {disk_bytes(archive, server) / text:.2f} times {text / 1e6:.0f} MB of text")


def disk_bytes(archive, server):
    if server:
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return archive.database.rows(query)[0][0]
    archive.database.rows("PRAGMA wal_checkpoint(TRUNCATE)")
    return archive.database.path.stat().st_size


def timed(work, *arguments, server=None):
    """What the work gives, and its milliseconds by the clock and of processor time, the server's included."""
    before, started, running = server_seconds(server), time.perf_counter(), time.process_time()
    result = work(*arguments)
    wall, own = time.perf_counter() - started, time.process_time() - running
    return result, wall * 1000, (own + server_seconds(server) - before) * 1000


def server_seconds(server):
    return cpu_seconds(psutil.Process(server.process.pid)) if server else 0


def spread(runs):
    _, wall, processor = zip(*runs, strict=True)
    clock = f"median {median(wall):.0f} ms, p95 {quantiles(wall, n=20)[-1]:.0f} ms"
    return f"{clock} (processor time: mean {mean(processor):.0f} ms)"  # a server's comes in ticks of 10 ms


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--longmemeval", type=Path)
    parser.add_argument("--transcripts", type=Path)
    parser.add_argument("--half", choices=HALVES, help="measure recall on one half only")
    parser.add_argument("--facts", type=int, default=40, help="for each transcript; 0 leaves them out")
    parser.add_argument("--tokens", type=int, default=20_000_000, help="of the timed conversation; 0 leaves it out")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--postgres", action="store_true", help="start a PostgreSQL server, and keep the archives there"
    )
    options = parser.parse_args()
    if not (options.longmemeval or options.transcripts):
        parser.error("give --longmemeval, --transcripts or both")
    with postgres.Server({}) if options.postgres else nullcontext() as server:
        measure(options, server)


def measure(options, server):
    halves, results, asked = [options.half] if options.half else HALVES, [], []
    encoding = tiktoken.get_encoding("o200k_base")

    def count(text):
        return len(encoding.encode_ordinary(text))

    if options.longmemeval:
        questions(options.longmemeval, halves, results, server)
        asked = [
            json.loads(gzip.decompress(path.read_bytes()))["question"] for _, path in files(options.longmemeval, halves)
        ]
    if options.transcripts and options.facts:
        exact_facts(options.transcripts, halves, options.facts, options.seed, results, server)
    if sizes := list(map(count, results)):
        print(f"A result: median {median(sizes):.0f} tokens, at most {max(sizes)}")
    if options.transcripts and options.tokens:
        at_scale(options.transcripts, options.tokens, options.seed, asked, count, server)


if __name__ == "__main__":
    main()
