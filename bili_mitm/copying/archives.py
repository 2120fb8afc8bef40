"""Copies one SQLite archive into one PostgreSQL schema, in a transaction that commits only once it is verified.

Every id is kept, since ids are packed inside layouts and hidden rounds. So two archives cannot be merged, and the
target must be empty, or else hold nothing but an earlier copy of the same source, which is replaced. The target notes
the fingerprints of what was copied, by which a later run tells whether either side has changed.
"""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Table, delete, select
from sqlalchemy.dialects.postgresql import insert

from bili_mitm.archive import Archive, schema
from bili_mitm.archive.database import expand, zstd
from bili_mitm.archive.maintenance import Job
from bili_mitm.archive.postgres import bulk
from bili_mitm.archive.postgres.bulk import Row
from bili_mitm.archive.postgres.database import PostgresDatabase
from bili_mitm.archive.sqlite.snapshot import Snapshot, snapshot
from bili_mitm.copying.tallies import Tally, fingerprint
from bili_mitm.errors import ArchiveError
from bili_mitm.forgetting import deletion, tombstones

# These belong to the running proxies, or are files beside a SQLite archive. The search index is built anew.
_LEFT_OUT = ("alembic_version", "tokens", "page_keys", "receipts", "holds", "maintenance", "tombstones")
TABLES = [table for name, table in schema.metadata.tables.items() if name not in _LEFT_OUT and "index_" not in name]
MERGED = (schema.spending, schema.memory_switches)  # they have no ids, so what the target has of its own can stay
REPLACED = [table for table in TABLES if table not in MERGED]
JOB = "copying"
BY_CAPSULE = "`bili export --format capsule` and `bili import` move single conversations."


class Outcome(Enum):
    COPIED = auto()
    UPDATED = auto()  # an earlier copy was replaced
    PRESENT = auto()  # it was copied earlier, and the source has not changed


class Copied(NamedTuple):
    outcome: Outcome
    rows: dict[str, int]  # by table
    unreadable: int  # originals, which are just as damaged in the source
    is_outdated: bool  # the source was written to meanwhile


def copy_archive(folder: Path, target: Archive) -> Copied:
    """Raises ArchiveError, and leaves the target as it was, if it holds other conversations or the copy differs."""
    database = target.database
    assert isinstance(database, PostgresDatabase)
    with snapshot(folder) as source, database.waiting():
        copy, unreadable = Copy(source, target, database), 0
        with database.reading():  # so that a target that is in use is refused, or passed over, without waiting
            outcome = copy.plan()
        if outcome is not Outcome.PRESENT:
            with target.space.deleting() as deleting, database.writing():
                if (outcome := copy.plan()) is not Outcome.PRESENT:
                    unreadable = copy.carry_out()
                    deleting.set_unfinished(source.is_deleting)
                    tombstones.add_to_table(target, tombstones.in_folder(folder))
            database.rows(f"ANALYZE {', '.join(table.name for table in TABLES)}")
        deletion.resume(target)
        rows = {table.name: tally.rows for table, tally in copy.sent.items()}
        return Copied(outcome, rows, unreadable, source.is_outdated())


@dataclass
class Copy:
    source: Snapshot
    target: Archive
    database: PostgresDatabase

    @cached_property
    def sent(self) -> dict[Table, Tally]:
        """Of the source's tables. `carry_out` sets it as it goes, so that a first copy reads them only once."""
        tallies = {table: Tally() for table in TABLES}
        for table, tally in tallies.items():
            for row in self.source.rows_of(table):
                tally.add(row)
        return tallies

    def plan(self) -> Outcome:
        name, run = self.target.name, self.database.run
        has_others = ArchiveError(f"{name} already holds other conversations, and a copy cannot merge. {BY_CAPSULE}")
        if not (earlier := Job(self.database, JOB).last()):
            if any(run(select(table).limit(1)).first() for table in REPLACED):
                raise has_others
            return Outcome.COPIED
        whole, replaced = earlier.detail.split()
        if fingerprint(self.sent, TABLES) == whole:
            return Outcome.PRESENT
        if not self._continues_earlier_source():
            raise has_others
        held = defaultdict[Table, Tally](Tally)
        for table in REPLACED:
            bulk.read(self.database, table, held[table].add)
        if fingerprint(held, REPLACED) != replaced:
            raise ArchiveError(f"both the source and {name} have been used since the last copy. {BY_CAPSULE}")
        return Outcome.UPDATED

    def _continues_earlier_source(self) -> bool:
        """Whether the source is the archive that was copied, perhaps pruned, and no older backup or diverged clone."""
        branches = schema.branches
        held = {row.id: row.conversation for row in self.database.run(select(branches.c.id, branches.c.conversation))}
        agree = {held[branch] == owner for branch, owner, *_ in self.source.rows_of(branches) if branch in held}
        return not held or (agree == {True} and max(held) <= self.source.last_id(branches))

    def carry_out(self) -> int:
        """Call it in a transaction. Returns how many originals cannot be read."""
        run, originals = self.database.run, OriginalsCheck()
        own = {table: [dict(row) for row in run(select(table)).mappings()] for table in MERGED}
        for _ in self.target.index.discard():
            pass
        self.sent = {table: self._transfer(table, originals) for table in TABLES}
        self.target.index.list_new()  # of a whole archive, this would take a proxy longer than it may wait
        for table, rows in own.items():
            if rows:
                run(insert(table).on_conflict_do_nothing(), rows)
        Job(self.database, JOB).note(f"{fingerprint(self.sent, TABLES)} {fingerprint(self.sent, REPLACED)}")
        return originals.count_unreadable(self.target)

    def _transfer(self, table: Table, originals: "OriginalsCheck") -> Tally:
        sent, stored = Tally(), Tally()

        def check(row: Row) -> None:
            stored.add(row)
            if table is schema.originals:
                originals.add(row)

        self.database.run(delete(table))
        bulk.write(self.database, table, sent.passing(self.source.rows_of(table)))
        bulk.read(self.database, table, check)
        if stored != sent:
            raise ArchiveError(
                f"the table {table.name} did not read back as it was written ({stored.rows:,} rows of {sent.rows:,}), "
                f"so {self.target.name} was left as it was."
            )
        if table.autoincrement_column is not None:
            bulk.skip_ids(self.database, table, self.source.last_id(table))
        return sent


class OriginalsCheck:
    """Decompresses each original that is read back. One that is stored as a difference must wait for its bases."""

    def __init__(self) -> None:
        self._failed, self._differences = 0, list[int]()

    def add(self, row: Row) -> None:
        original, _, _, data, bases = row
        if bases:
            self._differences.append(original)
            return
        try:
            expand(data)
        except zstd.ZstdError:
            self._failed += 1

    def count_unreadable(self, archive: Archive) -> int:
        failed = self._failed
        for original in self._differences:
            try:
                archive.store.original(original)
            except (zstd.ZstdError, ValueError):  # the second, for a base that is missing
                failed += 1
        return failed
