"""`bili start` as an operator runs it, and a provider whose stream ends when a test says so."""

import json
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.proxy.transport.running import Proxy
from tests.proxy.transport.servers import PATIENCE, Origin
from tests.scene import WINDOW, command

BILI = Path(sys.executable).with_name("bili")
SCRAPER = "the-scrapers-own-secret"


class Service(Proxy):
    def __init__(self, folder, *flags, env=None, domains=(), **gateway):
        config = folder / "config.json"
        gateway = {"allowedHosts": ["localhost", "127.0.0.1"]} | gateway
        config.write_text(json.dumps({"gateway": gateway, "mitm": {"domains": domains}, "modelContextLimit": WINDOW}))
        self.env = {"BILI_CONFIG_FILE": str(config), "BILI_METRICS_TOKEN": SCRAPER} | (env or {})
        self.proxy = self  # as a scene expects
        super().__init__(folder, env=self.env, background_on=0, program=[BILI, "start", *map(str, flags)])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        assert "Traceback" not in self.output, self.output

    def command(self, *arguments):
        return command(self.folder, *arguments, **self.env)

    def get(self, path, **headers):
        """On a connection of its own."""
        with self.direct() as client:
            return client.get(path, headers=headers)

    def metrics(self):
        """Each sample, under its name and the values of its labels."""
        text = self.get("/__bili/metrics", Authorization=f"Bearer {SCRAPER}").raise_for_status().text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


class SlowProvider(Origin):
    """Begins each reply at once, and ends it on release."""

    def __init__(self):
        super().__init__()
        self.release = threading.Event()

    def answer(self, handler):
        handler.start()
        handler.chunk(b"first ")
        self.release.wait(PATIENCE)
        handler.chunk(b"last")
        handler.chunk(b"")

    def __exit__(self, *_):
        self.release.set()
        self.close()


@contextmanager
def stream_through(service, provider, **headers):
    url = f"/bili/{provider.url}/v1/messages"
    with service.direct() as client, client.stream("POST", url, json={}, headers=headers) as reply:
        yield reply
