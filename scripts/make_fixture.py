"""Saves an archive of the current schema for the migration tests: `.venv/bin/python -m scripts.make_fixture`."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from bili_mitm.archive import schema
from bili_mitm.archive.database import shrink
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.simulator import Simulator
from tests.archive.test_migrations import FIXTURES
from tests.clients import WIRES
from tests.scene import WINDOW, Bili, Scene, Script

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Simulator(Script(), window=WINDOW) as simulator:
        bili = Bili(Path(folder))
        try:
            for wire in WIRES:
                scene = Scene(bili, simulator, wire)
                scene.bury()
                scene.use("search_context", query="keeper of file0")
        finally:
            bili.proxy.stop()
        with closing(sqlite3.connect(bili.proxy.data / FILE)) as database:
            database.execute("VACUUM")
        FIXTURES.mkdir(exist_ok=True)
        (fixture := FIXTURES / f"{schema.VERSION}.zst").write_bytes(shrink((bili.proxy.data / FILE).read_bytes()))
    print(f"Wrote {fixture}")
