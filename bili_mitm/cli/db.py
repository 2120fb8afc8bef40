"""`bili db copy` and `bili db rewrite`."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rich.filesize import decimal

from bili_mitm import paths
from bili_mitm.archive import Archive, tenants
from bili_mitm.archive.postgres import inspection
from bili_mitm.archive.postgres.space import PostgresSpace
from bili_mitm.cli import consent, progress
from bili_mitm.cli.importing import build_index
from bili_mitm.cli.opening import chosen_location
from bili_mitm.cli.terminal import count, plain
from bili_mitm.copying.archives import Copied, Outcome
from bili_mitm.copying.folders import Source, copy_tenant, sources_in
from bili_mitm.errors import ArchiveUnavailable, BiliError, ConfigError
from bili_mitm.forgetting import deletion
from bili_mitm.location import Schema, chosen_tenant, database_url


def copy(named: Path | None) -> None:
    url, folder, copied = database_url(), named or paths.data_dir(), []
    sources = _chosen(folder, is_named=bool(named))
    for source in sources:
        whose, began = f"Token {source.tenant}" if source.tenant else "Your archive", time.monotonic()
        try:
            with progress.working(f"{whose}: copying"):
                done = copy_tenant(source, url)
        except (ArchiveUnavailable, ConfigError):
            raise
        except BiliError as error:
            print(plain(f"bili: {whose} was not copied: {error}"), file=sys.stderr)
        else:
            consent.show(f"{whose}: {' '.join(_report(source, done, time.monotonic() - began))}")
            copied.append(source)
    if copied:
        consent.show("Building the search index. If you stop this, the proxies finish it.")
        for source in copied:
            with Archive(Schema(url, source.tenant)) as archive, archive.database.waiting():
                build_index(archive)
        consent.show(
            f"{folder} is as it was. With BILI_DATABASE_URL set, no command reaches its archives, not even "
            "`bili forget`, so delete them once you no longer need them."
        )
    if failed := len(sources) - len(copied):
        raise BiliError(f"{failed} of {count(len(sources), 'archive')} could not be copied.")


def _chosen(folder: Path, *, is_named: bool) -> list[Source]:
    """With BILI_TENANT, a named folder's own archive goes to that token. With none named, only the token's does."""
    if (tenant := chosen_tenant()) and is_named:
        chosen_location()
        sources = [Source(tenant, folder)] if tenants.has_archive(folder) else []
    else:
        sources = [source for source in sources_in(folder) if tenant in ("", source.tenant)]
    if not sources:
        whose = f" of a token named {tenant}" if tenant and not is_named else ""
        raise BiliError(plain(f"{folder} holds no archive{whose}. Name the folder that has archive.sqlite3."))
    return sources


def _report(source: Source, done: Copied | None, seconds: float) -> Iterator[str]:
    if not done:
        yield "it has no conversations."
    elif done.outcome is Outcome.PRESENT:
        yield "copied earlier, and the source has not changed since."
    else:
        again = ", in place of the earlier copy" if done.outcome is Outcome.UPDATED else ""
        rows = done.rows
        yield f"copied {count(rows['conversations'], 'conversation')} in {seconds:.1f} s{again}."
        yield f"All {sum(rows.values()):,} rows of {len(rows)} tables read back the same, and"
        yield f"{rows['originals'] - done.unreadable:,} of {rows['originals']:,} originals decompress."
    if done and done.unreadable:
        yield "The others are damaged in the source too."
    if source.token and source.token.revoked:
        yield "The token stays revoked."
    if done and done.is_outdated:
        yield "A proxy wrote to the source meanwhile. To get that too, stop it and run this again before any use."


def rewrite(*, agreed: bool) -> None:
    location = chosen_location()
    assert isinstance(location, Schema)
    with Archive(location) as archive:
        space = archive.space
        assert isinstance(space, PostgresSpace)
        before = inspection.inspect(location).size
        consent.show(
            f"This rewrites {archive.name}, which takes {decimal(before)}, and needs as much free room on the server.",
            "Each table is locked meanwhile, so requests to this archive go on as they do when the database is down.",
        )
        consent.ask("Rewrite?", agreed=agreed, otherwise="nothing was rewritten")
        with progress.working("Rewriting"):
            deletion.resume(archive)
            with space.deleting():
                space.rewrite()
    print(
        f"It now takes {decimal(inspection.inspect(location).size)}, and its data files hold nothing that was deleted. "
        "The write-ahead log, backups and the disk's freed blocks may still hold it."
    )
