"""Counts and hashes the rows of tables, in whatever order they come, to tell whether two databases hold the same."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec
import xxhash
from sqlalchemy import Table

from bili_mitm.archive.postgres.bulk import Row


@dataclass
class Tally:
    rows: int = 0
    hashes: int = 0  # their sum

    def add(self, row: Row) -> None:
        self.rows += 1
        self.hashes += xxhash.xxh3_128_intdigest(msgspec.msgpack.encode(row))

    def passing(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            self.add(row)
            yield row


def fingerprint(tallies: Mapping[Table, Tally], tables: Iterable[Table]) -> str:
    """One hash for these tables."""
    return xxhash.xxh3_128_hexdigest(repr([(table.name, tallies[table].hashes) for table in tables]).encode())
