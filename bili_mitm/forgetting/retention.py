"""Prunes the conversations that are beyond the age or the size that the config sets, while a proxy runs.

The work is done in a child process, `python -m bili_mitm.forgetting.retention`, so that it takes neither the proxy's
interpreter nor its engine from a request. One child goes through all the tenants. Proxies that share a database prune
only once an hour between them, and each notes there what its own agents have open.
"""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import msgspec
from sqlalchemy import func, select

from bili_mitm import paths
from bili_mitm.archive import Archive, maintenance, tenants
from bili_mitm.archive.schema import FORGOTTEN, branches, entries
from bili_mitm.archive.sql import among
from bili_mitm.config import Retention
from bili_mitm.errors import ArchiveUnavailable, BiliError
from bili_mitm.forgetting import deletion, plans
from bili_mitm.location import USER, Location, Schema, database_url

log = logging.getLogger(__name__)
FIRST_SECONDS, EVERY_SECONDS = 3, 3600  # the first pass leaves the machine to the agent that is starting
IN_USE_SECONDS = 3600  # a conversation that was used so recently is in use, whoever carries it
RENEW_SECONDS = 20  # between a proxy's notes of what its agents have open
DAY = 86400


class InUse(msgspec.Struct, frozen=True):
    """What a proxy's running agents have open in the user's archive, however long they have been idle."""

    conversations: list[str] = []
    attached: list[int] = []  # branches that were given to a launch as its memory


async def enforce(retention: Retention, in_use: Callable[[], InUse], *, is_personal: bool = False) -> None:
    """Runs until it is cancelled. A proxy that sets no limit must still tell the others what is in use.

    One that `is_personal` was started for the user's own agents, so its limits are not meant for a team's database.
    """
    async with asyncio.TaskGroup() as tasks:
        if url := database_url():
            tasks.create_task(_keep_holding(Schema(url), in_use))
        if retention.max_age_days is not None or retention.max_bytes is not None:
            tasks.create_task(_keep_pruning(retention, paths.data_dir(), in_use, is_personal))


async def _keep_holding(location: Schema, in_use: Callable[[], InUse]) -> None:
    while True:
        await asyncio.sleep(RENEW_SECONDS)
        if (now := in_use()) != InUse():
            with suppress(BiliError):  # the last note lasts for an hour, and requests report an outage
                await asyncio.to_thread(hold, location, now)


def hold(location: Schema, in_use: InUse) -> None:
    with Archive(location, urgent=True) as archive:
        maintenance.hold(archive.database, in_use.conversations, in_use.attached, IN_USE_SECONDS)


async def _keep_pruning(retention: Retention, data_dir: Path, in_use: Callable[[], InUse], is_personal: bool) -> None:
    await asyncio.sleep(FIRST_SECONDS)
    while True:
        try:
            await _in_child(msgspec.json.encode((retention, in_use(), is_personal)), data_dir)
        except OSError as error:
            log.warning("retention: cannot start pruning (%s)", error)
        await asyncio.sleep(EVERY_SECONDS)


async def _in_child(order: bytes, data_dir: Path) -> None:
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-u", "-m", __name__, order, data_dir, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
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


def prune_all(data_dir: Path, retention: Retention, in_use: InUse, *, is_personal: bool = False) -> Iterator[str]:
    """One pass over every tenant's archive. One that cannot be pruned does not stop the others."""
    for tenant, location in _due(data_dir, retention, is_personal=is_personal).items():
        whose = f"token {tenant}: " if tenant else ""
        try:
            with deletion.opened(location) as archive, archive.database.waiting():
                yield from (whose + line for line in prune(archive, retention, in_use if tenant == USER else InUse()))
        except ArchiveUnavailable:
            raise
        except BiliError as error:
            yield f"{whose}{error}"


def _due(data_dir: Path, retention: Retention, *, is_personal: bool) -> Mapping[str, Location]:
    """The archives to prune. There are none if another proxy has lately begun to prune to the same limits."""
    if not (url := database_url()):
        return tenants.in_folder(data_dir)
    if is_personal:
        return {USER: Schema(url)}
    with Archive(Schema(url)) as archive:
        job = maintenance.Job(archive.database, f"pruning to {retention.max_age_days} {retention.max_bytes}")
        return tenants.in_database(url) if job.claim(EVERY_SECONDS - 60) else {}


def prune(archive: Archive, retention: Retention, in_use: InUse) -> Iterator[str]:
    """One pass. Yields lines for the log, which hold none of a conversation's text."""
    deletion.resume(archive)
    now = time.time()
    idle_since = now - IN_USE_SECONDS
    attached = select(branches.c.conversation).where(among(branches.c.id, in_use.attached))
    spared = {*in_use.conversations, *archive.store.run(attached).scalars(), *maintenance.held(archive.database)}

    def delete(names: Iterable[str], before: float, why: str) -> Iterator[str]:
        chosen = set(names) - spared
        plan = deletion.carry_out(archive, lambda: plans.pruning(archive, before, chosen))
        return (f"deleted conversation {loss.conversation} ({loss.deleted} messages), as {why}" for loss in plan.losses)

    if (days := retention.max_age_days) is not None:
        before = max(FORGOTTEN, min(idle_since, now - days * DAY))
        if old := archive.store.run(plans.last_used_before(before)).scalars().all():
            yield from delete(old, before, f"it was not used for {days:g} days")
    if (most := retention.max_bytes) is not None:
        idle = set(archive.store.run(plans.last_used_before(idle_since)).scalars()) - spared
        tried: set[str] = set()  # a subagent among them goes only with the conversation that started it
        while (used := archive.space.used_bytes()) > most:
            if not (oldest := _oldest(_sizes(archive), idle - tried, share=(used - most) / used)):
                yield f"the archive stays at {used:,} bytes, over its limit of {most:,}, as the rest of it is in use"
                break
            tried.update(oldest)
            yield from delete(tried, idle_since, f"the archive was over {most:,} bytes")
        archive.space.shrink()


def _sizes(archive: Archive) -> dict[str, int]:
    """The tokens that each conversation has stored, from the least recently used on."""
    query = select(branches.c.conversation, func.coalesce(func.sum(entries.c.tokens), 0).label("tokens"))
    query = query.outerjoin(entries).group_by(branches.c.conversation).order_by(func.max(branches.c.sequence))
    return {row.conversation: row.tokens for row in archive.store.run(query)}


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
    retention, in_use, is_personal = msgspec.json.decode(sys.argv[1], type=tuple[Retention, InUse, bool])
    try:
        for line in prune_all(Path(sys.argv[2]), retention, in_use, is_personal=is_personal):
            print(line)
    except BiliError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
