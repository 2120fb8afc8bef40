"""The real proxy in a process of its own."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
import uuid

import httpx

from tests import postgres
from tests.proxy.transport.servers import PATIENCE

FOREGROUND = """
import msgspec, sys
from bili_mitm.config import Config
from bili_mitm.proxy.server import run
run(msgspec.json.decode(sys.argv[1], type=Config))
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE * 3
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def scratch_environment(folder, **more):
    is_given = "BILI_DATABASE_URL" in more or "BILI_DATA_DIR" not in more
    database = {} if is_given else postgres.environment_of(more["BILI_DATA_DIR"])
    return {"PATH": os.environ["PATH"], "HOME": str(folder), **database, **more}


class Proxy:
    def __init__(
        self, folder, *, env=None, background_on=None, prelude="", program=("-m", "bili_mitm.proxy"), **config
    ):
        self.folder = folder
        self.data = folder / "data"
        arguments = ["-c", prelude + FOREGROUND, json.dumps({"port": 0} | config)]
        if background_on is not None:
            arguments = [*program, "--port", str(background_on)]
        env = scratch_environment(folder, BILI_DATA_DIR=str(self.data), BILI_OFFLINE="1", **env or {})
        with (folder / "output").open("w") as output:
            self.process = subprocess.Popen([sys.executable, "-P", *arguments], env=env, stdout=output, stderr=output)
        self.record_file = self.data / "proxies" / f"{self.process.pid}.json"
        eventually(lambda: self.record_file.exists() or self.process.poll() is not None)
        assert self.record_file.exists(), self.output
        record = json.loads(self.record_file.read_text())
        self.port, self.ca_file = record["port"], record["ca_file"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.admin = self.direct(base_url=f"{self.url}/__bili", headers={"Authorization": f"Bearer {record['secret']}"})

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def launch(self, pid=None, **network):
        launch_id = uuid.uuid4().hex
        launch = {"agent": "claude", "project": "/project", "pid": pid or os.getpid(), "network": network}
        self.admin.put(f"/launches/{launch_id}", json=launch).raise_for_status()
        return launch_id

    def finish(self, launch_id):
        return self.admin.delete(f"/launches/{launch_id}").raise_for_status().json()

    def url_for(self, launch_id):
        return self.url.replace("://", f"://bili:{launch_id}@") if launch_id else self.url

    def direct(self, **options):
        return httpx.Client(**{"base_url": self.url, **options}, trust_env=False, verify=False, timeout=PATIENCE)

    def client(self, launch_id=None, ca_file=None):
        """A client that uses this as its proxy. It trusts one CA, which shows whether a connection was opened."""
        trust = ssl.create_default_context(cafile=ca_file or self.ca_file)
        return httpx.Client(proxy=self.url_for(launch_id), verify=trust, trust_env=False, timeout=PATIENCE)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def tunnel(self, authority):
        connection = self.socket()
        connection.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
        assert read_head(connection).startswith("HTTP/1.1 200")
        return connection

    def opened(self, origin, protocols=("http/1.1",)):
        context = ssl.create_default_context(cafile=self.ca_file)
        context.set_alpn_protocols(protocols)
        return context.wrap_socket(self.tunnel(f"localhost:{origin.port}"), server_hostname="localhost")

    def stop(self):
        self.admin.close()
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE)


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head.decode()
