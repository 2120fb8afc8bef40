"""Claude on Vertex and Bedrock: their URLs, their envelopes, and AWS's binary event stream."""

import base64
import json
from dataclasses import replace
from random import Random

import pytest
from botocore.eventstream import EventStreamBuffer

from bili_mitm import wording
from bili_mitm.items import Kind, Quoted
from bili_mitm.simulator import Call, Reply
from bili_mitm.simulator import eventstream as providers
from bili_mitm.wires import WIRES, eventstream, wire_for
from bili_mitm.wires.base import Purpose
from bili_mitm.wires.refusals import Reason, classify
from tests.clients import CLOUDS, HTTP, Anthropic, Bedrock, Converse, VertexClaude, contents

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3d4e5f6"
BLOCK = [
    '<bili-block id="b1" refs="m00002-m00003">\nm00003 Read a.txt\n</bili-block>',
    Quoted(f'<bili-output of="b1">\n{contents("a.txt", 2000)}\n</bili-output>'),
]


def begun(kind, base="http://provider", **options):
    client = kind(base, **options)
    client.history.append(client.user("Begin."))
    return client


def read(client, body=None):
    url = client.base + client.path()
    return wire_for(url), wire_for(url).read(url, {}, json.dumps(body or client.body()).encode())


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize("stream", [True, False])
def test_the_url_gives_the_model_and_a_question_goes_to_another(strict, kind, stream):
    client = begun(kind, strict.url, stream=stream)
    client.model = "claude-opus-4-5@20251101" if kind is VertexClaude else ARN
    wire, request = read(client)
    assert (request.model, request.stream) == (client.model, stream)

    url, body = wire.question(request, client.base + client.path(), "claude-haiku-4-5", "Be brief.", ["Say it."])

    assert wire.item(wire.read_reply(HTTP.post(url, content=body).content).items()[0]).text.endswith("Done.")
    assert (strict.prompts[-1].model, strict.prompts[-1].said) == ("claude-haiku-4-5", ["Say it."])


def test_what_is_not_a_conversation_with_claude_is_left_alone():
    for path in ("/model/amazon.titan-embed-text-v2%3A0/invoke", "/model/chain/invoke", "/guardrail/a/version/1/apply"):
        assert wire_for(f"https://bedrock-runtime.us-east-1.amazonaws.com{path}") is None
    for kind, model in ((Bedrock, ARN), (Converse, "arn:aws:bedrock:us-east-1:123456789012:prompt/ABCDEFGHIJ")):
        client = begun(kind)
        client.model = model
        assert read(client, begun(Converse).body())[1].purpose is Purpose.OTHER


def test_a_name_that_a_customer_chose_does_not_make_a_subscription():
    assert not read(begun(Anthropic, "https://coding-team.services.ai.azure.com/anthropic"))[1].subscription


@pytest.mark.parametrize("kind", [Bedrock, Converse])
@pytest.mark.parametrize(("model", "hours"), [("claude-opus-5-5", 2), ("claude-sonnet-4-20250514-v1:0", 0)])
def test_the_last_block_gets_a_breakpoint_that_lasts_as_long_as_the_model_allows(strict, kind, model, hours):
    client = begun(kind, strict.url)
    client.model = f"us.anthropic.{model}"
    wire, request = read(client)
    request = replace(request, settled_for_an_hour=True)

    for last in ("One.", "Two."):
        client.history = [client.user(last)]
        body = wire.write(request, ["Begin.", *BLOCK, *read(client)[1].items], wording.tools())
        assert HTTP.post(client.base + client.path(), content=body).status_code == 200

    assert body.count(b'"1h"') == hours
    assert strict.prompts[-1].cached_tokens > 2000


@pytest.mark.parametrize("kind", [Bedrock, Converse])
def test_usage_can_be_overstated_in_the_binary_stream(strict, kind):
    client = begun(kind, strict.url)
    wire, response = read(client)[0], client.post()
    reply = wire.read_reply(response.content)

    raised = wire.framing.rewritten(response.content, lambda event: reply.overstated(event, 368_000))

    usage = wire.read_reply(raised).usage
    assert reply.usage.input == strict.prompts[-1].tokens and usage.input + usage.output == 368_000


def test_a_converse_message_reads_as_the_same_messages_one():
    keyed = [
        {"toolResult": {"toolUseId": "a", "status": "error", "content": [{"json": {"exit": 1}}]}},
        {"document": {"name": "notes", "source": {"text": "Notes."}}},
        {"text": "Go on."},
        {"cachePoint": {"type": "default"}},
        {"guardContent": {"text": {"text": "Checked."}}},
    ]
    wire, raw = WIRES["converse"], json.dumps({"role": "user", "content": keyed}).encode()

    result, document, prompt, unknown = wire.item(raw).parts
    assert (result.text, result.error, document.kind, prompt.kind) == ('{"exit": 1}', True, Kind.NOTICE, Kind.PROMPT)
    assert unknown.stays
    patched = wire.with_texts(raw, {0: "A", 1: "B", 2: "C"})
    assert [part.text for part in wire.item(patched).editable] == ["A", "B", "C"]
    assert json.loads(patched)["content"][3:] == keyed[3:]


@pytest.mark.parametrize(
    ("status", "words", "reason"),
    [
        (400, '{"message":"Input is too long for requested model."}', Reason.TOKENS),
        (400, '{"message":"too many total text bytes: 9500000 > 9000000"}', Reason.BYTES),
        (400, '{"error":{"type":"throttlingException","message":"Too many tokens, please wait"}}', None),
        (403, '{"message":"The security token included in the request is expired"}', None),
    ],
)
def test_bedrocks_errors_are_told_apart(status, words, reason):
    assert getattr(classify(status, words), "reason", None) is reason


def test_botocore_reads_the_frames_that_bili_writes():
    wire, buffer = wire_for(Bedrock("").path()), EventStreamBuffer()
    event = {"type": "content_block_delta", "delta": {"text": "鷺"}}
    buffer.add_data(wire.framing.frame(event) + wire.keepalive + wire.error_frame(429, "Slow down."))

    chunk, ping, error = buffer

    assert json.loads(base64.b64decode(json.loads(chunk.payload)["bytes"])) == event
    assert (chunk.headers[":event-type"], ping.headers[":event-type"]) == ("chunk", "ping")
    assert (error.headers[":exception-type"], error.payload) == ("throttlingException", b'{"message":"Slow down."}')


def test_headers_of_every_type_are_skipped():
    others = b"\x01a\x00\x01b\x04\x00\x00\x00\x07\x01c\x06\x00\x02hi\x01d\x08" + bytes(8) + b"\x01e\x07\x00\x02hi"
    head = (len(others) + 18).to_bytes(4) + len(others).to_bytes(4)

    assert eventstream.decode(providers._checked(providers._checked(head) + others + b"{}")) == ({"e": "hi"}, b"{}")


@pytest.mark.parametrize("kind", [Bedrock, Converse])
def test_a_stream_passes_byte_for_byte_however_it_is_cut_or_damaged(strict, kind):
    client = begun(kind, strict.url)
    strict.model.add(Reply("Two 鷺.", [Call("Read", {"file_path": "a"})]))
    wire, sound, random = read(client)[0], client.post().content, Random(1)
    for trial in range(200):
        stream, reply, step = bytearray(sound), wire.reply(frozenset({"decompress"})), random.randint(1, 400)
        if trial:
            at = random.randrange(len(stream))
            stream[at : at + random.randint(0, 3)] = random.randbytes(random.randint(0, 3))
        passing = wire.stream(reply, lambda *failure: pytest.fail(str(failure)))
        reply.begin()

        passed = b"".join(passing.feed(bytes(stream[at : at + step])) for at in range(0, len(stream), step))

        assert passed + passing.closing() == stream
        assert trial or reply.complete
