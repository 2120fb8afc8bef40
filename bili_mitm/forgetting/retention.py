"""Prunes the conversations that are beyond the age or the size that the config sets, while a proxy runs.

The work is done in a child process, `python -m bili_mitm.forgetting.retention`, so that it takes neither the proxy's
interpreter nor its engine from a request.
"""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import msgspec
from sqlalchemy import func, select

from bili_mitm.archive import Archive
from bili_mitm.archive.schema import FORGOTTEN, branches, entries
from bili_mitm.archive.sql import among
from bili_mitm.archive.sqlite import reserve, space
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.config import Retention
from bili_mitm.errors import BiliError
from bili_mitm.forgetting import deletion, plans

log = logging.getLogger(__name__)
FIRST_SECONDS, EVERY_SECONDS = 3, 3600  # the first pass leaves the machine to the agent that is starting
IN_USE_SECONDS = 3600  # a conversation that was used so recently is in use, whoever carries it
DAY = 86400


class InUse(msgspec.Struct, frozen=True):
    """An archive's folder, and what the running agents have open in it, however long they have been idle."""

    folder: str
    conversations: list[str] = []
    attached: list[int] = []  # branches that were given to a launch as its memory


async def enforce(retention: Retention, archives: Callable[[], Iterable[InUse]]) -> None:
    """Runs until it is cancelled, unless no limit is set."""
    if retention.max_age_days is None and retention.max_bytes is None:
        return
    await asyncio.sleep(FIRST_SECONDS)
    while True:
        try:
            for in_use in archives():
                await _in_child(retention, in_use)
        except OSError as error:
            log.warning("retention: cannot start pruning (%s)", error)
        await asyncio.sleep(EVERY_SECONDS)


async def _in_child(retention: Retention, in_use: InUse) -> None:
    order = msgspec.json.encode((retention, in_use))
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-u", "-m", __name__, order, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
    )
    assert child.stdout
    try:
        async for line in child.stdout:
            log.info("retention: %s", line.decode(errors="replace").rstrip())
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            child.kill()  # the next pass ends what it has begun
        raise
    finally:
        await child.wait()


def prune(archive: Archive, retention: Retention, in_use: InUse) -> Iterator[str]:
    """One pass. Yields lines for the log, which hold none of a conversation's text."""
    deletion.resume(archive)
    now = time.time()
    idle_since = now - IN_USE_SECONDS
    attached = select(branches.c.conversation).where(among(branches.c.id, in_use.attached))
    spared = {*in_use.conversations, *archive.store.run(attached).scalars()}

    def delete(names: Iterable[str], before: float, why: str) -> Iterator[str]:
        chosen = set(names) - spared
        plan = deletion.carry_out(archive, lambda: plans.pruning(archive, before, chosen))
        return (f"deleted conversation {loss.conversation} ({loss.deleted} messages), as {why}" for loss in plan.losses)

    if (days := retention.max_age_days) is not None:
        before = max(FORGOTTEN, min(idle_since, now - days * DAY))
        yield from delete(_sizes(archive), before, f"it was not used for {days:g} days")
    if (most := retention.max_bytes) is not None:
        idle = set(archive.store.run(plans.last_used_before(idle_since)).scalars()) - spared
        tried: set[str] = set()  # a subagent among them goes only with the conversation that started it
        while (used := space.used_bytes(archive.database)) > most:
            if not (oldest := _oldest(_sizes(archive), idle - tried, share=(used - most) / used)):
                yield f"the archive stays at {used:,} bytes, over its limit of {most:,}, as the rest of it is in use"
                break
            tried.update(oldest)
            yield from delete(tried, idle_since, f"the archive was over {most:,} bytes")
        space.shrink(archive.database)


def _sizes(archive: Archive) -> dict[str, int]:
    """The tokens that each conversation has stored, from the least recently used on."""
    query = select(branches.c.conversation, func.coalesce(func.sum(entries.c.tokens), 0)).outerjoin(entries)
    query = query.group_by(branches.c.conversation).order_by(func.max(branches.c.sequence))
    return dict(archive.store.run(query).all())


def _oldest(sizes: dict[str, int], candidates: set[str], share: float) -> list[str]:
    """At least one, and as many as hold half that share of the archive. Tokens only roughly tell bytes."""
    found, room = list[str](), sum(sizes.values()) * share / 2
    for name in filter(candidates.__contains__, sizes):
        room -= sizes[name]
        if found and room < 0:
            break
        found.append(name)
    return found


def main() -> None:
    retention, in_use = msgspec.json.decode(sys.argv[1], type=tuple[Retention, InUse])
    folder = Path(in_use.folder)
    if not (folder / FILE).exists():
        return
    try:
        with reserve.lent(folder), Archive(folder) as archive:
            for line in prune(archive, retention, in_use):
                print(line)
    except BiliError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
