"""The sessions that the user has forgotten, so that `bili import` does not bring them back from the agents' logs.

They are hashes of the agents' ids, in a file beside the archive. Deleting that file lets them be imported again.
"""

from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from sqlalchemy import select

from bili_mitm.archive import Archive
from bili_mitm.archive.schema import conversations
from bili_mitm.archive.sql import among


def file_of(archive: Archive) -> Path:
    return archive.path.with_name(f"{archive.path.name}-forgotten")


def hash_of(session: str) -> str:
    return sha256(session.encode(errors="replace")).hexdigest()[:32]


def add(archive: Archive, names: Collection[str]) -> None:
    """It comes before the conversations are deleted. A full disk must not stop that."""
    query = select(conversations.c.session_id, conversations.c.log).where(among(conversations.c.id, names))
    if sessions := {session for row in archive.store.run(query) for session in row if session}:
        with suppress(OSError):
            file_of(archive).touch(mode=0o600)
            with file_of(archive).open("a") as file:
                file.write("".join(f"\n{hash_of(session)}" for session in sessions))


def read(archive: Archive) -> set[str]:
    return set(file_of(archive).read_text(errors="replace").split()) if file_of(archive).exists() else set()
