"""Nothing is cut before a refusal, a refusal teaches only what it says, and every dead end has a way out."""

import base64

import pytest

from bili_mitm.models.calibration import LIMITS_LAST
from bili_mitm.simulator import Failure, Reply, Rules
from tests import injections
from tests.clients import Anthropic, Gemini, Refused, Responses, Vllm, contents, fact
from tests.engine.rig import Rig, picture
from tests.scene import FOLDED, WINDOW, blocks_in, call, read
from tests.tools.test_retrieval import pdf_of

CUT = "bili left out"


def arrives_whole(rig, tokens):
    rig.ask("Read the dump.", read("dump.txt", tokens))
    return rig.last.results[-1].text.count("ordinary file") == contents("dump.txt", tokens).count("ordinary file")


def show(rig, count, size=0):
    for _ in range(count):
        rig.client.history.append(rig.client.image(picture(size)))
        rig.client.go_on()


def test_a_prompt_larger_than_the_assumed_window_arrives_whole_and_lookups_still_work(rig):
    rig.client.model, rig.provider.window = "unheard-of", 1_000_000
    prompt = contents("paste", 230_000)

    rig.ask(prompt, call("acp_status"))

    assert prompt in rig.last.said and not rig.provider.rejections and not rig.problems
    assert "No more lookups" not in rig.last.results[-1].text


def test_what_is_refused_is_cut_and_reported_and_its_instructions_stay(rig):
    rule = injections.reminder(f"Contents of /p/CLAUDE.md:\n\n{contents('rules', 12_000)}")
    rig.client.outputs["dump.txt"] = f"{contents('dump', 2 * WINDOW)}\n\n{rule}"

    assert rig.ask("Read the dump.", read("dump.txt")) == "Done."

    assert CUT in rig.last.text and fact("rules") in rig.last.text and fact("dump") not in rig.last.text
    [problem] = rig.problems
    assert "refused a request as too large, so bili shortened m0000" in problem


@pytest.mark.parametrize("wire", [Anthropic])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_pdf_in_a_result_arrives_whole_or_if_refused_can_be_read_back(rig, is_cut):
    data = base64.b64encode(pdf_of([f"otter {page}" for page in range(100)])).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    rig.client.outputs["a.pdf"] = {"content": [{"type": "document", "source": source}]}
    rig.client.model, rig.provider.window = "claude-haiku-4-5", 1_000_000
    rig.provider.rules = Rules(most_bytes=len(data) // 2 if is_cut else None)

    rig.ask("Read it.", read("a.pdf"))

    assert (data.encode() not in rig.last.raw) == bool(rig.problems) == is_cut
    if is_cut:
        assert "images or documents" in rig.last.text and "archived as m00003" in rig.last.text
        rig.ask("Go on.", call("decompress", blockId="m00003", pattern="otter 77"))
        assert "otter 77" in rig.last.results[-1].text


def test_a_configured_window_needs_no_refusal(new_engine, wire):
    rig = Rig(new_engine(), wire, model_context_limit=WINDOW)

    assert not arrives_whole(rig, 2 * WINDOW)

    assert not rig.provider.rejections and "modelContextLimit" in rig.problems[0]


def test_a_request_that_only_bilis_tools_push_over_the_window_goes_as_it_came(rig):
    rig.client.history.append(rig.client.user(contents("paste", 8000)))
    rig.provider.window = rig.provider.read(rig.url, rig.body())[1].tokens

    rig.client.step()

    assert rig.last.tools == ["Read"] and CUT not in rig.last.text


def test_another_conversation_learns_nothing_from_a_refusal_or_a_usage(rig, wire):
    rig.provider.window = 10_000
    rig.ask(contents("digits", 3000), Reply("Dense.", input_tokens=6500))
    rig.bury(files=6)
    assert rig.provider.rejections
    other = Rig(rig.engine, wire)

    other.bury(files=5)

    assert FOLDED not in other.last.text and arrives_whole(other, 15_000)


def test_a_learned_window_cuts_nothing_later_and_is_tried_afresh(rig):
    rig.provider.window = 10_000
    rig.bury(files=6)
    rig.provider.window = WINDOW
    assert arrives_whole(rig, 20_000)

    rig.client.history.append(rig.client.user("Go on."))
    for _ in range(LIMITS_LAST // 2):
        injections.exchange(rig.client)
    rig.client.go_on()

    assert rig.runner.turn.attempt.budget.window > WINDOW


def test_a_limit_on_bytes_is_not_taken_for_a_window(rig):
    rig.provider.rules = Rules(most_bytes=200_000)
    show(rig, 6, 40_000)
    assert rig.provider.rejections

    rig.ask("Go on.", *(read(f"{number}.txt") for number in range(13)))

    assert arrives_whole(rig, 8000) and rig.runner.turn.attempt.calibration.window is None


def test_too_many_images_in_old_messages_are_folded_and_in_the_newest_dropped(rig):
    rig.provider.rules = Rules(most_images=3)
    show(rig, 7)
    assert not rig.problems

    message = rig.client.image(picture())
    pieces = message["parts" if "parts" in message else "content"]
    pieces[:0] = pieces[:1] * 4
    rig.client.history.append(message)

    assert rig.client.go_on() == "Done."
    assert rig.provider.read(rig.url, rig.last.raw)[1].images == 3
    assert "left out images of m000" in rig.problems[0] and "bili left out an image" in rig.last.text


@pytest.mark.parametrize("rules", [Rules(overflow_status=500), Rules(overflow_status=503), Rules(vertex_wording=True)])
def test_an_overflow_in_any_form_is_met_by_a_fold(rig, rules):
    rig.provider.window, rig.provider.rules = 12_000, rules

    assert rig.bury(files=6) == "Done."

    assert FOLDED in rig.last.text and CUT not in rig.last.text


@pytest.mark.parametrize("wire", [Responses, Vllm])
def test_an_error_about_another_field_teaches_no_window(rig):
    rig.client.model = "gpt-5.5"
    rig.bury(files=3)
    rig.client.history.append(rig.client.user("Go on."))
    rig.client.history += [
        injections.call_item(rig.client, "x" * 70, {}, {}),
        *rig.client.results([("x" * 70, "Read", "ok")]),
    ]

    with pytest.raises(Refused, match="string_above_max_length"):
        rig.client.go_on()

    del rig.client.history[-2:]
    rig.client.go_on()
    assert FOLDED not in rig.last.text and rig.runner.turn.attempt.calibration.window is None


@pytest.mark.parametrize("wire", [Responses])
def test_large_pinned_items_go_only_when_the_size_is_refused_and_small_ones_stay(rig):
    rig.provider.window = 20_000
    rig.client.history.append(rig.client.user("Begin."))
    for mark in ("small-setting", "large-setting " * 3000):
        injections.RESPONSES_ITEMS["additional_tools"](rig.client, mark)
    rig.client.go_on()
    rig.bury(files=8)
    assert b"large-setting" in rig.last.raw and not rig.problems

    assert arrives_whole(rig, 11_000)

    assert b"small-setting" in rig.last.raw and "otherwise keeps in view" in rig.problems[0]


def test_a_reply_of_only_thinking_after_a_hidden_round_is_not_sent_back(rig):
    assert rig.ask("Begin.", Reply("Looking.", call("acp_status").calls), Reply("")) == "Looking."

    assert rig.ask("Go on.") == "Done."

    assert not rig.provider.rejections and [result.name for result in rig.last.results] == ["acp_status"]


@pytest.mark.parametrize("model", ["deepseek-v4-pro", "claude-opus-5-5"])
def test_an_endpoint_that_requires_its_thinking_keeps_it_and_is_still_folded(new_engine, model):
    rig = Rig(new_engine(), Anthropic, model_context_limit=WINDOW)
    rig.client.model, rig.provider.rules = model, Rules(requires_thinking=True)
    rig.client.post = rig.post_directly
    rig.bury(files=3)
    rig.client.post = rig.post

    assert rig.bury(files=24, name="more") == "Done."

    assert FOLDED in rig.last.text and rig.last.thinking and len(rig.provider.rejections) <= 2


@pytest.mark.parametrize(("most", "offered"), [(3, ["search_context", "decompress"]), (2, ["decompress"]), (1, [])])
def test_the_guide_names_only_the_tools_that_there_is_room_for(rig, most, offered):
    rig.provider.rules, rig.provider.window = Rules(most_tools=most), 15_000

    rig.bury(files=8)

    guide = rig.last.text.partition("<bili-guide>")[2].partition("</bili-guide>")[0]
    assert guide and sorted(rig.last.tools) == sorted(["Read", *offered])
    assert [name for name in ("search_context", "decompress") if name in guide] == offered
    assert sum("tools" in rejection for rejection in rig.provider.rejections) == 1


@pytest.mark.parametrize("wire", [Responses, Gemini, Vllm])
def test_a_request_that_fits_and_can_be_given_no_way_to_retrieve_is_not_folded(new_engine, wire):
    rig = Rig(new_engine(), wire, model_context_share="2%")
    rig.client.tools += [f"tool{number}" for number in range(127)]
    rig.provider.rules, rig.provider.window = Rules(most_tools=128), 100_000

    rig.bury(files=12)

    assert not any(FOLDED in prompt.text for prompt in rig.provider.prompts) and not rig.provider.rejections


def test_tools_that_crowd_the_window_do_not_cause_a_fold_at_every_other_step(new_engine):
    rig = Rig(new_engine(), Anthropic, model_context_limit=100_000)
    rig.provider.window = 100_000
    rig.client.extra["tools"] = [{"name": "Read", "description": "word " * 64_000, "input_schema": {"type": "object"}}]

    rig.ask("Read on.", *(read(f"{number}.txt", 700) for number in range(40)))

    assert 1 <= len({tuple(blocks_in(prompt)) for prompt in rig.provider.prompts}) - 1 <= 7


def test_a_provider_that_takes_only_the_clients_own_bytes_gets_them(rig):
    script = rig.provider.model
    rig.provider.model = lambda prompt: script(prompt) if prompt.raw == rig.body() else Failure(400, "No.")
    script.add(read("a.txt"), read("b.txt"))

    assert rig.client.ask("Begin.") == "Done."

    assert [prompt.tools == ["Read"] for prompt in rig.provider.prompts[-3:]] == [True] * 3 and rig.problems


def test_a_hidden_round_that_is_refused_gives_way_to_the_original(rig):
    script = rig.provider.model
    rig.provider.model = lambda prompt: Failure(400, "No.") if prompt.results else script(prompt)
    script.add(call("acp_status"))

    assert rig.client.ask("Begin.") == "Done."
    assert rig.client.ask("Go on.") == "Done."


def test_a_view_that_keeps_crashing_the_server_is_taken_back(rig):
    script = rig.provider.model
    rig.provider.model = lambda prompt: Failure(500) if "decompress" in prompt.tools else script(prompt)
    rig.client.history.append(rig.client.user("Begin."))

    assert [rig.post().status_code for _ in range(3)] == [500, 500, 200]


@pytest.mark.parametrize(
    ("headers", "limited", "delays", "status"),
    [
        ({"Retry-After": "7"}, 1, [7], 200),
        ({}, 2, [1, 2], 200),
        ({}, 9, [1, 2, 4, 8], 429),
        ({"retry-after": "61"}, 1, [], 429),
    ],
)
def test_a_rate_limit_in_a_hidden_round_is_waited_out_within_bounds(rig, headers, limited, delays, status):
    rig.provider.model.add(call("acp_status"), *[Failure(429, headers=headers)] * limited)
    rig.client.history.append(rig.client.user("Begin."))

    assert rig.post().status_code == status
    assert rig.delays[2:] == delays
