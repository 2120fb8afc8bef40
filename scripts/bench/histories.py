"""Growing histories for each wire, made of real source files, and the replies that go with them."""

import json
import sysconfig
import uuid
from itertools import cycle
from pathlib import Path

LINES = 120
CACHED = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"file_path": {"type": "string"}}}


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def readings():
    """Endless (path, text) pairs from Python's own library."""
    files = sorted(
        path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in path.parts
    )
    for path in cycle(files):
        lines = path.read_text(errors="replace").splitlines()
        for start in range(0, len(lines) - 20, LINES):
            yield (
                str(path),
                "\n".join(f"{n:6}\t{line}" for n, line in enumerate(lines[start : start + LINES], start + 1)),
            )


class History:
    """Items are kept encoded, so that making a body of 20 MB takes no longer than sending it."""

    def __init__(self):
        self.headers = {"content-type": "application/json", "x-acp-session": uuid.uuid4().hex}
        self.items = [encode(self.user(f"Port this library, under ticket {uuid.uuid4()}."))]
        self.readings, self.size, self.text = readings(), 0, 0

    def grow(self, output=None):
        path, text = next(self.readings)
        new = [encode(item) for item in self.exchange(f"call_{uuid.uuid4().hex}", {"file_path": path}, output or text)]
        self.items += new
        self.size += sum(map(len, new))
        self.text += len(output or text)

    def grow_to(self, size):
        while self.size < size:
            self.grow()
        return self

    def body(self):
        return encode(self.frame("ITEMS")).replace(b'"ITEMS"', b"[%b]" % b",".join(self.sent()))

    def sent(self):
        return self.items

    def user(self, text):
        return {"role": "user", "content": [{"type": "text", "text": text}]}


class Anthropic(History):
    path = "/v1/messages"

    def frame(self, items):
        tools, system = (
            [{"name": "Read", "input_schema": SCHEMA}],
            [{"type": "text", "text": "Work with care."} | CACHED],
        )
        return {"model": "claude-sonnet-4-5", "messages": items, "system": system, "tools": tools} | {
            "max_tokens": 8000,
            "stream": True,
        }

    def sent(self):
        last = json.loads(self.items[-1])
        last["content"][-1] |= CACHED
        return [*self.items[:-1], encode(last)]

    def exchange(self, call, arguments, output):
        yield {"role": "assistant", "content": [{"type": "tool_use", "id": call, "name": "Read", "input": arguments}]}
        yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": output}]}


class Responses(History):
    path = "/v1/responses"

    def user(self, text):
        return {"role": "user", "content": text}

    def frame(self, items):
        tools = [{"type": "function", "name": "Read", "parameters": SCHEMA}]
        return {"model": "gpt-5.5", "stream": True, "input": items, "tools": tools, "store": False}

    def exchange(self, call, arguments, output):
        yield {"type": "function_call", "call_id": call, "name": "Read", "arguments": json.dumps(arguments)}
        yield {"type": "function_call_output", "call_id": call, "output": output}


class Chat(History):
    path, model = "/v1/chat/completions", "gpt-5.5"

    def frame(self, items):
        tools = [{"type": "function", "function": {"name": "Read", "parameters": SCHEMA}}]
        return {"model": self.model, "messages": items, "tools": tools, "stream": True}

    def exchange(self, call, arguments, output):
        function = {"name": "Read", "arguments": json.dumps(arguments)}
        yield {"role": "assistant", "tool_calls": [{"id": call, "type": "function", "function": function}]}
        yield {"role": "tool", "tool_call_id": call, "content": output}


class Gemini(History):
    path = "/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse"

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def frame(self, items):
        return {"contents": items, "tools": [{"functionDeclarations": [{"name": "Read", "parameters": SCHEMA}]}]}

    def exchange(self, call, arguments, output):
        yield {"role": "model", "parts": [{"functionCall": {"id": call, "name": "Read", "args": arguments}}]}
        result = {"id": call, "name": "Read", "response": {"output": output}}
        yield {"role": "user", "parts": [{"functionResponse": result}]}


WIRES = {kind.__name__.lower(): kind for kind in (Anthropic, Responses, Chat, Gemini)}
