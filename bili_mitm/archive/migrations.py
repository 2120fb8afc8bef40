"""Brings an archive to the schema that this bili writes."""

from collections.abc import Callable

from sqlalchemy import Connection

from bili_mitm.archive import schema, sqlite


def _to_format_2(connection: Connection) -> None:
    from bili_mitm.archive import format2  # here, since it imports `database`, which imports this module

    format2.migrate(connection)


# By the version that each starts from. A step names its tables and columns itself, since `schema` moves on.
STEPS: dict[int, Callable[[Connection], object]] = {1: _to_format_2}


def upgrade(connection: Connection, version: int) -> None:
    """Runs inside one transaction, so a step that fails or is killed leaves the archive as it was."""
    if version == 0:
        schema.metadata.create_all(connection)
    else:
        for start in range(version, schema.VERSION):
            STEPS[start](connection)
    sqlite.set_schema_version(connection.exec_driver_sql, schema.VERSION)
