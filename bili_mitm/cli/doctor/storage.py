"""The config file, the data folder, and the archive and the vocabulary in it."""

import hashlib
import os
import shlex
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from rich.filesize import decimal

from bili_mitm import config, paths
from bili_mitm.archive import schema, tenants
from bili_mitm.archive.sqlite import damage, database, inspection
from bili_mitm.cli.doctor.findings import Finding, Level
from bili_mitm.cli.opening import chosen_location
from bili_mitm.config.notices import notices
from bili_mitm.errors import ArchiveUnavailable, BiliError, ConfigError
from bili_mitm.location import Schema, folder_of
from bili_mitm.models.counting import vocabulary_folder

FULL_BYTES, LOW_BYTES = 20 * 10**6, 500 * 10**6
WHOLE_BYTES = 100 * 10**6  # a larger archive is only sampled, unless the user asks
SECRETS = (f"{database.FILE}*", "certs/*/key.pem", "proxies/*.json")
VOCABULARY = b"https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"  # its hash names the copy
NONE_YET = Finding(Level.OK, "none yet; the first request makes it")


def config_file() -> Iterator[Finding]:
    try:
        loaded = config.read()
    except ConfigError as error:
        yield Finding(Level.PROBLEM, str(error), "Correct it. With no config file, the defaults apply.")
        return
    yield Finding(Level.OK, f"{loaded.path}{'' if loaded.path.exists() else ' is absent, so the defaults apply'}")
    yield from (Finding(Level.WARNING, notice, "Correct or delete the key.") for notice in notices(loaded.unused))
    if loaded.config.passthrough:
        fix = f'Delete "passthrough" from {loaded.path}.'
        yield Finding(Level.WARNING, "passthrough is on, so nothing is folded", fix)


def data_folder() -> Iterator[Finding]:
    try:
        folder = paths.data_dir()
    except BiliError as error:
        yield Finding(Level.PROBLEM, str(error), "Set BILI_DATA_DIR to a folder that you can write to.")
        return
    quoted, free = shlex.quote(str(folder)), shutil.disk_usage(folder).free
    secrets = [file for pattern in SECRETS for file in folder.glob(pattern)]
    if barred := [path for path in (folder, *folder.glob("*"), *secrets) if _is_barred(path)]:
        fix = f'Run `sudo chown -R "$USER" {quoted}`, then `chmod -R u+rwX {quoted}`.'
        yield Finding(Level.PROBLEM, f"you cannot both read and write {barred[0]}", fix)
    elif free < LOW_BYTES:
        level = Level.PROBLEM if free < FULL_BYTES else Level.WARNING
        fix = "Free some space, or move the folder and set BILI_DATA_DIR."
        yield Finding(level, f"{folder} has {decimal(free)} free, and nothing is folded once it is full", fix)
    else:
        yield Finding(Level.OK, f"{folder}, with {decimal(free)} free")
    if _is_shared(folder):
        exposed = next(filter(_is_shared, secrets), None)
        detail = f"other users can read {exposed}" if exposed else f"other users can look into {folder}"
        yield Finding(Level.PROBLEM if exposed else Level.WARNING, detail, f"Run `chmod -R go= {quoted}`.")


def _is_barred(path: Path) -> bool:
    return not os.access(path, os.R_OK | os.W_OK) and path.exists()  # a running proxy's files come and go


def _is_shared(path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & 0o077)


def archive(*, deep: bool) -> Iterator[Finding]:
    try:
        if not isinstance(location := chosen_location(), Path):
            yield from _in_database(location)
            return
    except (ConfigError, ArchiveUnavailable) as error:
        yield Finding(Level.PROBLEM, str(error), "Check the variable, and that any database that it names is running.")
        return
    path = location / database.FILE
    yield _state_of(path, deep=deep) if path.exists() else NONE_YET
    for folder in sorted(path.parent.glob("damaged-*")):
        yield Finding(Level.NOTE, f"a damaged one was set aside in {folder}. Delete that once you do not need it")


def _in_database(location: Schema) -> Iterator[Finding]:
    known = tenants.in_database(location.url)
    from bili_mitm.archive.postgres import inspection

    server = inspection.server(location.url)
    yield Finding(Level.OK, f"PostgreSQL {server.version} at {server.name}, archives: {len(known)}")
    if not server.takes_writes:
        yield Finding(Level.PROBLEM, "the database takes no writes", "Give BILI_DATABASE_URL the primary server.")
    if not server.lets_create:
        fix = "Make bili's role the database's owner, or grant it CREATE on the database."
        yield Finding(Level.WARNING if known else Level.PROBLEM, "bili may not create a schema for an archive", fix)
    if barred := inspection.barred(location.url, list(known)):
        yield from (Finding(Level.PROBLEM, problem, inspection.UNBAR) for problem in barred)
        return
    found = inspection.inspect(location) if location.tenant in known else None
    if not found:
        yield NONE_YET
    elif found.version != schema.VERSION:
        yield _other_version(f"the schema {location.name}", found.version, found.size)
    else:
        yield Finding(Level.OK, f"schema {location.name}: {decimal(found.size)}, conversations: {found.conversations}")
    if not (found and found.conversations) and tenants.has_archive(folder := folder_of(location.tenant)):
        yield Finding(Level.NOTE, f"the SQLite archive in {folder} is not in use. `bili db copy` brings it in")


def _other_version(name: str, version: int, size: int) -> Finding:
    if version > schema.VERSION:
        return Finding(Level.PROBLEM, f"{name} was written by a newer bili", "Upgrade bili.")
    return Finding(Level.OK, f"{decimal(size)}; it is brought up to date when it is next opened")


def _state_of(path: Path, *, deep: bool) -> Finding:
    size = path.stat().st_size
    whole = deep or size < WHOLE_BYTES
    try:
        found = inspection.inspect(path, whole=whole)
    except sqlite3.Error as error:
        if error.sqlite_errorcode in damage.CODES:
            fix = f"Run `bili stop`, then move {path}* to another folder. bili starts a new archive."
            return Finding(Level.PROBLEM, f"{path} is damaged: {error}", fix)
        fix = "Close any other program that has it open, and check that it is a file of yours."
        return Finding(Level.PROBLEM, f"cannot read {path}: {error}", fix)
    if found.version != schema.VERSION:
        return _other_version(str(path), found.version, size)
    if found.index_damaged:
        fix = "The originals are sound. bili builds the index again from them when a search meets the damage."
        return Finding(Level.WARNING, f"the search index in {path} is damaged", fix)
    checked = "sound" if whole else "a sample is sound, and --deep reads it all"
    return Finding(Level.OK, f"{decimal(size)}, conversations: {found.conversations}; {checked}")


def vocabulary() -> Iterator[Finding]:
    folder = vocabulary_folder(paths.data_dir())
    without = "Until then tokens are estimated by length, which the provider's usage corrects"
    if os.environ.get("BILI_OFFLINE"):
        yield Finding(Level.NOTE, f"not used until you unset BILI_OFFLINE. {without}")
    elif (folder / hashlib.sha1(VOCABULARY).hexdigest()).is_file():
        yield Finding(Level.OK, f"tiktoken's is in {folder}")
    else:
        yield Finding(Level.NOTE, f"the proxy downloads tiktoken's when it next starts. {without}")
