"""What bili writes is private from the start, holds no credential, and goes nowhere unasked."""

import stat
from urllib.parse import urlsplit

import pytest

from tests.proxy.transport.running import Proxy
from tests.scene import WINDOW, Scene, command

# The audit hook sees each file as it is opened, and each name or address that the process turns to.
WATCHED = """
import logging, os, sys
from bili_mitm.proxy import logs

os.umask(0)
start = logs.start
logs.start = lambda *a, **k: [start(*a, **k), *(logging.getLogger(n).setLevel("DEBUG") for n in (None, "bili_mitm"))]

def watch(event, arguments):
    if event == "socket.connect":
        print("reached", *arguments[1][:2], flush=True)
    elif event == "socket.getaddrinfo":
        print("reached", *arguments[:2], flush=True)
    elif event == "os.chmod":
        print("made private too late:", arguments[0], flush=True)

sys.addaudithook(watch)
"""


class Watched:
    def __init__(self, folder):
        gateway = {"allowedHosts": ["127.0.0.1"]}
        self.proxy = Proxy(folder, prelude=WATCHED, modelContextLimit=WINDOW, gateway=gateway)


@pytest.mark.sqlite
def test_a_whole_conversation_at_debug_level_and_with_no_umask(tmp_path, strict, wire):
    token = command(tmp_path, "token", "add", "ann").stdout.strip()
    scene = Scene(Watched(tmp_path), strict, wire)
    proxy, client = scene.bili.proxy, scene.client
    client.headers |= {"x-api-key": "hush-key", "Authorization": "Bearer hush-bearer", "Cookie": "a=hush-cookie"}
    client.path = lambda: "/v1/messages?key=hush-query"
    try:
        scene.bury()
        scene.use("search_context", query="keeper")
        client.base = client.base.replace("/bili/", f"/bili/~{token}/")
        client.history = []
        scene.ask("Begin.")
        proxy.direct(headers=client.headers).get(f"/bili/{strict.url}/other?key=hush-query")
        proxy.admin.get("/stats")
        files = [proxy.data, *proxy.data.rglob("*")]
        modes = {file.name: oct(stat.S_IMODE(file.stat().st_mode)) for file in files}
        written = b"".join(file.read_bytes() for file in files if file.is_file()) + proxy.output.encode()
    finally:
        proxy.stop()

    assert {"archive.sqlite3-wal", "bili.log", "token.sha256"} <= modes.keys() and b"DEBUG" in written
    assert {name: mode for name, mode in modes.items() if mode not in ("0o600", "0o700")} == {}
    assert "too late" not in proxy.output
    assert b"hush-" not in written and token.encode() not in written
    reached = [line.split()[1:] for line in proxy.output.splitlines() if line.startswith("reached")]
    assert {host for host, _ in reached} == {"127.0.0.1"}
    assert str(urlsplit(strict.url).port) in {port for _, port in reached}
