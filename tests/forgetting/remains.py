"""Looks for what is left in a data folder."""

import sqlite3
from contextlib import closing

from bili_mitm.archive import Archive
from bili_mitm.archive.database import expand
from bili_mitm.archive.sqlite.database import FILE

SECRET = "zyqvoxhjkw"  # shares no opening with another token, so the index holds it whole


def sql(scene, statement):
    with closing(sqlite3.connect(scene.bili.proxy.data / FILE, isolation_level=None, timeout=30)) as database:
        return database.execute(statement).fetchall()


def remains(scene):
    """Every file in the data folder, and all that can be unpacked from the archive."""
    scene.bili.stats()  # waits for the last turn's bookkeeping
    files = [
        file.read_bytes() for file in scene.bili.proxy.data.rglob("*") if file.is_file() and file.name != "reserve"
    ]
    with Archive(scene.bili.proxy.data) as archive:
        originals = [archive.store.original(row)[1] for (row,) in sql(scene, "SELECT id FROM originals")]
    tables = ("blocks", "layouts", "rounds", "continuations", "denylist")
    packed = [expand(data) for table in tables for (data,) in sql(scene, f"SELECT data FROM {table}")]
    return b"".join([*files, *originals, *packed]).decode(errors="replace")
