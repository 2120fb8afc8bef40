"""Carries out a plan to forget conversations.

One small transaction deletes their branches, which puts all the rest out of reach at once. `garbage` then deletes what
nothing refers to any more, and `space` clears the files. If that is cut short, the next deletion of any kind ends it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import delete, or_, select, update
from sqlalchemy.exc import DBAPIError

from bili_mitm.archive import Archive, schema
from bili_mitm.archive.schema import FORGOTTEN, attachments, branches, conversations, delegations, entries, layouts
from bili_mitm.archive.sql import among, least
from bili_mitm.archive.sqlite import reserve
from bili_mitm.errors import ArchiveError, ArchiveUnavailable
from bili_mitm.forgetting import garbage, tombstones
from bili_mitm.forgetting.plans import Plan
from bili_mitm.location import Location

UNFINISHED = (
    "what was deleted is out of reach, but its bytes may still be in {name}, since {why}. "
    "To clear them and delete nothing more, run `bili prune --older-than 99999d`."
)
NO_STATE = {"length": 0, "last_key": 0, "state": None, "changes": None}  # as a branch is before its first request


class UnfinishedError(ArchiveError):
    """Rows were deleted or changed, but the files are not yet clear of them."""


@contextmanager
def opened(location: Location) -> Iterator[Archive]:
    """An archive to delete from. On a full disk, even opening SQLite's file takes some room."""
    with reserve.lent(location) if isinstance(location, Path) else nullcontext(), Archive(location) as archive:
        yield archive


def carry_out(archive: Archive, planned: Callable[[], Plan]) -> Plan:
    """Returns the plan that was followed. It is made anew until no proxy has outdated it before the lock is taken."""
    with erasing(archive) as begin:
        while (plan := planned()).losses:
            begin()
            if plan.named:
                tombstones.add(archive, plan.conversations)
            with archive.writing():
                if _holds(archive, plan):
                    _unlink(archive, plan)
                    break
    return plan


def resume(archive: Archive) -> None:
    """Finish a deletion that was cut short, if there is one."""
    with erasing(archive):
        pass


@contextmanager
def erasing(archive: Archive) -> Iterator[Callable[[], None]]:
    """Yields a function to call before the first change. Afterwards nothing is left of what was deleted or replaced."""
    with archive.space.deleting() as deleting:
        yield lambda: deleting.set_unfinished(True)
        if deleting.unfinished:
            _finish(archive)
            deleting.set_unfinished(False)


def _holds(archive: Archive, plan: Plan) -> bool:
    """A conversation that the user has named goes even if it has grown since. One that is pruned for its age stays."""
    run, doomed = archive.store.run, among(branches.c.conversation, plan.conversations)
    if (
        plan.idle_since is not None
        and run(select(branches).where(doomed, branches.c.updated > plan.idle_since)).first()
    ):
        return False
    parents = run(select(branches.c.parent).where(branches.c.id > plan.last_branch, ~doomed)).scalars().all()
    return not run(select(branches).where(doomed, among(branches.c.id, parents))).first()


def _unlink(archive: Archive, plan: Plan) -> None:
    run, names = archive.store.run, plan.conversations
    own = run(select(branches.c.id).where(among(branches.c.conversation, names))).scalars().all()
    lost = [branch for branch in own if branch not in plan.kept]
    archive.memory.drop_abandoned_by(names)
    for branch, reach in sorted(plan.kept.items()):
        _leave_remnant(archive, branch, reach)
    run(delete(attachments).where(or_(among(attachments.c.branch, lost), among(attachments.c.attached, own))))
    for table in (schema.handoffs, schema.mcp_calls):
        run(delete(table).where(among(table.c.branch, own)))
    for table in (schema.continuations, schema.orders, schema.usage, schema.holds):
        run(delete(table).where(among(table.c.conversation, names)))
    run(delete(branches).where(among(branches.c.id, lost)))
    remnants = run(select(branches.c.conversation).where(among(branches.c.id, plan.kept))).scalars().all()
    gone = set(names).difference(remnants)
    run(
        delete(delegations).where(
            or_(among(delegations.c.parent, lost), among(delegations.c.subagent, gone | plan.named))
        )
    )
    run(
        update(conversations)
        .where(among(conversations.c.id, remnants))
        .values(title="", project="", repository="", log="")
    )
    run(delete(conversations).where(among(conversations.c.id, gone)))


def _leave_remnant(archive: Archive, branch: int, reach: int) -> None:
    """Cut a branch after a ref, and make what is left a whole history again."""
    run = archive.store.run
    run(delete(entries).where(entries.c.branch == branch, entries.c.ref > reach))
    history = archive.store.history(branch)
    tip, shared = history[-1].chain if history else 0, least(branches.c.shared, len(history))
    run(update(branches).where(branches.c.id == branch).values(tip=tip, shared=shared, updated=FORGOTTEN, **NO_STATE))
    run(delete(layouts).where(layouts.c.branch == branch, layouts.c.length > len(history)))


def _finish(archive: Archive) -> None:
    try:
        try:
            garbage.collect(archive)
        except DBAPIError as error:
            if not archive.space.is_full(error):
                raise
            for _ in archive.index.discard():  # it is half of the file, and can be built again
                archive.database.give_way()
            archive.space.shrink()
            garbage.collect(archive)
        archive.space.clear()
    except (DBAPIError, ArchiveUnavailable, OSError) as error:
        why = f"it cannot be rewritten ({error.orig})" if isinstance(error, DBAPIError) else error
        raise UnfinishedError(UNFINISHED.format(name=archive.name, why=why)) from error
