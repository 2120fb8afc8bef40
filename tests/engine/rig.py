"""A client, the engine and the simulator's rules in one thread, with no socket between them."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

import httpx
from yarl import URL

from bili_mitm.config import Compress, Config
from bili_mitm.engine.events import Accepted, Ask, DigestArrived, Emit, Emitted, Refused, ReplyEnded, Send
from bili_mitm.engine.pipeline import Origin
from bili_mitm.simulator import Failure, Reply, Rules, limits
from bili_mitm.simulator.api import Rejected, Request
from bili_mitm.simulator.apis import APIS
from bili_mitm.simulator.billing import PromptCache
from bili_mitm.simulator.provider import _prompt
from bili_mitm.wires import wire_for
from bili_mitm.wires.splitter import Splitter
from tests.scene import WINDOW, Script, read

BASE = "http://provider.test"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
DIGEST = "The herons are fed, and the otters are next."


def picture(size=0):
    """In base64, padded to about so many bytes."""
    return base64.b64encode(base64.b64decode(PIXEL) + bytes(size * 3 // 4)).decode()


@dataclass
class Provider:
    window: int = WINDOW
    rules: Rules = field(default_factory=Rules)
    model: object = field(default_factory=Script)
    summariser: object = lambda _: Reply(DIGEST)
    prompts: list = field(default_factory=list)
    summaries: list = field(default_factory=list)
    rejections: list = field(default_factory=list)
    cache: PromptCache = field(default_factory=PromptCache)

    def read(self, url, body):
        """Raises Rejected."""
        if len(body) > (self.rules.most_bytes or len(body)):
            raise Rejected("<h1>413 Request Entity Too Large</h1>", status=413)
        request = Request(URL(url), {}, body, json.loads(body), {}, self.rules)
        reading = api_for(url).read(request)
        limits.check(api_for(url), reading, self.rules, self.window)
        return request, reading

    def answer(self, url, body, *, beside=False):
        """The body of a reply, or the event of a refusal."""
        api = api_for(url)
        try:
            request, reading = self.read(url, body)
        except Rejected as rejected:
            self.rejections.append(str(rejected))
            return Refused(
                rejected.status, json.dumps(api.error(rejected.status, str(rejected), rejected.code)).encode()
            )
        usage = self.cache.quote(reading, 0)
        (self.summaries if beside else self.prompts).append(prompt := _prompt(api, request, reading, usage))
        reply = (self.summariser if beside else self.model)(prompt)
        if isinstance(reply, Failure):
            return Refused(reply.status, reply.body or reply.message.encode(), list(reply.headers.items()))
        self.cache.store(reading, 0)
        return json.dumps(
            api.answer(reading, reply, replace(usage, output=10).reported_as(reply.input_tokens))
        ).encode()


def api_for(url):
    return next(api for api in APIS if api.paths.search(URL(url).path))


class Rig:
    """The smallest driver of a turn. It stands in for its client's connection."""

    def __init__(self, engine, kind, **compress):
        self.engine, self.provider, self.config = engine, Provider(), Config(compress=Compress(**compress))
        self.client = kind(BASE, stream=False)
        self.client.post = self.post
        self.splitter, self.problems, self.delays = Splitter(), [], []
        self.holds_digests, self.held = False, []  # the turns whose summary request is still under way

    @property
    def url(self):
        return BASE + self.client.path()

    @property
    def last(self):
        return self.provider.prompts[-1]

    def body(self):
        return json.dumps(self.client.body() | self.client.extra).encode()

    def begin(self):
        wire, headers = wire_for(self.url), self.client.headers
        self.sent = self.body()
        request = self.splitter.read(wire, self.url, headers, self.sent)
        self.runner = self.engine.begin(wire, request, Origin(self.url, headers, self.config))
        return self.runner

    def post(self, runner=None):
        runner = runner or self.begin()
        reply = runner.turn.snapshot.wire.reply(frozenset())
        while isinstance(send := runner.command, Send):
            self.delays.append(send.delay)
            if isinstance(answer := self.provider.answer(self.url, send.body or self.body()), Refused):
                runner.handle(answer)
                continue
            reply.hidden = send.hidden
            reply.begin()
            joined = reply.whole(json.loads(answer))
            runner.handle(Accepted(), ReplyEnded.of(reply))
        assert isinstance(runner.command, Emit)
        error = runner.command.error
        if isinstance(runner.handle(Emitted()), Ask):
            self.held.append(runner) if self.holds_digests else self.deliver_digest(runner)
        self.problems += runner.turn.problems
        return httpx.Response(error.status, content=error.body) if error else httpx.Response(200, json=joined)

    def post_directly(self):
        return httpx.Response(200, content=self.provider.answer(self.url, self.body()))

    def deliver_digest(self, runner):
        wire, answer = runner.turn.snapshot.wire, self.provider.answer(self.url, runner.command.body, beside=True)
        return runner.handle(DigestArrived.of(wire, None if isinstance(answer, Refused) else wire.read_reply(answer)))

    def ask(self, prompt, *replies):
        self.provider.model.add(*replies)
        return self.client.ask(prompt)

    def bury(self, prompt="Read on.", files=14, name="file"):
        return self.ask(prompt, *(read(f"{name}{number}.txt", 3000) for number in range(files)))

    def works_directly(self, sent=None):
        """Whether the provider would take a body, or the history now, had none of its thinking been bound to a view."""
        wire, sent = wire_for(self.url), sent or self.body()
        request = wire.read(self.url, {}, sent)
        bare = wire.write(request, list(filter(None, map(wire.without_thinking, request.items))), ())
        for body in (sent, bare):
            with suppress(Rejected):
                return bool(self.provider.read(self.url, body))
        return False
