"""The migration from format 1, which bili 0.1.0 wrote, to format 2."""

from sqlalchemy import Connection

TABLES = """
ALTER TABLE branches ADD started INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD sequence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE entries ADD sequence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE entries ADD echo INTEGER NOT NULL DEFAULT 0;
ALTER TABLE handoffs ADD ref INTEGER NOT NULL DEFAULT 4611686018427387904;
CREATE INDEX ix_branches_parent ON branches (parent);
CREATE INDEX ix_branches_sequence ON branches (sequence);
CREATE TABLE delegations (
    subagent TEXT NOT NULL REFERENCES conversations (id), ref INTEGER NOT NULL,
    parent INTEGER NOT NULL REFERENCES branches (id), "after" INTEGER NOT NULL, PRIMARY KEY (subagent, ref)
);
CREATE INDEX ix_delegations_parent ON delegations (parent);
CREATE TABLE denylist (id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, data BLOB NOT NULL);
CREATE TABLE index_shards (id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, passages INTEGER NOT NULL);
CREATE TABLE index_sources (
    source INTEGER NOT NULL PRIMARY KEY, shard INTEGER, passages INTEGER NOT NULL DEFAULT 0,
    complete BOOLEAN NOT NULL DEFAULT 0, revision INTEGER NOT NULL DEFAULT 0, tools TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX ix_index_sources_shard ON index_sources (shard);
CREATE INDEX ix_index_sources_complete ON index_sources (complete)
"""
# Format 1 knows order only by the clock, so microseconds become the first sequences. Within a branch they never fall.
SEQUENCES = """
UPDATE entries SET sequence = timed.sequence FROM (
    SELECT branch, position, CAST(max(time) OVER (PARTITION BY branch ORDER BY position) * 1e6 AS INTEGER) AS sequence
    FROM entries
) AS timed WHERE entries.branch = timed.branch AND entries.position = timed.position;
UPDATE branches SET (started, sequence) = (
    SELECT coalesce(min(sequence), CAST(updated * 1e6 AS INTEGER)),
    max(coalesce(max(sequence), 0), CAST(updated * 1e6 AS INTEGER)) FROM entries WHERE branch = branches.id
)
"""


def migrate(connection: Connection) -> None:
    for statement in f"{TABLES};{SEQUENCES}".split(";"):
        connection.exec_driver_sql(statement)
