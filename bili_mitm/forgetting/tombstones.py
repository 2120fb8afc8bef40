"""The sessions that the user has forgotten, so that neither `bili import` nor a proxy's backlog brings them back.

They are hashes of the agents' ids: in a file beside a SQLite archive, or in a table on PostgreSQL.
"""

from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from sqlalchemy import select

from bili_mitm.archive import Archive
from bili_mitm.archive.maintenance import Job
from bili_mitm.archive.schema import conversations
from bili_mitm.archive.sql import among
from bili_mitm.archive.sqlite.database import FILE

JOB = "forgetting"


def hash_of(session: str) -> str:
    return sha256(session.encode(errors="replace")).hexdigest()[:32]


def add(archive: Archive, names: Collection[str]) -> None:
    """It comes before the conversations are deleted. A full disk must not stop that."""
    query = select(conversations.c.session_id, conversations.c.log).where(among(conversations.c.id, names))
    hashes = {hash_of(session) for row in archive.store.run(query) for session in row if session}
    if isinstance(archive.location, Path):
        with suppress(OSError):
            _file(archive.location).touch(mode=0o600)
            with _file(archive.location).open("a") as file:
                file.write("".join(f"\n{each}" for each in hashes))
    else:
        add_to_table(archive, hashes)
        Job(archive.database, JOB).note()


def add_to_table(archive: Archive, hashes: Collection[str]) -> None:
    adding = "INSERT INTO tombstones SELECT unnest(CAST(? AS text[])) ON CONFLICT DO NOTHING"
    archive.database.rows(adding, (list(hashes),))


def read(archive: Archive) -> set[str]:
    if isinstance(archive.location, Path):
        return in_folder(archive.location)
    return {each for (each,) in archive.database.rows("SELECT hash FROM tombstones")}


def in_folder(folder: Path) -> set[str]:
    return set(_file(folder).read_text(errors="replace").split()) if _file(folder).exists() else set()


def holds(archive: Archive, session: str) -> bool:
    if isinstance(archive.location, Path):
        return hash_of(session) in in_folder(archive.location)
    return bool(archive.database.rows("SELECT 1 FROM tombstones WHERE hash = ?", (hash_of(session),)))


def last_added(archive: Archive) -> float:
    """When the user last forgot a conversation, even one with no id; or 0."""
    if isinstance(archive.location, Path):
        return _file(archive.location).stat().st_mtime if _file(archive.location).exists() else 0
    return note.time if (note := Job(archive.database, JOB).last()) else 0


def how_to_remove(archive: Archive) -> str:
    """What lets the sessions be imported again, as the start of a sentence."""
    if isinstance(archive.location, Path):
        return f"Deleting {_file(archive.location)}"
    return f'Emptying the table "{archive.location.name}".tombstones'


def _file(folder: Path) -> Path:
    return folder / f"{FILE}-forgotten"
