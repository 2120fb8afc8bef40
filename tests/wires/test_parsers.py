"""The splitters lose no byte, whatever they are given."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bili_mitm.items import Kind
from bili_mitm.wires import rawjson, wire_for
from bili_mitm.wires.base import Purpose
from bili_mitm.wires.sse import ServerSentEvents

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
texts = st.lists(st.sampled_from(["\ud83d", "\udc00", "\\ud", "\\", '"', "é", "😀", "\0", "a", "]", "/"])).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@quick
@given(st.lists(values, max_size=5), st.sampled_from([None, 1]))
def test_an_array_splits_into_the_bytes_of_its_elements(array, indent):
    written = [json.dumps(value, indent=indent).encode() for value in array]
    body = b'{"before": 1.50, "items" : [ %b ]}' % b" ,\n".join(written)

    fields = rawjson.fields(body)

    assert [bytes(element) for element in rawjson.elements(fields["items"])] == written
    assert json.loads(rawjson.join_fields(fields)) == json.loads(body)


@quick
@given(values)
def test_what_bili_writes_reads_back_the_same(value):
    value = json.loads(json.dumps(value))

    assert rawjson.load(rawjson.dump(value)) == value


@quick
@given(st.lists(st.text(max_size=5), max_size=5), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 9))
def test_a_stream_gives_the_same_events_wherever_it_is_split(words, newline, step):
    events = [{"text": word} for word in words]
    stream = "".join(f": ping{newline}data: {json.dumps(e, ensure_ascii=False)}{newline * 2}" for e in events).encode()
    stream += b"data: {"
    framing = ServerSentEvents(named=False)
    reader = framing.frames()

    frames = [frame for at in range(0, len(stream), step) for frame in reader.feed(stream[at : at + step])]

    assert [framing.event(frame) for frame in frames] == events
    assert b"".join(frames) + reader.rest == stream


CAPTURES = Path(__file__).parents[3] / "shared/wire/captures"


@pytest.mark.skipif(not CAPTURES.is_dir(), reason="no captured requests beside the checkout")
@pytest.mark.parametrize(
    ("name", "purpose", "prompt"),
    [
        ("claude-interactive-main-turn", Purpose.TURN, "SCN:short please look at the files in this project"),
        ("claude-subagent", Purpose.TURN, "SCN:sub look"),
        ("claude-manual-compact", Purpose.COMPACTION, "SCN:tools go"),
        ("claude-title-side-request", Purpose.OTHER, None),
        ("codex-gpt55-tools", Purpose.TURN, "first task"),
        ("codex-subagent", Purpose.TURN, "task"),
        ("codex-compaction", Purpose.COMPACTION, "task"),
        ("codex-title", Purpose.OTHER, None),
        ("gemini-login-tools", Purpose.TURN, "first task"),
        ("gemini-compaction", Purpose.COMPACTION, "first prompt here"),
        ("gemini-key-router", Purpose.OTHER, None),
        ("gemini-login-router", Purpose.OTHER, None),
        ("gemini-loop-check", Purpose.OTHER, None),
    ],
)
def test_real_requests_are_told_apart_and_written_back_the_same(name, purpose, prompt):
    capture = json.loads((CAPTURES / f"{name}.json").read_text())
    wire, headers = wire_for(capture["url"]), {name.lower(): value for name, value in capture["headers"].items()}

    request = wire.read(capture["url"], headers, json.dumps(capture["body"]).encode())

    assert request.purpose is purpose
    assert json.loads(wire.write(request, request.items, ())) == capture["body"]
    prompts = filter(None, (wire.item(raw).of(Kind.PROMPT) for raw in request.items))
    assert not prompt or next(prompts)[-1].text == prompt
