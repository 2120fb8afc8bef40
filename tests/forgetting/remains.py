"""Looks for what is left in a data folder, and in its archive."""

from bili_mitm.archive.database import expand
from tests.postgres import IN_PLACE_OF_SQLITE, archive_at

SECRET = "zyqvoxhjkw"  # shares no opening with another token, so the index holds it whole


def sql(scene, statement):
    with archive_at(scene.bili.proxy.data) as archive, archive.database.waiting(), archive.writing():
        return archive.database.rows(statement)


def readable(database):
    """All that a query can get from a PostgreSQL archive: its tables, and the statistics that are kept of them."""
    database.rows("ANALYZE")
    tables = database.rows("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
    rows = [database.rows(f"SELECT * FROM {table}") for (table,) in tables]
    return repr([rows, database.rows("SELECT CAST(s AS text) FROM pg_stats s WHERE schemaname = current_schema")])


def remains(scene):
    """Every file in the data folder, and all that can be unpacked from the archive."""
    scene.bili.stats()  # waits for the last turn's bookkeeping
    files = [
        file.read_bytes() for file in scene.bili.proxy.data.rglob("*") if file.is_file() and file.name != "reserve"
    ]
    with archive_at(scene.bili.proxy.data) as archive:
        files += [readable(archive.database).encode()] if IN_PLACE_OF_SQLITE else []
        originals = [archive.store.original(row)[1] for (row,) in sql(scene, "SELECT id FROM originals")]
    tables = ("blocks", "layouts", "rounds", "continuations", "denylist")
    packed = [expand(data) for table in tables for (data,) in sql(scene, f"SELECT data FROM {table}")]
    return b"".join([*files, *originals, *packed]).decode(errors="replace")
