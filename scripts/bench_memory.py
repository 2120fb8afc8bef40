"""Measures project memory: what one search finds, its time in a large project, a first request, and `bili import`.

--transcripts holds agent conversations, as for bench_search.py. --exam holds a JSON list of questions for some of them,
under the same names, each with the spans of text that are its "evidence". Without these folders nothing is measured.
"""

import argparse
import json
import resource
import tempfile
import time
import uuid
from contextlib import contextmanager
from itertools import count, cycle
from pathlib import Path
from statistics import median, quantiles

import tiktoken
from bench_search import URL, drawn, timed, transcript

from bili_mitm.archive import Archive
from bili_mitm.config import Config
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.items import estimate_tokens
from bili_mitm.models import counting
from bili_mitm.replay import logs
from bili_mitm.replay.importing import Importer
from bili_mitm.wires import WIRES

PROJECT, ROOM = "bench", 2000
TOKENS_EACH = 50_000


@contextmanager
def engine():
    with tempfile.TemporaryDirectory() as folder, Archive(Path(folder)) as archive:
        yield Engine(archive, counting.Counter())


def send(engine, messages, session="", memory="project"):
    """Returns the branch."""
    body = {"model": "gpt-5", "messages": messages, "tools": [{"type": "function", "function": {"name": "run"}}]}
    wire, headers = WIRES["chat"], {"x-acp-session": session or uuid.uuid4().hex}
    request = wire.read(URL, {}, json.dumps(body).encode())
    turn = engine.begin(wire, request, Origin(URL, headers, Config(memory=memory), project=PROJECT)).turn
    assert not turn.problems, turn.problems
    return turn.branch.id


def search(engine, branch, query, scope="project"):
    return engine.call_tool(branch, "search_context", {"query": query, "scope": scope}).text


def flat(text):
    return " ".join(text.split())


def recall(transcripts, exam):
    encoding, shown, sizes = tiktoken.get_encoding("o200k_base"), [], []
    with engine() as stored:
        for path in (papers := sorted(exam.glob("*.json"))):
            send(stored, transcript(transcripts / f"{path.stem}.jsonl.gz"))
        branch = send(stored, [{"role": "user", "content": "Hello."}])
        for question in (question for path in papers for question in json.loads(path.read_text())):
            tokens = encoding.encode(search(stored, branch, question["question"]), disallowed_special=())
            result = flat(encoding.decode(tokens[:ROOM]))
            shown.append(any(flat(span) in result for span in question["evidence"]))
            sizes.append(len(tokens))
    print(f"The evidence is within {ROOM:,} tokens for {sum(shown)} of {len(shown)} ({sum(shown) / len(shown):.1%})")
    print(f"A result: median {median(sizes):.0f} tokens, at most {max(sizes)}")


def pieces(transcripts):
    """Conversations of about `TOKENS_EACH`, without end. Each copy of a transcript differs from the others."""
    for copy, path in enumerate(cycle(sorted(transcripts.glob("*.gz")))):
        piece, tokens = [], 0
        for message in transcript(path, f" {copy}"):
            if message["role"] == "assistant" and tokens >= TOKENS_EACH:
                yield piece
                piece, tokens = [{"role": "user", "content": f"Go on with {uuid.uuid4().hex}."}], 0
            piece.append(message)
            tokens += estimate_tokens(message["content"] + json.dumps(message["tool_calls"]))


def as_log(messages, path, day):
    """In Pi's form, which is the nearest to chat messages."""
    records = [{"type": "session", "id": path.stem, "cwd": PROJECT, "timestamp": time.strftime("%F", time.gmtime(day))}]
    for message in messages:
        calls = [
            {
                "type": "toolCall",
                "id": c["id"],
                "name": c["function"]["name"],
                "arguments": json.loads(c["function"]["arguments"]),
            }
            for c in message.get("tool_calls", ())
        ]
        said = {"content": [{"type": "text", "text": message["content"]}, *calls], "api": "chat"}
        role = {"role": message["role"].replace("tool", "toolResult"), "toolCallId": message.get("tool_call_id")}
        records.append({"type": "message", "message": said | role})
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def at_scale(transcripts, exam, conversations):
    with engine() as stored:
        importer, size, seconds, facts = Importer(stored.archive, ()), 0, 0.0, []
        for number, messages in zip(range(1, conversations + 1), pieces(transcripts), strict=False):
            path = as_log(
                messages, stored.archive.database.path.with_name(f"{number}.jsonl"), 86400 * (10_000 + number)
            )
            started = time.process_time()
            importer.add(path, logs.read(path, {}), {})
            stored.search.catch_up()
            size, seconds = size + path.stat().st_size, seconds + time.process_time() - started
            path.unlink()
            facts += drawn([message["content"] for message in messages], 2, 1) if number <= 40 else []
            if number % max(1, conversations // 4) == 0:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                print(
                    f"Imported and indexed {size / 1e6:.0f} MB in {seconds:.0f} s of processor time; peak RSS {peak:,}"
                )
        asked = [
            question["question"] for path in sorted(exam.glob("*.json")) for question in json.loads(path.read_text())
        ]
        searches(stored, transcripts, [*asked[::2], *(query for _, query in facts)])
        first_requests(stored)


def searches(stored, transcripts, queries):
    """From a long conversation that takes a step before each, as a model's would."""
    messages, times = transcript(sorted(transcripts.glob("*.gz"))[0], " own"), {"": [], "project": []}
    messages.append({"role": "user", "content": "Go on."})
    branch = send(stored, messages, "own")
    print(f"The project's first search: {timed(search, stored, branch, 'hello')[2]:.0f} ms of processor time")
    for number, query in enumerate(queries):
        messages += [{"role": "assistant", "content": f"Step {number}."}, {"role": "user", "content": "Go on."}]
        send(stored, messages, "own")
        for scope in sorted(times, reverse=bool(number % 2)):
            times[scope].append(timed(search, stored, branch, query, scope)[2])
    for scope, ms in times.items():
        print(
            f"Searching the {scope or 'conversation'}: median {median(ms):.0f} ms, p95 {quantiles(ms, n=20)[-1]:.0f} ms"
        )


def first_requests(stored):
    times, numbers = {"off": [], "project": []}, count()
    for memory in [*times] * 40:
        if memory == "off":  # so that the project has recent conversations to tell of
            send(stored, [{"role": role, "content": uuid.uuid4().hex} for role in ("user", "assistant", "user")])
        times[memory].append(
            timed(send, stored, [{"role": "user", "content": f"Task {next(numbers)}."}], "", memory)[2]
        )
    print(f"A first request: median {median(times['off']):.1f} ms, and with memory {median(times['project']):.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--transcripts", type=Path, required=True)
    parser.add_argument("--exam", type=Path, required=True)
    parser.add_argument("--conversations", type=int, default=2000, help="of the timed project; 0 leaves it out")
    parser.add_argument("--no-recall", action="store_true", help="only take the times")
    options = parser.parse_args()
    if not (options.transcripts.is_dir() and options.exam.is_dir()):
        print("Skipped: the transcripts or the questions are not there.")
        return
    if not options.no_recall:
        recall(options.transcripts, options.exam)
    if options.conversations:
        at_scale(options.transcripts, options.exam, options.conversations)


if __name__ == "__main__":
    main()
