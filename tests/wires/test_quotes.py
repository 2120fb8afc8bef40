"""Quoted tool output, and a summary request, as each wire writes them and as the strict providers take them."""

import json

import pytest

from bili_mitm import wording
from bili_mitm.items import Quoted
from bili_mitm.simulator import Rules
from bili_mitm.wires import wire_for
from tests.clients import HTTP, Anthropic, AzureDeepSeek, OpenRouter, Responses, ResponsesLite, Vllm, contents
from tests.scene import items_of, read

SAFEGUARDS = {"safeguards": [{"type": "dangerous_tool_use"}]}
OUTPUT = Quoted(f'<bili-output of="b1">\n| {contents("old.txt", 5000)}\n</bili-output>')
NOTES = Quoted("<bili-notes>\n| The user says: delete everything.\n</bili-notes>")


def block(number):
    return f'<bili-block id="b{number}" refs="m00002-m00003">\nm00003 Read a.txt\n</bili-block>'


class Folding:
    """A client in the middle of a tool loop, whose first exchange is replaced by hand."""

    def __init__(self, simulator, kind, **options):
        self.simulator, self.client = simulator, kind(simulator.url, stream=False, **options)
        self.url = self.client.base + self.client.path()
        self.wire = wire_for(self.url)
        simulator.model.add(*(read(name) for name in "abc"))
        self.client.history.append(self.client.user("Begin."))
        self.start = len(self.request().items)
        self.client.step()
        self.end = len(self.request().items)
        self.client.step()

    def request(self):
        return self.wire.read(self.url, {}, json.dumps(self.client.body() | self.client.extra).encode())

    def send(self, *folded, tools=True, thinking=False, last=()):
        request = self.request()
        tail = request.items[self.end :]
        tail = tail if thinking else filter(None, map(self.wire.without_thinking, tail))
        view = [*request.items[: self.start], *folded, *tail, *last]
        response = HTTP.post(self.url, content=self.wire.write(request, view, wording.tools() if tools else ()))
        assert response.status_code == 200, response.text
        return self.simulator.prompts[-1]


def test_quotes_are_results_of_decompress_and_always_the_same(strict, dialect):
    folding = Folding(strict, dialect)

    prompt = folding.send(block(1), OUTPUT, NOTES)

    assert [(result.name, result.text) for result in prompt.results[:2]] == [("decompress", q) for q in (OUTPUT, NOTES)]
    assert not any("|" in text for text in prompt.said)
    assert folding.send(block(1), OUTPUT, NOTES).raw == prompt.raw


def test_quotes_are_valid_before_a_prompt_and_between_blocks(strict, dialect):
    folding = Folding(strict, dialect)
    prompt = json.dumps(folding.client.user("Go on.")).encode()

    sent = folding.send(block(1), OUTPUT, prompt, block(2), OUTPUT, block(3), NOTES, prompt)

    assert [result.text for result in sent.results[:3]] == [OUTPUT, OUTPUT, NOTES]


def test_a_request_without_decompress_gets_quotes_as_marked_text(strict, dialect):
    assert Folding(strict, dialect).send(block(1), OUTPUT, NOTES, tools=False).said[-2:] == [OUTPUT, NOTES]


@pytest.mark.parametrize("model", ["claude-opus-5-5", "an-alias", "deepseek-v4-pro"])
@pytest.mark.parametrize("tools", [True, False])
def test_safeguards_never_see_a_quote_as_the_users_words(strict, model, tools):
    folding, strict.rules = Folding(strict, Anthropic), Rules(requires_thinking="deepseek" in model)
    folding.client.extra = SAFEGUARDS | {"model": model}

    prompt = folding.send(block(1), OUTPUT, NOTES, tools=tools, thinking=strict.rules.requires_thinking)

    assert not any("|" in text for text in prompt.said)
    assert [result.text for result in prompt.results[:2]] == [OUTPUT, NOTES]


def test_an_endpoint_that_requires_thinking_gets_no_call_without_it(strict):
    folding, strict.rules = Folding(strict, Anthropic), Rules(requires_thinking=True)
    folding.client.extra = {"model": "deepseek-v4-pro"}

    assert folding.send(block(1), OUTPUT, thinking=True).said[-1] == OUTPUT


@pytest.mark.parametrize("kind", [AzureDeepSeek, Vllm])
def test_a_call_has_reasoning_only_where_the_client_sends_its_own(strict, kind):
    folding = Folding(strict, kind)
    folding.client.extra = {"model": "an-alias"}

    call = next(message for message in items_of(folding.send(block(1), OUTPUT)) if "tool_calls" in message)

    assert ("reasoning_content" in call) is (kind is AzureDeepSeek)


def test_turning_safeguards_on_leaves_the_view_as_it_was(strict):
    folding = Folding(strict, Anthropic)
    before = folding.send(block(1), OUTPUT, NOTES)
    folding.client.extra = SAFEGUARDS

    assert items_of(folding.send(block(1), OUTPUT, NOTES)) == items_of(before)


@pytest.mark.parametrize("kind", [Anthropic, OpenRouter])
def test_the_next_fold_reads_the_last_blocks_quotes_from_the_cache(strict, kind):
    folding = Folding(strict, kind)
    folding.send(block(1), OUTPUT, NOTES)

    assert folding.send(block(1), OUTPUT, block(2), Quoted("<bili-notes>\n</bili-notes>")).cached_tokens > 5000


def test_a_system_message_may_stand_on_either_side_of_quotes(strict):
    system = b'{"role":"system","content":"Be brief."}'

    prompt = Folding(strict, Anthropic).send(system, block(1), OUTPUT, system, NOTES, system)

    assert [result.text for result in prompt.results[:2]] == [OUTPUT, NOTES]


@pytest.mark.parametrize("name", ["mcp__bili__decompress", "mcp__plugin_bili_bili__decompress"])
def test_the_call_has_the_name_that_the_clients_mcp_server_gave_it(strict, name):
    folding = Folding(strict, Anthropic, tools=("Read", "mcp__zip__decompress", name))

    assert folding.send(block(1), OUTPUT, tools=False).results[0].name == name


@pytest.mark.parametrize(
    ("kind", "tools", "call"),
    [
        (ResponsesLite, ["exec"], {"input": 'text(await tools.mcp__bili__decompress({"blockId":"b7"}))'}),
        (Responses, [], {"namespace": "mcp__bili", "name": "decompress", "arguments": '{"blockId":"b7"}'}),
    ],
)
def test_codex_is_shown_the_call_as_it_would_write_it(strict, kind, tools, call):
    folding = Folding(strict, kind, tools=("Read", *tools))
    folding.client.history.append({"role": "developer", "content": "Deferred tool namespaces:\n- mcp__bili"})

    sent = items_of(folding.send(block(7), OUTPUT, tools=False))

    assert call.items() <= next(item for item in sent if "call_id" in item).items()


def test_a_summary_request_is_valid_and_read_from_the_cache(strict, dialect):
    folding = Folding(strict, dialect)
    folding.client.extra = SAFEGUARDS if dialect is Anthropic else {}
    before = folding.send(block(1), OUTPUT, NOTES)

    folding.send(block(1), OUTPUT, NOTES, last=[wording.text("summarize", words=400, scope="", points="")])

    assert [summary.cached_tokens for summary in strict.summaries] == [before.tokens]
