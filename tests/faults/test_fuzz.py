"""Damaged input is passed on or refused with a reason. BILI_FUZZ=100 tries a hundred times as much of it."""

import json
import os
from base64 import b64decode, b64encode
from contextlib import suppress
from random import Random

import pytest

from bili_mitm.archive import Archive
from bili_mitm.config import Compress, Config
from bili_mitm.conversations import replies
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.models import counting
from bili_mitm.replay import batch
from bili_mitm.simulator import Call, Reply, eventstream
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires import wire_for
from bili_mitm.wires.rawjson import MALFORMED
from bili_mitm.wires.refusals import classify
from tests.clients import Anthropic, Responses
from tests.faults.mutation import mutated, mutated_line
from tests.replay.logs import PIXEL, WRITERS
from tests.scene import read

SMALL_WINDOW = Config(compress=Compress(model_context_limit=4000))
CALLS = {
    "compress": {"content": [{"startId": "m00002", "endId": "m00005", "summary": "Read two.", "topic": "files"}]},
    "decompress": {"blockId": "m00003", "full": True, "lines": "2-9", "pattern": "keeper", "page": 1},
    "search_context": {"query": "keeper", "limit": 3, "role": "tool", "tool": "Read", "range": "m00001-m00009"},
    "acp_status": {"scope": "all"},
}
REPEATED = [" ", "\n", "1", "a.", "\\", "<summary>", "Deferred tool namespaces:", "length is 1 requested 1 tokens ("]
REPEATED += ["--- Newly Discovered Project Context ---\n", "*** Add File: a\n"]


def seeds(count):
    return map(Random, range(count * int(os.environ.get("BILI_FUZZ", 1))))


@pytest.fixture
def engine(tmp_path):
    with Archive(tmp_path) as archive:
        yield Engine(archive, counting.Counter())


def worked(kind, simulator):
    """A client that has talked straight to the provider."""
    client = kind(simulator.url)
    client.history.append(client.image(PIXEL))
    simulator.model.add(*(read(f"file{number}.txt", 800) for number in range(6)))
    client.go_on()
    client.history.append(client.user("Go on."))
    return client


def begin(engine, client, body, config):
    wire, url = wire_for(client.path()), client.base + client.path()
    return engine.begin(wire, wire.read(url, {}, json.dumps(body).encode()), Origin(url, {}, config)).turn


def test_a_history_with_a_damaged_item_is_stored_and_folded(wire, strict, engine, caplog):
    client, folded = worked(wire, strict), 0
    for random in seeds(20):
        history = [client.user(f"Seed {random.random()}"), *mutated(client.history, random)]
        try:
            turn = begin(engine, client, client.body() | {client.items_key: history}, SMALL_WINDOW)
        except MALFORMED:  # the body's splitter may refuse it, and it is then sent unchanged
            continue
        assert turn.problems == [], caplog.text
        with suppress(*MALFORMED):
            assert isinstance(json.loads(turn.attempt.body), dict)
            folded += bool(turn.layout.blocks)
    assert folded > 15


def test_a_damaged_body_is_refused_or_written_back_the_same(dialect):
    client = dialect("")
    client.history = [client.user("One."), client.user("Two.")]
    wire, taken = wire_for(client.path()), 0
    for random in seeds(100):
        body = mutated(client.body(), random)
        with suppress(*MALFORMED):
            request = wire.read(client.path(), {}, json.dumps(body).encode())
            if request.items:
                assert json.loads(wire.write(request, request.items, ())) == body
                taken += 1
    assert taken > 50


def test_any_item_can_be_read(dialect, strict):
    client = worked(dialect, strict)
    wire = wire_for(client.path())
    for random in seeds(200):
        item = wire.item(json.dumps(mutated(random.choice(client.history), random)).encode())
        for part in item.parts:
            assert all(text.encode() is not None for text in (part.text, part.name, part.call_id, part.fingerprint))


def damaged(wire, stream, random):
    if wire.framing.content_type == "text/event-stream":
        return mutated_line(stream.decode(), random, "data: ").encode()
    frames = [(headers[":event-type"], payload) for headers, payload in eventstream.messages(stream)]
    name, payload = frames[at := random.randrange(len(frames))]
    if name == "chunk":
        event = json.dumps(mutated(json.loads(b64decode(payload["bytes"])), random))
        frames[at] = name, {"bytes": b64encode(event.encode()).decode()}
    elif isinstance(payload := mutated(payload, random), dict):
        frames[at] = name, payload
    return b"".join(eventstream.message(*frame) for frame in frames)


@pytest.mark.parametrize("hidden", [frozenset(), frozenset({"search_context"})])
def test_a_damaged_stream_passes_byte_for_byte_unless_it_hides_a_call(dialect, strict, hidden):
    client = dialect(strict.url)
    client.history.append(client.user("Begin."))
    strict.model.add(Reply("Two 鷺.", [Call("Read", {"file_path": "a"}), Call("search_context", {"query": "b"})]))
    wire, sound, failures = wire_for(client.path()), client.post().content, []
    for random in seeds(100):
        stream, reply, step = damaged(wire, sound, random), wire.reply(hidden), random.randint(5, 900)
        passing = wire.stream(reply, lambda *failure: failures.append(failure))
        reply.begin()

        passed = b"".join(passing.feed(stream[at : at + step]) for at in range(0, len(stream), step))
        passed += passing.closing()

        assert passed if hidden else passed == stream
    assert [error for _, error in failures if not isinstance(error, MALFORMED)] == []


@pytest.mark.parametrize("tool", CALLS)
def test_any_arguments_get_an_answer_or_a_reason(tool, strict, engine):
    client = worked(Anthropic, strict)
    branch = begin(engine, client, client.body(), Config()).branch
    for random in seeds(100):
        try:
            answer = engine.call_tool(branch.id, tool, mutated(CALLS[tool], random)).text
        except ToolError as error:
            answer = str(error)
        assert answer


@pytest.mark.parametrize("unit", REPEATED, ids=range(len(REPEATED)))
def test_no_text_takes_quadratic_time(unit, strict, engine):
    """On half a megabyte, that would take minutes, and the test would run out of time."""
    text = "<" + unit * (2**19 // len(unit))
    client, wire = worked(Responses, strict), wire_for("/responses")
    for item in client.history[2:4]:
        item |= {"output": text} if "output" in item else {"name": "read_file", "arguments": json.dumps({"cmd": text})}
    client.history[:0] = [{"role": "developer", "content": text}, client.user(text)]

    turn = begin(engine, client, client.body(), SMALL_WINDOW)

    assert turn.layout.blocks and not turn.problems
    assert replies.ending_of([wire.item(json.dumps({"role": "assistant", "content": text}).encode())])
    assert classify(413, text)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_damaged_log_is_replayed_as_far_as_it_goes(writer, tmp_path):
    path = writer().turn(files=1, tokens=20).compacts().turn(files=1, tokens=20).save(tmp_path)
    sound, replayed = path.read_text(), 0
    for random in seeds(8):
        path.write_text(mutated_line(sound, random))
        replayed += bool(batch.replay(path, Config(), tmp_path, lambda _: None).runs)
    assert replayed > 4
