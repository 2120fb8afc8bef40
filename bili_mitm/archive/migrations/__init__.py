"""Brings an archive to the format that this bili writes. Each format is an Alembic revision in `versions`."""

import threading
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import Connection

from bili_mitm.archive import schema

SCRIPTS = Path(__file__).parent
_running = threading.Lock()  # Alembic keeps its context in globals


def upgrade(connection: Connection, rows: Callable[..., object], version: int) -> None:
    """From a format, or 0 for none. Call it with the write lock, so that one process does it, wholly or not at all."""
    if not version:
        schema.metadata.create_all(connection, checkfirst=False)
        connection.execute(schema.alembic_version.insert(), {"version_num": str(schema.VERSION)})
        return
    from alembic import command  # only now, since it takes longer to import than most commands run
    from alembic.config import Config

    if not connection.in_transaction():  # as far as SQLAlchemy knows; Alembic would commit one that it began itself
        connection.begin()
    config = Config(attributes={"connection": connection, "rows": rows})
    config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
    with _running:
        command.stamp(config, str(version))  # formats 1 and 2 have it only in SQLite's header
        command.upgrade(config, str(schema.VERSION))
