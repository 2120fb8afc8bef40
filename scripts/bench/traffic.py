"""Many agents at work at once, and a provider that streams to them at a model's pace. They speak Chat Completions."""

import asyncio
import json
import multiprocessing
import random
import re
import time
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from itertools import islice
from pydoc_data.topics import topics

import aiohttp
from aiohttp import web
from xxhash import xxh3_64_intdigest

from bench.histories import SCHEMA, Chat, encode, readings
from bench.rig import free_port, wait_for

BYTES_A_TOKEN = 3.4  # of these bodies, by o200k_base
TOKENS_A_STEP = 1500
EVENT_SECONDS = 0.01
DIGEST_WORDS = 400
STEPS_A_TURN = 10  # on average. Then the model answers without a call, and the user asks for more
FRAME_BYTES = 30_000  # more than follows the messages in a body
TICKET = re.compile(rb"under ticket (\w+)")
STEP = re.compile(rb"\[step (\d+)")  # ends the last message
WORDS = re.findall(r"[A-Za-z][\w,.]*", " ".join(topics.values()))


def prose(chance, words):
    start = chance.randrange(len(WORDS) - words)
    return " ".join(WORDS[start : start + words])


@cache
def library():
    return list(islice(readings(), 6000))


@cache
def standing_text():
    """The system prompt and the tools, which come to about 7K tokens and are the same for every agent."""
    chance = random.Random(0)
    functions = [
        {"name": name, "description": prose(chance, 200), "parameters": SCHEMA}
        for name in ("Read", *(f"Tool{number}" for number in range(14)))
    ]
    return prose(chance, 2000), [{"type": "function", "function": function} for function in functions]


class Agent(Chat):
    """A conversation that is under way. With the same number, it sends the same bodies."""

    def __init__(self, number, tokens):
        super().__init__()
        self.chance = random.Random(number)
        self.headers["x-acp-session"] = self.ticket = self.chance.randbytes(16).hex()
        self.items = [
            encode({"role": "system", "content": standing_text()[0]}),
            encode(self.user(f"Port this library, under ticket {self.ticket}. [step 0]")),
        ]
        self.place, self.size = self.chance.randrange(len(library())), len(self.body())
        self.steps = self.requests = 0
        while self.size < tokens * BYTES_A_TOKEN:
            self.hear(events_of_reply(self.chance, 40))

    def frame(self, items):
        return super().frame(items) | {"tools": standing_text()[1], "stream_options": {"include_usage": True}}

    def hear(self, deltas):
        """Add a reply to the history, and the file that it asked for or the user's next request."""
        reply = {"role": "assistant", "content": "".join(delta.get("content") or "" for delta in deltas)}
        self.steps += 1
        mark = f"\n[step {self.steps}]"
        if pieces := [piece for delta in deltas for piece in delta.get("tool_calls") or ()]:
            function = {"name": "Read", "arguments": "".join(piece["function"]["arguments"] for piece in pieces)}
            reply["tool_calls"] = [{"id": pieces[0]["id"], "type": "function", "function": function}]
            self.place = (self.place + 1) % len(library())
            answer = {"role": "tool", "tool_call_id": pieces[0]["id"], "content": library()[self.place][1] + mark}
        else:
            answer = self.user(prose(self.chance, 40) + mark)
        self.items += (new := [encode(reply), encode(answer)])
        self.size += sum(map(len, new))

    async def step(self, session, url, headers):
        """The seconds until the reply's first event."""
        body, began = self.body(), time.perf_counter()
        async with session.post(url + self.path, data=body, headers=self.headers | headers) as response:
            stream = await response.content.readany()
            waited = time.perf_counter() - began
            stream += await response.read()
        assert response.status == 200 and stream.endswith(b"data: [DONE]\n\n"), (response.status, stream[-500:])
        events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
        self.hear([choice["delta"] for event in events for choice in event["choices"]])
        self.requests += 1
        return waited

    def skip(self, steps, events):
        """Grow as if it had taken these steps."""
        for _ in range(steps):
            self.hear(events_of_reply(chance_for(self.ticket, self.steps), events))


class Balancer:
    """Sends each request over any of its idle connections, so that no conversation sticks to a worker."""

    def __init__(self, connections):
        timeout = aiohttp.ClientTimeout(total=600)
        self._all = [
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(keepalive_timeout=600), timeout=timeout)
            for _ in range(connections)
        ]
        self._idle = list(self._all)

    @asynccontextmanager
    async def connection(self):
        session = self._idle.pop(random.randrange(len(self._idle)))
        try:
            yield session
        finally:
            self._idle.append(session)

    async def aclose(self):
        for session in self._all:
            await session.close()


def chance_for(ticket, step):
    """What decides a reply, so that a conversation takes the same course through any gateway."""
    return random.Random(f"{ticket} {step}")


def events_of_text(chance, count):
    return [{"content": f" {word}"} for word in prose(chance, count).split()]


def events_of_reply(chance, count):
    """So many deltas: some words and then, unless the turn ends, a call."""
    if not chance.randrange(STEPS_A_TURN):
        return events_of_text(chance, count)
    arguments = re.findall(".{1,8}", json.dumps({"file_path": f"/work/lib/part_{chance.randrange(1000)}.py"}))
    call = {"id": f"call_{chance.randbytes(12).hex()}", "type": "function"}
    pieces = [call | {"function": {"name": "Read", "arguments": ""}}]
    pieces += [{"function": {"arguments": piece}} for piece in arguments]
    calling = [{"tool_calls": [{"index": 0} | piece]} for piece in pieces]
    return events_of_text(chance, max(1, count - len(calling))) + calling


class Provider:
    """Reads only as much of a body as its reply needs, since it shares the machine with what is being measured."""

    def __init__(self, events):
        self._events = events
        self._cached = {}  # the length and hash of the start of each conversation's last body
        self._counts = dict.fromkeys(("steps", "digests"), 0)

    @contextmanager
    def running(self):
        """Its URL, while it runs in a process of its own."""
        port = free_port()
        (process := multiprocessing.get_context("spawn").Process(target=self._serve, args=(port,))).start()
        try:
            wait_for(port, process.is_alive)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
            process.join()

    def _serve(self, port):
        app = web.Application(client_max_size=2**24)
        app.router.add_post(Chat.path, self._answer)
        app.router.add_get("/counts", self._tell_counts)
        web.run_app(app, host="127.0.0.1", port=port, backlog=4096, access_log=None, print=None)

    async def _tell_counts(self, _):
        return web.json_response(self._counts)

    async def _answer(self, request):
        body = await request.read()
        ticket = TICKET.search(body)[1].decode()
        chance = chance_for(ticket, int(STEP.match(body, body.rfind(b"[step "))[1]))
        if b"<bili-summarize" in body[-FRAME_BYTES:]:
            self._counts["digests"] += 1
            deltas = [{"content": "Findings:"}, *events_of_text(chance, DIGEST_WORDS)]
        else:
            self._counts["steps"] += 1
            deltas = events_of_reply(chance, self._events)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for frame in self._frames(deltas, self._usage(ticket, body, len(deltas))):
            await response.write(frame)
            await asyncio.sleep(EVENT_SECONDS)
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    def _usage(self, ticket, body, output):
        length, known = self._cached.get(ticket, (0, 0))
        cached = length if xxh3_64_intdigest(body[:length]) == known else 0
        start = body[: body.rfind(b'"role"')]
        self._cached[ticket] = len(start), xxh3_64_intdigest(start)
        tokens = int(len(body) / BYTES_A_TOKEN)
        return {"prompt_tokens": tokens, "completion_tokens": output, "total_tokens": tokens + output} | {
            "prompt_tokens_details": {"cached_tokens": int(cached / BYTES_A_TOKEN)}
        }

    def _frames(self, deltas, usage):
        head = {"id": f"chatcmpl-{random.randbytes(12).hex()}", "object": "chat.completion.chunk"}
        head |= {"created": int(time.time()), "model": Chat.model}
        reason = "tool_calls" if "tool_calls" in deltas[-1] else "stop"
        choices = [{"delta": delta, "finish_reason": None} for delta in [{"role": "assistant"}, *deltas]]
        choices.append({"delta": {}, "finish_reason": reason})
        events = [*({"choices": [{"index": 0} | choice]} for choice in choices), {"choices": [], "usage": usage}]
        return [b"data: %b\n\n" % encode(head | event) for event in events]
