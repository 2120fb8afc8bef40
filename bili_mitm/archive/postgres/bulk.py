"""Moves whole tables into and out of PostgreSQL with COPY, in bounded memory."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Table

from bili_mitm.archive.postgres.database import PostgresDatabase
from bili_mitm.archive.postgres.session import Session
from bili_mitm.archive.postgres.statements import escaped
from bili_mitm.archive.sql import kind_of

TYPES = {int: "int8", bool: "bool", float: "float8", str: "text", bytes: "bytea"}
STATEMENT_BYTES = 8 * 2**20  # libpq buffers without limit what the server has not yet taken, until the statement ends
ROW_BYTES = 100  # about, beside its blobs

type Row = Sequence[Any]


def write(database: PostgresDatabase, table: Table, rows: Iterable[Row]) -> None:
    kinds, waiting = list(map(kind_of, table.columns)), iter(rows)
    texts, blobs = ([at for at, kind in enumerate(kinds) if kind is wanted] for wanted in (str, bytes))

    def send(session: Session) -> None:
        for first in waiting:
            with session.cursor.copy(f"COPY {_columns(table)} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types([TYPES[kind] for kind in kinds])
                size = 0
                for row in map(list, chain([first], waiting)):
                    for at in texts:
                        row[at] = row[at] and escaped(row[at])
                    copy.write_row(row)
                    if (size := size + ROW_BYTES + sum(len(row[at] or b"") for at in blobs)) > STATEMENT_BYTES:
                        break

    database.call(send)


def read(database: PostgresDatabase, table: Table, take: Callable[[Row], object]) -> None:
    """`take` is given each row, in any order. It must not use the database."""

    def receive(session: Session) -> None:
        with session.cursor.copy(f"COPY {_columns(table)} TO STDOUT (FORMAT BINARY)") as copy:
            copy.set_types([TYPES[kind_of(column)] for column in table.columns])
            for row in copy.rows():
                take(row)

    database.call(receive)


def skip_ids(database: PostgresDatabase, table: Table, last: int) -> None:
    """New rows get ids above this one, and above any that the table has given out before."""
    skipping = """
    SELECT setval(sequence, greatest(?, nextval(sequence))) FROM pg_get_serial_sequence(?, 'id') AS sequence
    """
    database.rows(skipping, (last, table.name))


def _columns(table: Table) -> str:
    return f"""{table.name} ({", ".join(f'"{column.name}"' for column in table.columns)})"""
