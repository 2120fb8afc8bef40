"""Looks at the archives in a database without opening them for use, so nothing is made or migrated."""

from typing import Any, NamedTuple

import psycopg

from bili_mitm.archive import schema
from bili_mitm.archive.database import PATIENT_SECONDS, WAIT_SECONDS
from bili_mitm.archive.postgres.pool import pool_for
from bili_mitm.archive.postgres.session import Use
from bili_mitm.errors import ArchiveError
from bili_mitm.location import TOKEN_NAME, Schema

UNBAR = "Put its owner in BILI_DATABASE_URL, or have a superuser give bili's role the schema and all that is in it."
_ARCHIVES = """
SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relname = 'originals' AND nspname ~ $1 ORDER BY 1
"""
_SERVER = """
SELECT split_part(current_setting('server_version'), ' ', 1), current_setting('transaction_read_only') = 'off',
has_database_privilege(current_database(), 'CREATE')
"""
_BARRED = """
SELECT nspname, pg_get_userbyid(nspowner), current_user FROM pg_namespace
WHERE nspname = ANY($1) AND NOT has_schema_privilege(oid, 'USAGE') ORDER BY 1
"""
_SIZE = """
SELECT sum(pg_total_relation_size(pg_class.oid)) FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE nspname = $1 AND relkind = 'r'
"""


class Server(NamedTuple):
    name: str
    version: str
    takes_writes: bool
    lets_create: bool  # schemas, of which each tenant needs one


class Inspection(NamedTuple):
    version: int
    size: int  # in bytes, with the indexes and the free room
    conversations: int  # 0 in an archive of another version, whose tables are not known


def tenants(url: str) -> list[str]:
    """Those that have an archive."""
    names = _rows(Schema(url), _ARCHIVES, f"^{Schema(url).name}(_{TOKEN_NAME.pattern})?$")
    return [name.partition("_")[2] for (name,) in names]


def server(url: str) -> Server:
    return Server(pool_for(url).name, *_rows(Schema(url), _SERVER)[0])


def barred(url: str, names: list[str]) -> list[str]:
    """A complaint for each of these tenants' schemas that is another role's. PostgreSQL only says that it is empty."""
    rows = _rows(Schema(url), _BARRED, [Schema(url, tenant).name for tenant in names])
    return [
        f"the schema {name} belongs to the role {owner}, and the role {own} may not use it" for name, owner, own in rows
    ]


def inspect(location: Schema) -> Inspection:
    """The archive must exist."""
    [(version,)] = _rows(location, "SELECT CAST(version_num AS int) FROM alembic_version")
    [(size,)] = _rows(location, _SIZE, location.name)
    if version != schema.VERSION:
        return Inspection(version, size, 0)
    query = "SELECT count(DISTINCT conversation) FROM branches WHERE updated != $1"
    return Inspection(version, size, _rows(location, query, schema.FORGOTTEN)[0][0])


def _rows(location: Schema, statement: str, *parameters: object) -> list[Any]:
    pool = pool_for(location.url)
    session = pool.take(Use(location.name, WAIT_SECONDS, PATIENT_SECONDS, urgent=False))
    try:
        return session.cursor.execute(statement, parameters).fetchall()
    except psycopg.Error as error:
        reason = str(error).partition("\n")[0]
        raise ArchiveError(f"cannot read the database {pool.name}: {reason}") from error
    finally:
        pool.give_back(session)
