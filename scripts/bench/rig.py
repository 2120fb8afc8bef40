"""A provider that answers at once, bili, and bare mitmproxy, each in a process of its own."""

import http.client
import json
import multiprocessing
import os
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import trustme

from bench.histories import WIRES
from bili_mitm.simulator import Reply, Simulator

BIN = Path(sys.executable).parent
HOST = "localhost"
START_SECONDS = 180


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(port, is_alive=lambda: True):
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and is_alive():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)
    raise TimeoutError(f"nothing listens on port {port}")


@contextmanager
def started(port, command, env, output=subprocess.DEVNULL):
    """A server's process, once it listens."""
    with subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
        try:
            wait_for(port, lambda: process.poll() is None)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def canned_replies():
    """One real stream for each wire's path, from the simulator."""
    with Simulator(lambda _: Reply("That part is clear, so I will go on to the next one.")) as simulator:
        client = Client(int(simulator.url.rpartition(":")[2]))
        return {history.path: client.post(history)[1] for history in (kind() for kind in WIRES.values())}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        """With `x-events: N`, the reply is N events 20 ms apart, each with the time at which it was sent."""
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for _ in range(int(self.headers.get("x-events", 0))):
            time.sleep(0.02)
            self.chunk(b'event: ping\ndata: {"type": "ping", "sent": %f}\n\n' % time.monotonic())
        self.chunk(self.server.replies[self.path], end=b"0\r\n\r\n")

    def do_GET(self):
        """As many megabytes as the path says."""
        self.send_response(200)
        self.send_header("content-length", str(int(self.path[1:]) << 20))
        self.end_headers()
        for _ in range(int(self.path[1:])):
            self.wfile.write(bytes(1 << 20))

    def chunk(self, data, end=b""):
        self.wfile.write(b"%x\r\n%b\r\n%b" % (len(data), data, end))


def serve(port, replies, folder):
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.replies = replies
    if folder:
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(HOST).configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        authority.cert_pem.write_to_path(folder / "provider.pem")
    server.serve_forever()


class Client:
    def __init__(self, port, *, prefix="", through=None, trust=None):
        self.prefix = prefix
        if trust:
            context = ssl.create_default_context(cafile=trust)
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            self.connection = http.client.HTTPSConnection(HOST, through or port, context=context)
        else:
            self.connection = http.client.HTTPConnection("127.0.0.1", through or port)
        if through:
            self.connection.set_tunnel(HOST if trust else "127.0.0.1", port)

    def start(self, history, body=None, **headers):
        self.connection.request("POST", self.prefix + history.path, body or history.body(), history.headers | headers)
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        return response

    def post(self, history, body=None, **headers):
        """The milliseconds until the last byte, and the reply."""
        body, began = body or history.body(), time.perf_counter()
        reply = self.start(history, body, **headers).read()
        return (time.perf_counter() - began) * 1000, reply


class Rig:
    def __init__(self, folder, config=None):
        self.folder, self.running = Path(folder), ExitStack()
        self.plain, self.tls, self.port = free_port(), free_port(), free_port()
        (self.folder / "config.json").write_text(json.dumps(config or {}))
        self.env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
            "BILI_DATA_DIR": str(self.folder / "data"),
            "BILI_CONFIG_FILE": str(self.folder / "config.json"),
            "SSL_CERT_FILE": str(self.folder / "provider.pem"),
        }

    def __enter__(self):
        replies = canned_replies()
        for port, folder in ((self.plain, None), (self.tls, self.folder)):
            multiprocessing.Process(target=serve, args=(port, replies, folder), daemon=True).start()
            wait_for(port)
        while not (self.folder / "provider.pem").exists():
            time.sleep(0.01)
        self.start_bili()
        return self

    def __exit__(self, *_):
        self.running.close()

    def run(self, port, *command):
        return self.running.enter_context(started(port, command, self.env))

    def start_bili(self):
        self.bili = self.run(self.port, BIN / "bili", "start", "--port", str(self.port), "--mitm-domain", HOST)
        time.sleep(2.5)  # for its vocabulary, which loads in the background

    def restart_bili(self):
        self.bili.terminate()
        self.bili.wait()
        self.start_bili()

    def stats(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", "/__bili/stats")
        return json.load(connection.getresponse())

    def to_bili(self, mode="base-url"):
        if mode == "base-url":
            return Client(self.port, prefix=f"/bili/http://127.0.0.1:{self.plain}")
        [record] = (self.folder / "data/proxies").glob("*.json")
        return Client(self.tls, through=self.port, trust=json.loads(record.read_text())["ca_file"])

    def to_bare(self, mode):
        port, home = free_port(), self.folder / "mitmproxy"
        options = ["-q", "-p", str(port), "--listen-host", "127.0.0.1", "--set", f"confdir={home}"]
        if mode == "base-url":
            self.run(port, BIN / "mitmdump", *options, "--mode", f"reverse:http://127.0.0.1:{self.plain}")
            return Client(port)
        self.run(
            port, BIN / "mitmdump", *options, "--set", f"ssl_verify_upstream_trusted_ca={self.env['SSL_CERT_FILE']}"
        )
        return Client(self.tls, through=port, trust=home / "mitmproxy-ca-cert.pem")

    def direct(self, mode):
        return Client(self.plain) if mode == "base-url" else Client(self.tls, trust=self.env["SSL_CERT_FILE"])
