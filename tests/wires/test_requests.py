"""What each wire reads from a request and its refusal, and the edits that it makes, against the strict providers."""

import json

import pytest

from bili_mitm import wording
from bili_mitm.simulator import Call, Reply, Rules
from bili_mitm.wires import WIRES, wire_for
from bili_mitm.wires.refusals import Reason, classify
from tests.clients import HTTP, Anthropic, Chat, CodeAssist, Gemini, Responses, ResponsesLite, contents
from tests.scene import WINDOW, read

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def begun(kind, base="http://provider", **options):
    client = kind(base, stream=False, **options)
    client.history.append(client.user("Begin."))
    return client


def request_of(client, headers=None):
    url = client.base + client.path()
    return wire_for(url), wire_for(url).read(url, headers or {}, json.dumps(client.body() | client.extra).encode())


def refusal_of(simulator, client):
    response = client.post()
    assert simulator.rejections.pop()
    return classify(response.status_code, response.text)


def sent(simulator, client, view, tools=(), **options):
    wire, request = request_of(client)
    response = HTTP.post(client.base + client.path(), content=wire.write(request, view, tools, **options))
    assert response.status_code == 200, response.text
    return simulator.prompts[-1]


def test_each_limit_of_a_provider_is_told_from_the_others(strict, dialect):
    client = begun(dialect, strict.url, tools=("Read", "Edit"))
    client.history = [client.image(PIXEL)]
    limits = {
        Reason.BYTES: Rules(most_bytes=99),
        Reason.IMAGES: Rules(most_images=0),
        Reason.TOOLS: Rules(most_tools=1),
    }
    for reason, strict.rules in limits.items():
        assert refusal_of(strict, client).reason is reason

    client.history = [client.user(contents("long.txt", 2 * WINDOW))]
    for strict.rules in (Rules(), Rules(overflow_status=503), Rules(vertex_wording=True)):
        assert (refusal := refusal_of(strict, client)).reason is Reason.TOKENS
    assert refusal.window == WINDOW < refusal.size


def test_the_oldest_images_of_an_item_give_way_to_a_notice(strict, wire):
    client, strict.rules = begun(wire, strict.url), Rules(most_images=1)
    message = client.image(PIXEL)
    pieces = message.get("content") or message["parts"]
    pieces[:1] = [
        json.loads(json.dumps(pieces[0]).replace(PIXEL, PIXEL[:-4] + end)) for end in ("AAAA", "BBBB", "CCCC")
    ]
    api, raw = request_of(client)[0], json.dumps(message).encode()

    thinned = api.without_images(raw, 2, "Left out.")

    assert b"CCCC" in thinned
    assert sent(strict, client, [thinned]).said == ["Left out.", "Left out.", "Look."]


@pytest.mark.parametrize("kind", [Anthropic, Responses, Gemini])
def test_an_image_in_a_result_gives_way_inside_that_result(strict, kind):
    client, strict.rules = begun(kind, strict.url), Rules(most_images=0)
    strict.model.add(read("a.png"))
    client.step()
    picture, result = client.image(PIXEL), client.history[-1]
    if kind is Gemini:
        result["parts"][0]["functionResponse"]["parts"] = picture["parts"][:1]
    elif kind is Anthropic:
        result["content"][0]["content"] = picture["content"]
    else:
        result["output"] = picture["content"]
    wire, request = request_of(client)

    prompt = sent(strict, client, [*request.items[:-1], wire.without_images(request.items[-1], 1, "Left out.")])

    assert "Left out." in prompt.results[-1].text


@pytest.mark.parametrize("kind", [Responses, ResponsesLite, Gemini, Chat])
@pytest.mark.parametrize(("count", "room"), [(124, True), (125, False), (128, False), (129, True)])
def test_bilis_tools_never_take_a_request_over_the_limit(kind, count, room):
    assert request_of(begun(kind, tools=[f"tool{n}" for n in range(count)]))[1].takes_tools is room


@pytest.mark.parametrize(
    ("kind", "choice"),
    [
        (Anthropic, {"tool_choice": {"type": "tool", "name": "Read"}}),
        (Responses, {"tool_choice": {"type": "function", "name": "Read"}}),
        (Chat, {"tool_choice": {"type": "allowed_tools", "allowed_tools": {}}}),
        (Gemini, {"tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["Read"]}}}),
    ],
)
def test_a_request_that_names_the_tool_to_call_takes_no_others(kind, choice):
    client = begun(kind)
    client.extra = choice

    assert not request_of(client)[1].takes_tools


@pytest.mark.parametrize(
    ("kind", "choice"),
    [
        (Anthropic, {"tool_choice": {"type": "any"}}),
        (Responses, {"tool_choice": "required"}),
        (Chat, {"tool_choice": "required"}),
        (Gemini, {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}),
    ],
)
def test_a_client_that_requires_a_call_is_still_owed_one_when_bilis_tools_are_withdrawn(strict, kind, choice):
    client = begun(kind, strict.url)
    client.extra = choice

    prompt = sent(strict, client, request_of(client)[1].items, wording.tools(), calls=False)

    assert prompt.tools == ["Read"] and choice.items() <= prompt.body.items()


@pytest.mark.parametrize(
    ("fields", "takes"),
    [
        ({"model": "gpt-5.6-terra"}, False),
        ({"model": "gpt-6-astra", "reasoning_effort": "none"}, True),
        ({"model": "gpt-5.4", "reasoning_effort": "low"}, False),
        ({"model": "gpt-5.4"}, True),
        ({"model": "gpt-5-mini", "reasoning_effort": "low"}, True),
        ({"model": "gpt-35-turbo"}, True),
        ({"model": "openai/gpt-6-astra"}, True),
        ({"model": "gpt-6-astra", "tools": [{"type": "function", "function": {"name": "Read"}}]}, True),
    ],
)
def test_chat_completions_get_no_functions_while_a_newer_gpt_reasons(fields, takes):
    client = begun(Chat, tools=())
    client.extra = fields

    assert request_of(client)[1].takes_tools is takes


@pytest.mark.parametrize(
    ("kind", "base", "headers", "subscription"),
    [
        (Anthropic, "https://api.anthropic.com", {"x-api-key": "sk-ant-api03-x"}, False),
        (Anthropic, "https://api.anthropic.com", {"authorization": "bearer sk-ant-oat01-x"}, True),
        (Anthropic, "https://gateway.test", {"x-api-key": "sk-ant-oat01-x"}, True),
        (Anthropic, "https://gateway.test", {"anthropic-beta": "claude-code-20250219,oauth-2025-04-20"}, True),
        (Anthropic, "https://api.individual.githubcopilot.com", {}, True),
        (Anthropic, "https://api.kimi.com/coding", {}, True),
        (Anthropic, "https://api.z.ai/api/anthropic", {}, True),
        (Responses, "https://api.openai.com", {"authorization": "Bearer sk-x"}, False),
        (Responses, "https://gateway.test", {"chatgpt-account-id": "x"}, True),
        (Responses, "https://chatgpt.com", {}, True),
        (Responses, "https://copilot-api.company.ghe.com", {}, True),
        (Chat, "https://api.githubcopilot.com", {}, True),
        (Chat, "https://gateway.test", {"copilot-integration-id": "x"}, True),
        (Chat, "https://api.anthropic.com", {"authorization": "Bearer sk-ant-oat01-x"}, True),
        (Chat, "https://notgithubcopilot.com", {}, False),
        (Gemini, "https://generativelanguage.googleapis.com", {"x-goog-api-key": "x"}, False),
        (Gemini, "https://aiplatform.googleapis.com", {"authorization": "Bearer ya29.x"}, False),
        (CodeAssist, "https://cloudcode-pa.googleapis.com", {"authorization": "Bearer ya29.x"}, True),
    ],
)
def test_a_subscription_is_told_from_a_key_that_pays_by_the_token(kind, base, headers, subscription):
    assert request_of(begun(kind, base), headers)[1].subscription is subscription


@pytest.mark.parametrize("kind", [Anthropic, Responses, ResponsesLite])
def test_a_history_without_its_thinking_is_valid(strict, kind):
    client = begun(kind, strict.url)
    strict.model.add(Reply("Reading.", [Call("Read"), Call("Read")]), read("a.txt"))
    client.go_on()
    client.history.append(client.user("Go on."))
    wire, request = request_of(client)

    prompt = sent(strict, client, list(filter(None, map(wire.without_thinking, request.items))))

    assert (prompt.thinking, len(prompt.results)) == (0, 3)
    assert b'encrypted_content":' not in prompt.raw


def test_an_item_that_cannot_lose_its_id_keeps_the_reasoning_of_its_reply(strict):
    client = begun(Responses, strict.url)
    strict.model.add(Reply("Searching.", [Call("Read")]), read("a.txt"))
    client.step()
    client.history[3:] = [{"type": "web_search_call", "id": client.history[3]["id"]}, client.user("Go on.")]
    client.step()
    wire, request = request_of(client)

    prompt = sent(strict, client, list(filter(None, map(wire.without_thinking, request.items))))

    assert prompt.body["input"][:5] == client.history[:5]
    assert prompt.thinking == 1


def test_connector_text_goes_with_the_thinking():
    said = {"type": "text", "text": "Done."}
    message = {"role": "assistant", "content": [{"type": "connector_text", "signature": "x"}, said]}

    assert json.loads(WIRES["anthropic"].without_thinking(json.dumps(message).encode()))["content"] == [said]


@pytest.mark.parametrize("stream", [True, False])
def test_summed_iterations_are_billed_but_are_not_the_prompts_size(strict, stream):
    client, strict.rules = begun(Anthropic, strict.url), Rules(iterations=2)

    usage = WIRES["anthropic"].read_reply(client.post(stream=stream).content).usage

    assert (usage.prompt, usage.input) == (strict.prompts[0].tokens, 2 * strict.prompts[0].tokens)
