"""The migration from format 2 to format 3, which holds all that several proxies must share."""

from alembic import op

revision, down_revision = "3", "2"

TABLES = """
ALTER TABLE branches ADD length INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD last_key INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD state BLOB;
ALTER TABLE branches ADD changes BLOB;
CREATE INDEX ix_branches_last_key ON branches (last_key);
CREATE INDEX ix_handoffs_branch ON handoffs (branch);
CREATE TABLE mcp_calls (
    id INTEGER NOT NULL PRIMARY KEY, branch INTEGER NOT NULL REFERENCES branches (id), call INTEGER NOT NULL,
    signature INTEGER NOT NULL, sequence INTEGER NOT NULL, answered BOOLEAN NOT NULL, pid INTEGER NOT NULL
);
CREATE INDEX ix_mcp_calls_branch ON mcp_calls (branch);
CREATE INDEX ix_mcp_calls_call ON mcp_calls (call);
CREATE INDEX ix_mcp_calls_signature ON mcp_calls (signature);
CREATE TABLE receipts (writer TEXT NOT NULL PRIMARY KEY, number INTEGER NOT NULL);
CREATE TABLE tokens (name TEXT NOT NULL PRIMARY KEY, digest TEXT NOT NULL, revoked BOOLEAN NOT NULL);
CREATE TABLE page_keys (digest TEXT NOT NULL PRIMARY KEY, is_ticket BOOLEAN NOT NULL, expires FLOAT NOT NULL);
CREATE TABLE tombstones (hash TEXT NOT NULL PRIMARY KEY);
CREATE TABLE holds (conversation TEXT NOT NULL PRIMARY KEY, until FLOAT NOT NULL);
CREATE TABLE maintenance (job TEXT NOT NULL PRIMARY KEY, time FLOAT NOT NULL, detail TEXT NOT NULL DEFAULT '');
ALTER TABLE index_shards ADD removals INTEGER NOT NULL DEFAULT 0;
ALTER TABLE index_sources ADD claimed FLOAT NOT NULL DEFAULT 0;
"""


def upgrade() -> None:
    """Format 2 was only ever a SQLite file."""
    for statement in filter(str.strip, TABLES.split(";")):
        op.execute(statement)
