"""A small coding agent for each wire. It resends its whole history, and keeps what real clients keep of a reply."""

import base64
import copy
import json
import uuid
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx

from bili_mitm.simulator import eventstream

DONE = b"[DONE]"
SYSTEM = "You are a coding agent. " * 40
CACHED = {"cache_control": {"type": "ephemeral"}}


class Refused(Exception):
    pass


@dataclass
class Answer:
    items: list
    text: str = ""
    calls: list = field(default_factory=list)  # (id, name, arguments)
    input_tokens: int = 0


class Client:
    def after_reply(self):
        """What to wait for before the next step."""

    def __init__(self, base, *, stream=True, session=True, tools=("Read",)):
        self.base, self.stream, self.tools = base, stream, list(tools)
        self.headers = {"x-acp-session": uuid.uuid4().hex} if session else {}
        self.history, self.answers, self.extra = [], [], {}
        self.outputs = {}  # by file name: a text, or a function of the wire's own result

    def fork(self, *, session=True):
        other = copy.copy(self)
        other.history, other.answers = copy.deepcopy(self.history), []
        other.headers = {"x-acp-session": uuid.uuid4().hex} if session else dict(self.headers)
        return other

    def ask(self, prompt):
        """Work on a prompt until the model ends its turn, and return its last words."""
        self.history.append(self.user(prompt))
        return self.go_on()

    def go_on(self):
        while (answer := self.step()).calls:
            pass
        return answer.text

    def step(self):
        answer = self.send()
        self.after_reply()
        self.answers.append(answer)
        self.history += answer.items
        assert {name for _, name, _ in answer.calls} <= set(self.tools)
        if answer.calls:
            self.history += self.results([(*call[:2], self.output(call[2])) for call in answer.calls])
        return answer

    def output(self, arguments):
        name = arguments.get("file_path", "")
        return self.outputs[name] if name in self.outputs else contents(name, arguments.get("tokens", 50))

    def post(self, path=None, **changes):
        body = json.dumps(self.body() | self.extra | changes)
        headers = {"content-type": "application/json"} | self.headers
        return HTTP.post(self.base + (path or self.path()), content=body, headers=headers)

    def send(self):
        response = self.post()
        if response.status_code != 200:
            raise Refused(response.status_code, response.text)
        return self.read(self.accumulate(self.events(response)) if self.stream else response.json())

    def error_frame(self, error):
        """The content type and the bytes of a stream that fails at once."""
        return "text/event-stream", f"data: {json.dumps(error)}\n\n".encode()

    def events(self, response):
        lines = [line[5:].strip() for line in response.content.splitlines() if line.startswith(b"data:")]
        return [DONE if line == DONE else json.loads(line) for line in lines]


HTTP = httpx.Client(trust_env=False, verify=False, timeout=60)


def contents(name, tokens):
    """A file of about so many tokens, with one line in the middle that no trail would keep."""
    lines = [f"line {number} of an ordinary file, with plain words in it" for number in range(tokens // 13)]
    lines.insert(len(lines) // 2, fact(name))
    return "\n".join(lines)


def fact(name):
    return f"the keeper of {name.partition('.')[0]} feeds {sum(name.encode()) * 7} herons"


class Anthropic(Client):
    model, items_key = "claude-opus-5-5", "messages"

    def path(self):
        return "/v1/messages"

    def body(self):
        *older, last = self.history
        marked = last | {"content": [*last["content"][:-1], last["content"][-1] | CACHED]}
        tools = [{"name": name, "description": "A tool.", "input_schema": {"type": "object"}} for name in self.tools]
        body = {"model": self.model, "max_tokens": 1000, "thinking": {"type": "adaptive"}, "stream": self.stream}
        body |= {"system": [{"type": "text", "text": SYSTEM} | CACHED], "messages": [*older, marked]}
        return body | ({"tools": tools} if tools else {})

    def user(self, text):
        return {"role": "user", "content": [{"type": "text", "text": text}]}

    def image(self, data):
        source = {"type": "base64", "media_type": "image/png", "data": data}
        return {"role": "user", "content": [{"type": "image", "source": source}, {"type": "text", "text": "Look."}]}

    def results(self, results):
        blocks = [
            {"type": "tool_result", "tool_use_id": call} | (text if isinstance(text, dict) else {"content": text})
            for call, _, text in results
        ]
        return [{"role": "user", "content": blocks}]

    def accumulate(self, events):
        kinds = [event["type"] for event in events]
        assert kinds[-1] == "message_stop", events[-1]
        assert [kinds.count(kind) for kind in ("message_start", "message_delta", "message_stop")] == [1, 1, 1]
        message = events[0]["message"]
        for event in events:
            if event["type"] == "content_block_start":
                assert event["index"] == len(message["content"])
                message["content"].append(event["content_block"])
            elif event["type"] == "content_block_delta":
                block = message["content"][event["index"]]
                block |= {key: block.get(key, "") + value for key, value in event["delta"].items() if key != "type"}
            elif event["type"] == "message_delta":
                message |= event["delta"] | {"usage": message["usage"] | event["usage"]}
        for block in message["content"]:
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json") or "{}")
        return message

    def read(self, message):
        blocks = message["content"]
        calls = [(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        assert (message["stop_reason"] == "tool_use") == bool(calls)
        tokens = sum(count for name, count in message["usage"].items() if name.endswith("input_tokens"))
        return Answer(
            [{"role": "assistant", "content": blocks}], "".join(b.get("text", "") for b in blocks), calls, tokens
        )


def without(body, *names):
    return {name: value for name, value in body.items() if name not in names}


def binary_events(response):
    """Each event's type and payload. As in AWS's SDKs, an exception is raised and an unknown type is skipped."""
    assert response.headers["content-type"] == eventstream.CONTENT_TYPE
    for headers, payload in eventstream.messages(response.content):
        if headers[":message-type"] != "event":
            raise Refused(headers[":exception-type"], payload["message"])
        if headers[":event-type"] != "ping":
            yield headers[":event-type"], payload


class BinaryStream:
    def error_frame(self, error):
        return eventstream.CONTENT_TYPE, eventstream.message("serviceUnavailableException", error["error"], "exception")


class VertexClaude(Anthropic):
    def path(self):
        method = "streamRawPredict" if self.stream else "rawPredict"
        return f"/v1/projects/p/locations/global/publishers/anthropic/models/{self.model}:{method}"

    def body(self):
        return without(super().body(), "model") | {"anthropic_version": "vertex-2023-10-16"}


class Bedrock(BinaryStream, Anthropic):
    model = "us.anthropic.claude-opus-5-5"

    def path(self):
        return f"/model/{quote(self.model, safe='')}/invoke{'-with-response-stream' * self.stream}"

    def body(self):
        return without(super().body(), "model", "stream") | {"anthropic_version": "bedrock-2023-05-31"}

    def events(self, response):
        return [json.loads(base64.b64decode(payload["bytes"])) for _, payload in binary_events(response)]


class Converse(BinaryStream, Client):
    model, items_key = Bedrock.model, "messages"

    def path(self):
        return f"/model/{quote(self.model, safe='')}/converse{'-stream' * self.stream}"

    def body(self):
        *older, last = self.history
        point = {"cachePoint": {"type": "default"}}
        tools = [{"toolSpec": {"name": name, "inputSchema": {"json": {"type": "object"}}}} for name in self.tools]
        body = {"system": [{"text": SYSTEM}, point], "inferenceConfig": {"maxTokens": 1000}}
        body |= {"messages": [*older, last | {"content": [*last["content"], point]}]}
        return body | ({"toolConfig": {"tools": tools}} if tools else {})

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def image(self, data):
        return {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": data}}}, {"text": "Look."}]}

    def results(self, results):
        blocks = [{"toolResult": {"toolUseId": call, "content": [{"text": text}]}} for call, _, text in results]
        return [{"role": "user", "content": blocks}]

    def events(self, response):
        return list(binary_events(response))

    def accumulate(self, events):
        (opening, _), *middle, (closing, stop), (last, metadata) = events
        assert (opening, closing, last) == ("messageStart", "messageStop", "metadata")
        blocks, stopped = [{}], 0
        for kind, event in middle:
            assert event["contentBlockIndex"] == stopped
            add_delta(blocks[-1], event.get("start") or event.get("delta", {}))
            blocks, stopped = ([*blocks, {}], stopped + 1) if kind == "contentBlockStop" else (blocks, stopped)
        for block in blocks:
            if "toolUse" in block:
                block["toolUse"]["input"] = json.loads(block["toolUse"]["input"])
            if "reasoningContent" in block:
                block["reasoningContent"] = {"reasoningText": block["reasoningContent"]}
        return stop | metadata | {"output": {"message": {"role": "assistant", "content": blocks[:-1]}}}

    def read(self, document):
        message, usage = document["output"]["message"], document["usage"]
        uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        assert (document["stopReason"] == "tool_use") == bool(uses)
        text = "".join(block.get("text", "") for block in message["content"])
        calls = [(use["toolUseId"], use["name"], use["input"]) for use in uses]
        return Answer([message], text, calls, usage["totalTokens"] - usage["outputTokens"])


class Responses(Client):
    model, items_key = "gpt-5.5", "input"

    def path(self):
        return "/v1/responses"

    def functions(self):
        return [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in self.tools]

    def body(self):
        body = {"model": self.model, "instructions": SYSTEM, "input": self.history, "stream": self.stream}
        return body | {"tools": self.functions(), "store": False, "include": ["reasoning.encrypted_content"]}

    def user(self, text):
        return {"role": "user", "content": text}

    def image(self, data):
        picture = {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}
        return {"role": "user", "content": [picture, {"type": "input_text", "text": "Look."}]}

    def results(self, results):
        return [{"type": "function_call_output", "call_id": call, "output": text} for call, _, text in results]

    def accumulate(self, events):
        kinds = [event["type"] for event in events]
        assert kinds[-1] == "response.completed", events[-1]
        assert [kinds.count(kind) for kind in ("response.created", "response.completed")] == [1, 1]
        done = [event for event in events if event["type"] == "response.output_item.done"]
        assert [event["output_index"] for event in done] == list(range(len(done)))
        assert [event["item"] for event in done] == events[-1]["response"]["output"]
        return events[-1]["response"]

    def read(self, response):
        items = response["output"]
        text = "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"])
        calls = [(item["call_id"], item["name"], json.loads(item["arguments"])) for item in items if "call_id" in item]
        return Answer(items, text, calls, response["usage"]["input_tokens"])


class ResponsesLite(Responses):
    model = "gpt-6.3-astra"

    def body(self):
        body = {name: value for name, value in super().body().items() if name not in ("tools", "instructions")}
        namespace = {"type": "namespace", "name": "functions", "description": "", "tools": self.functions()}
        tools = {"type": "additional_tools", "role": "developer", "tools": [namespace] if self.tools else []}
        return body | {
            "input": [tools, {"role": "developer", "content": SYSTEM}, *self.history],
            "parallel_tool_calls": False,
        }


class Gemini(Client):
    model, items_key = "gemini-3-flash", "contents"

    def path(self):
        return f"/v1beta/models/{self.model}:{self.method()}"

    def method(self):
        return "streamGenerateContent?alt=sse" if self.stream else "generateContent"

    def body(self):
        tools = {"tools": [{"functionDeclarations": [{"name": name} for name in self.tools]}]} if self.tools else {}
        return {"contents": self.history, "systemInstruction": {"parts": [{"text": SYSTEM}]}} | tools

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def image(self, data):
        return {"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": data}}, {"text": "Look."}]}

    def results(self, results):
        parts = [
            {"functionResponse": {"id": call, "name": name, "response": {"output": text}}}
            for call, name, text in results
        ]
        return [{"role": "user", "parts": parts}]

    def accumulate(self, events):
        chunks = [event.get("response", event) for event in events]
        assert [at for at, chunk in enumerate(chunks) if "finishReason" in chunk["candidates"][0]] == [len(chunks) - 1]
        parts = [part for chunk in chunks for part in chunk["candidates"][0]["content"]["parts"]]
        return chunks[-1] | {"candidates": [{"content": {"parts": parts}}]}

    def read(self, document):
        document = document.get("response", document)
        parts = [part for part in document["candidates"][0]["content"]["parts"] if not part.get("thought")]
        text, calls = "".join(part.get("text", "") for part in parts), [p for p in parts if "functionCall" in p]
        for part in calls:
            part["functionCall"].setdefault("id", f"made_up_{uuid.uuid4().hex}")
        content = {"role": "model", "parts": [{"text": text}] * bool(text) + calls}
        named = [tuple(part["functionCall"][key] for key in ("id", "name", "args")) for part in calls]
        return Answer([content] if content["parts"] else [], text, named, document["usageMetadata"]["promptTokenCount"])


class CodeAssist(Gemini):
    def path(self):
        return f"/v1internal:{self.method()}"

    def body(self):
        return {"model": self.model, "project": "project", "request": super().body()}


class Vertex(Gemini):
    def path(self):
        return f"/v1/projects/p/locations/global/publishers/google/models/{self.model}:{self.method()}"


class Chat(Client):
    model, items_key = "gpt-5.5", "messages"

    def path(self):
        return "/v1/chat/completions"

    def body(self):
        tools = [{"type": "function", "function": {"name": n, "parameters": {"type": "object"}}} for n in self.tools]
        body = {"model": self.model, "messages": [self.system(), *self.history], "stream": self.stream}
        body |= {"stream_options": {"include_usage": True}} if self.stream else {}
        return body | ({"tools": tools} if tools else {})

    def system(self):
        return {"role": "system", "content": SYSTEM}

    def user(self, text):
        return {"role": "user", "content": text}

    def image(self, data):
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        return {"role": "user", "content": [picture, {"type": "text", "text": "Look."}]}

    def results(self, results):
        return [{"role": "tool", "tool_call_id": call, "content": text} for call, _, text in results]

    def accumulate(self, events):
        *chunks, last = events
        assert last == DONE and DONE not in chunks, last
        assert len({chunk["id"] for chunk in chunks}) == 1
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        assert [at for at, choice in enumerate(choices) if choice["finish_reason"]] == [len(choices) - 1]
        message = {}
        for choice in choices:
            add_delta(message, choice["delta"])
        assert message["role"] == "assistant"
        return chunks[-1] | {"choices": [choices[-1] | {"message": message}]}

    def read(self, completion):
        [choice] = completion["choices"]
        message, calls = choice["message"], []
        for call in message.get("tool_calls", ()):
            call["id"] = call["id"] or uuid.uuid4().hex[:9]
            calls.append((call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])))
        assert calls or choice["finish_reason"] != "tool_calls"
        return Answer([message], message["content"] or "", calls, completion.get("usage", {}).get("prompt_tokens", 0))


def add_delta(whole, delta):
    for name, value in delta.items():
        if isinstance(value, list):
            entries = whole.setdefault(name, [])
            for entry in value:
                index = entry.get("index", len(entries))
                entries += [{}] * (index == len(entries))
                add_delta(entries[index], entry)
        elif isinstance(value, dict):
            add_delta(whole.setdefault(name, {}), value)
        elif value is not None:
            whole[name] = value if name in ("index", "type", "format") else whole.get(name, "") + value


class Vllm(Chat):
    model = "mistralai/Devstral-Small-2"


class OpenRouter(Chat):
    model = "anthropic/claude-opus-5.5"

    def body(self):
        return super().body() | CACHED

    def system(self):
        return {"role": "system", "content": [{"type": "text", "text": SYSTEM} | CACHED]}


class GeminiChat(Chat):
    model = "gemini-3-flash"

    def path(self):
        return "/v1beta/openai/chat/completions"


class AzureDeepSeek(Chat):
    model = "deepseek-v4-pro"

    def path(self):
        return f"/openai/deployments/{self.model}/chat/completions?api-version=2024-10-21"

    def body(self):
        return {name: value for name, value in super().body().items() if name != "model"}


WIRES = [Anthropic, Responses, Gemini, Vllm]
# The same wires in other shapes, which differ only in how bili adds tools, joins rounds and keeps reasoning.
DIALECTS = [ResponsesLite, CodeAssist, OpenRouter, GeminiChat, AzureDeepSeek, Bedrock, Converse]
CLOUDS = [VertexClaude, Bedrock, Converse]
