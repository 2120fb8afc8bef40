"""Copies what a data folder holds for one tenant: the archive, and then the token that opens it."""

from pathlib import Path
from typing import NamedTuple

from bili_mitm import paths
from bili_mitm.access_tokens.files import TokenFiles
from bili_mitm.access_tokens.table import TokenTable
from bili_mitm.access_tokens.token import Token
from bili_mitm.archive import Archive, tenants
from bili_mitm.archive.maintenance import Job
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.copying.archives import JOB, Copied, copy_archive
from bili_mitm.errors import ArchiveError, ArchiveUnavailable, BiliError
from bili_mitm.location import USER, Schema

TOKEN_LEFT = "The token will not work yet. To let it start with an empty archive, move {} away and run this again."


class Source(NamedTuple):
    tenant: str
    folder: Path
    token: Token | None = None


def sources_in(data_dir: Path) -> list[Source]:
    """The user's archive, if there is one, and every token's. A revoked token is copied too, and stays revoked."""
    own = [Source(USER, data_dir)] if tenants.has_archive(data_dir) else []
    return own + [Source(t.name, paths.tokens_dir(data_dir) / t.name, t) for t in TokenFiles(data_dir).all()]


def copy_tenant(source: Source, url: str) -> Copied | None:
    """None for a token that has never been used. The token comes last, so that no request gets ahead of the copy."""
    with Archive(Schema(url)) as own, Archive(Schema(url, source.tenant)) as target:
        table, token = TokenTable(own.database), source.token
        known = next((each for each in table.all() if each.name == source.tenant), None)
        if token and known and token.digest != known.digest and not (token.revoked and _is_copy(target)):
            raise BiliError("another token has that name in the database, and must not see these conversations.")
        try:
            copied = copy_archive(source.folder, target) if tenants.has_archive(source.folder) else None
        except ArchiveError as error:
            if token and not (known or token.revoked or isinstance(error, ArchiveUnavailable)):
                raise ArchiveError(f"{str(error).rstrip('.')}. {TOKEN_LEFT.format(source.folder / FILE)}") from error
            raise
        if token and not known:
            with own.database.waiting():
                table.adopt(token)
        elif token and known and token.revoked and not known.revoked:
            table.revoke(token.name)
        return copied


def _is_copy(archive: Archive) -> bool:
    """A revoked token has lost its hash, so only an earlier copy tells that it is the database's."""
    return bool(Job(archive.database, JOB).last())
