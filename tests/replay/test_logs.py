"""Each agent's log becomes the requests that the agent sent."""

import json

import pytest

from bili_mitm.archive.database import zstd
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.items import Kind
from bili_mitm.models.counting import Counter
from bili_mitm.replay import logs, steps
from bili_mitm.wires import WIRES
from tests.replay.logs import PIXEL, PREAMBLE, WRITERS, Claude, Codex, Gemini, Pi

each_agent = pytest.mark.parametrize("writer", WRITERS)


def conversations(path, damage=None):
    found = {}
    result = list(steps.conversations(logs.read(path, found), Outliner(Counter()), found))
    assert sorted(found) == (damage or [])
    return result


def requests(path, *kinds, damage=None):
    """For each request, its parts of these kinds: a text, or else a call's id."""
    [conversation] = conversations(path, damage)
    history, seen = [], []
    for step in conversation.steps:
        history[step.keep :] = [WIRES[conversation.wire].item(sent.raw) for sent in step.added]
        seen.append([p.call_id if p.kind is Kind.CALL else p.text for item in history for p in item.of(*kinds)])
    return seen


@each_agent
def test_each_reply_is_one_request_with_all_that_came_before(writer, tmp_path):
    path = writer().turn("One.", files=2).turn("Two.", files=0).save(tmp_path)

    assert requests(path, Kind.PROMPT, Kind.TEXT) == [["One."]] * 3 + [["One.", "Done.", "Two."]]
    assert [len(results) for results in requests(path, Kind.RESULT)] == [0, 1, 2, 2]


@each_agent
def test_what_the_log_does_not_show_is_sized_from_its_usage(writer, tmp_path):
    [conversation] = conversations(writer().turn().save(tmp_path))

    assert conversation.preamble() == pytest.approx(PREAMBLE, abs=50)
    last = conversation.steps[-1]
    assert last.tokens * conversation.scale() == pytest.approx(last.served.input - PREAMBLE, rel=0.01)
    assert (last.served.model, last.served.output) == (writer.model, 40)


@each_agent
def test_an_interrupted_call_is_answered(writer, tmp_path):
    log = writer()
    log.prompt("One.")
    log.reply("", ["lost"])

    assert requests(log.turn("Two.", files=0).save(tmp_path), Kind.CALL, Kind.RESULT)[-1] == ["lost", "aborted"]


@each_agent
def test_the_history_goes_on_through_a_compaction_which_is_marked(writer, tmp_path):
    path = writer().turn("One.", files=0).compacts().turn("Two.", files=1).save(tmp_path)

    assert requests(path, Kind.PROMPT, Kind.TEXT)[-1] == ["One.", "Done.", "Two."]
    assert [bool(step.compaction) for step in conversations(path)[0].steps] == [False, True, False]


@each_agent
def test_a_rewind_drops_what_it_took_back_but_that_was_still_paid_for(writer, tmp_path):
    log = writer().turn("One.", files=0)
    head, first = log.head, len(log.records)
    log.turn("Wrong.", files=0).head = head
    if writer is Codex:
        log.event("thread_rolled_back", num_turns=1)
    if writer is Gemini:
        log.write({"$rewindTo": log.records[first]["id"]})

    seen = requests(log.turn("Right.", files=0).save(tmp_path), Kind.PROMPT)

    assert seen == [["One."], ["One.", "Wrong."], ["One.", "Right."]]


@each_agent
@pytest.mark.parametrize("damaged", [b'{"type": "us', b"[1, 2]", b"\xff\xfe\x00", b"[" * 100_000])
def test_a_damaged_line_is_named_and_the_rest_is_kept(writer, damaged, tmp_path):
    path = writer().turn("One.", files=1).turn("Two.", files=0).save(tmp_path)
    lines = path.read_bytes().splitlines()
    at = max(at for at, line in enumerate(lines) if b"herons" in line)
    path.write_bytes(b"\n".join([*lines[:at], damaged, *lines[at + 1 :]]))

    assert requests(path, Kind.PROMPT, damage=[at + 1]) == [["One."], ["One."], ["One.", "Two."]]


def test_records_of_the_wrong_shape_are_damage_too(tmp_path):
    log = Claude().turn("One.", files=0)
    log.line("user", 7)
    log.line("user", [{"type": "image"}])  # kept as text, as the proxy would keep it
    log.line("assistant", "Hm.", message={"usage": {"input_tokens": "many"}})
    last = len(log.records)

    seen = requests(log.turn("Two.", files=0).save(tmp_path), Kind.PROMPT, damage=[last - 2, last])

    assert seen[-1] == ["One.", "Two."]


def test_claude_codes_parallel_results_are_one_message_though_they_hang_from_different_lines(tmp_path):
    log = Claude()
    log.prompt("One.")
    log.reply("Both.", ["x", "y"])
    first, second = (record["uuid"] for record in log.records[-2:])
    picture = [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}]
    for log.head, call, content in ((first, "x", "of x"), (second, "y", picture)):
        log.result(call, content)
    log.line("attachment", rendered=[{"content": "# Environment"}], renderedRole="system")
    log.reply("Done.")

    seen = requests(log.save(tmp_path), Kind.CALL, Kind.RESULT, Kind.MEDIA, Kind.CONTEXT)

    assert seen == [[], ["x", "y", "of x", "", "[image/png]", "# Environment"]]


def test_a_sidechain_is_a_conversation_of_its_own_and_an_error_is_no_request(tmp_path):
    log = Claude().turn("Main.", files=0)
    main, log.head = log.head, None
    log.prompt("Aside.", isSidechain=True)
    log.reply("Found.", isSidechain=True)
    log.head = main
    log.prompt("Again.")
    log.line("assistant", "API Error", message={"id": "error", "model": "<synthetic>"})

    found = conversations(log.turn("Go on.", files=0).save(tmp_path))

    assert [len(conversation.steps) for conversation in found] == [2, 1]


def test_gemini_cli_sends_shortened_results_only_after_it_has_shortened_them(tmp_path):
    log = Gemini().turn(files=1)
    call = next(record["toolCalls"][0]["id"] for record in log.records if record.get("toolCalls"))
    log.write({"$patch": {"updates": [{"id": f"result of {call}", "content": log.response(call, "cut")}]}})

    _, before, after = requests(log.turn(files=0).save(tmp_path), Kind.RESULT)

    assert "herons" in before[0] and after == ["cut"]


def test_gemini_clis_older_document_reads_as_its_lines_do(tmp_path):
    log = Gemini().turn(files=2)
    messages = {record["id"]: record for record in log.records[1:] if "result of" not in record["id"]}
    document = tmp_path / "session-1.json"
    document.write_text(json.dumps(log.records[0] | {"messages": list(messages.values())}, indent=2))

    assert requests(document, *Kind) == requests(log.save(tmp_path), *Kind)


def test_a_compressed_rollout_reads_as_a_plain_one(tmp_path):
    plain, packed = Codex().turn().save(tmp_path), tmp_path / "rollout.jsonl.zst"
    packed.write_bytes(zstd.compress(plain.read_bytes()))

    assert requests(packed, *Kind) == requests(plain, *Kind)


@pytest.mark.parametrize(
    ("api", "wire"),
    [
        ("anthropic-messages", "anthropic"),
        ("openai-codex-responses", "responses"),
        ("google-generative-ai", "gemini"),
        ("openai-completions", "chat"),
    ],
)
def test_pi_is_replayed_on_the_wire_that_served_it(api, wire, tmp_path):
    log = Pi()
    log.api = api
    log.prompt([{"type": "text", "text": "Look."}, {"type": "image", "mimeType": "image/png", "data": PIXEL}])
    log.reply("Never sent again.", stopReason="aborted")
    log.reply("Reading.", ["x"])
    log.result("x", "of x")
    log.reply("Done.")
    path = log.save(tmp_path)

    assert conversations(path)[0].wire == wire
    kinds = (Kind.PROMPT, Kind.MEDIA, Kind.TEXT, Kind.CALL, Kind.RESULT)
    assert requests(path, *kinds)[-1] == ["Look.", "[image/png]", "Reading.", "x", "of x"]


def replies_of(log):
    return [record["message"] for record in log.records if record["type"] == "assistant"]


@pytest.mark.parametrize("with_usage", [True, False])
def test_replies_are_told_apart_though_a_relay_gives_them_all_one_id(with_usage, tmp_path):
    log = Claude().turn("One.", files=3).turn("Two.", files=1)
    expected = requests(log.save(tmp_path), *Kind)
    for message in replies_of(log):
        message |= {"id": "msg_relay"} | ({} if with_usage else {"usage": {}})

    assert requests(log.save(tmp_path), *Kind) == expected


@pytest.mark.parametrize("early_usage", [True, False])
def test_a_result_between_the_lines_of_one_reply_does_not_make_it_two(early_usage, tmp_path):
    log = Claude()
    log.prompt("One.")
    log.reply("", ["x", "y"])
    second = log.records.pop()
    log.head = second["parentUuid"]
    for message in replies_of(log):
        message["usage"] = message["usage"] if early_usage else {}
    log.result("x", "of x")
    log.line("assistant", second["message"]["content"], message=second["message"])
    log.result("y", "of y")
    log.reply("Done.")

    assert requests(log.save(tmp_path), Kind.CALL, Kind.RESULT) == [[], ["x", "y", "of x", "of y"]]


def test_replies_that_a_resumed_session_wrote_again_under_new_line_ids_count_once(tmp_path):
    log = Claude().turn("One.", files=1)
    log.head = None
    for record in list(log.records):
        log.line(record["type"], record["message"]["content"], message=record["message"])

    found = conversations(log.turn("Two.", files=0).save(tmp_path))

    assert sum(len(conversation.steps) for conversation in found) == 3


@pytest.mark.parametrize("as_document", [False, True])
def test_a_rollout_from_before_records_had_an_envelope_reads_as_a_new_one(as_document, tmp_path):
    log, old = Codex().turn("One.", files=2).turn("Two.", files=0), tmp_path / "rollout-old.json"
    header = {"id": "0", "timestamp": "2025-08-01T10:00:00.000Z", "instructions": None}
    items = [record["payload"] for record in log.records if record["type"] == "response_item"]
    lines = "\n".join(map(json.dumps, [header, {"record_type": "state"}, *items]))
    old.write_text(json.dumps({"session": header, "items": items}, indent=2) if as_document else lines)

    assert requests(old, *Kind) == requests(log.save(tmp_path), *Kind)
    assert conversations(old)[0].steps[0].time == 1754042400


@each_agent
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-8-sig"])
def test_a_log_that_windows_has_saved_reads_the_same(writer, encoding, tmp_path):
    path = writer().turn(files=1).save(tmp_path)
    expected = requests(path, *Kind)
    path.write_text(path.read_text(), encoding, newline="\r\n")

    assert requests(path, *Kind) == expected
