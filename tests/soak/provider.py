"""A Messages provider that never parses a request, so that a billion tokens cost it next to nothing."""

import json
import re
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bili_mitm.wires import WIRES

BYTES_PER_TOKEN = 4
NEWEST = 1000  # bytes before the end of the messages, in which a nudge for this step stands
NUDGE = re.compile(rb'<bili-nudge start=\\"(\w+)\\" end=\\"(\w+)\\"')
SUMMARY_REQUEST = b"<bili-summarize"
DIGEST = "These files were read in order, and nothing in them needed a change. " * 20


def text(words):
    return {"type": "text", "text": words}


def call(name, **arguments):
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments}


def stream(block, usage):
    is_call = block["type"] == "tool_use"
    delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])} if is_call else None
    events = [
        {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block | ({"input": {}} if is_call else text(""))},
        {"type": "content_block_delta", "index": 0, "delta": delta or block | {"type": "text_delta"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if is_call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return b"".join(map(WIRES["anthropic"].framing.frame, events))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["content-length"]))
        if len(body) < length:  # the proxy was killed while it sent a summary request, which is known by its end
            raise ConnectionResetError
        reply = self.server.answer(body)
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n" % len(reply)
        self.wfile.write(head + reply)


class Provider(ThreadingHTTPServer):
    """Its model writes every digest that bili asks for.

    Otherwise it gives the next of `script`: a block, or a function of the request.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.view, self.tokens, self.digests = [], b"", 0, 0
        self._obeyed = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a killed proxy resets its connections
            super().handle_error(request, address)

    def answer(self, body):
        size = len(body) // BYTES_PER_TOKEN
        cached = len(self.view) // BYTES_PER_TOKEN if len(body) > len(self.view) else 0
        self.tokens += size
        usage = {"input_tokens": size - cached, "cache_read_input_tokens": cached, "output_tokens": 50}
        if SUMMARY_REQUEST in body:  # it comes beside the conversation, at any moment
            self.digests += 1
            return stream(text(DIGEST), usage)
        self.view = body
        return stream(self._next(body), usage)

    def _next(self, body):
        nudge = NUDGE.search(body, body.rfind(b'"system":') - NEWEST)
        if nudge and nudge[0] != self._obeyed:
            self._obeyed, self.digests = nudge[0], self.digests + 1
            return call(
                "compress", content=[{"startId": nudge[1].decode(), "endId": nudge[2].decode(), "summary": DIGEST}]
            )
        block = self.script.pop(0)
        return block(body) if callable(block) else block
