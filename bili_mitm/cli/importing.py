"""`bili import`: of agents' logs, and of capsules."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlalchemy.exc import IntegrityError

from bili_mitm import config
from bili_mitm.archive import Archive
from bili_mitm.archive.database import STEP_SECONDS
from bili_mitm.cli import consent, export, progress
from bili_mitm.cli.opening import open_archive
from bili_mitm.cli.terminal import count, plain
from bili_mitm.errors import BiliError
from bili_mitm.forgetting import tombstones
from bili_mitm.location import database_url
from bili_mitm.replay import logs
from bili_mitm.replay.importing import Importer, Outcome
from bili_mitm.search.index import Index


def run(named: Sequence[Path], max_bytes: int, *, agreed: bool) -> None:
    maybe_logs = list(filter(logs.may_be_log, named))
    others = [path for path in named if path not in maybe_logs]
    if maybe_logs or not named:
        others += [file for file in _import_logs(maybe_logs, agreed=agreed) if file in named]
    for file in others:
        export.import_file(file, max_bytes)


def _import_logs(named: Sequence[Path], *, agreed: bool) -> list[Path]:
    """Returns the files that turned out to be no logs."""
    sizes = {file: file.stat().st_size for file in logs.find(named, os.environ)}
    places = named or [folder for folder, _ in logs.own_places(os.environ)]
    if not sizes:
        raise BiliError(plain(f"found no logs in {', '.join(map(str, places))}. Name a log, or a folder of them."))
    if not named:
        where = "in the database of BILI_DATABASE_URL. Nothing else" if database_url() else "on this machine. Nothing"
        consent.show(
            f"Found {count(len(sizes), 'log')} ({sum(sizes.values()) / 1e6:,.1f} MB) in:",
            *(f"  {place}" for place in places if any(file.is_relative_to(place) for file in sizes)),
            f"They would be copied into bili's archive {where} is sent, and the logs stay as they are.",
        )
        consent.ask("Import them?", agreed=agreed, otherwise="nothing was imported")
    with open_archive() as archive, archive.database.waiting():
        importer, others, done = Importer(archive, config.load().exclude), [], 0
        with progress.working(f"Importing {count(len(sizes), 'log')}", sum(sizes.values())) as advance:
            for file, size in sizes.items():
                others += [] if _import_log(importer, file) else [file]
                advance(done := done + size)
        importer.link_subagents()
        build_index(archive)
        if not set(others) >= set(named) or not named:
            print(*_report(importer, sum(file not in named for file in others)), sep="\n")
    return others


def _import_log(importer: Importer, file: Path) -> bool:
    """False if it is no log. One that cannot be read does not stop the others."""
    damage: logs.Damage = {}
    try:
        if not (log := logs.read(file, damage)):
            return False
        importer.add(file, log, damage)
    except (*logs.UNREADABLE, *logs.DAMAGE) as error:
        _complain(file, f"cannot read it: {getattr(error, 'strerror', None) or error}")
    except IntegrityError:
        _complain(file, "its session has just been resumed through bili, which stores the rest")
    if damage:
        _complain(file, f"skipped {count(len(damage), 'damaged line')}; line {min(damage)} is {damage[min(damage)]}")
    return True


def _complain(file: Path, problem: str) -> None:
    print(plain(f"bili: {file}: {problem}"), file=sys.stderr)


def build_index(archive: Archive) -> None:
    """Now, so that no model's first search has to wait for it."""
    index, total = Index(archive.database, archive.store), archive.index.backlog()
    with progress.working("Indexing", total) as advance:
        while index.add_some(STEP_SECONDS):
            archive.database.give_way()
            advance(index.completed)


def _report(importer: Importer, others: int) -> Iterator[str]:
    new, grown, known, excluded, forgotten = (importer.outcomes[outcome] for outcome in Outcome)
    if importer.messages:
        more = f", and {grown:,} that had grown" if grown else ""
        yield f"Imported {count(importer.messages, 'message')}: {count(new, 'new conversation')}{more}."
    else:
        yield "Nothing was added."
    if known:
        yield f"Already here: {count(known, 'conversation')}."
    if excluded:
        yield f"Left out {count(excluded, 'conversation')} of projects that the config excludes."
    if forgotten:
        remedy = tombstones.how_to_remove(importer.archive)
        yield plain(f"Left out {count(forgotten, 'conversation')} that you had forgotten. {remedy} lets them in.")
    if others:
        yield f"Passed over {count(others, 'file')} that no agent wrote."
    if new:
        yield "`bili search` finds them. In a project, `bili memory on` lets its agents find them too."
