"""Deletes the rows that no branch leads to any more.

They are found without the write lock. A live request may meanwhile take up an original or a hidden round again, since
both are known by their content, so each of those is checked once more in the transaction that deletes it.
"""

from itertools import batched
from typing import Any

from sqlalchemy import Column, ColumnElement, Table, delete, exists, or_, select, update

from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.database import unpack
from bili_mitm.archive.schema import FORGOTTEN, blocks, branches, conversations, entries, layouts, rounds, samples
from bili_mitm.archive.sql import among
from bili_mitm.archive.views import StoredLayout
from bili_mitm.forgetting import mentions
from bili_mitm.forgetting.originals import Originals
from bili_mitm.forgetting.plans import last_used_before

SMALL_ROWS = 100  # that one statement deletes
LARGE_ROWS = 200  # that are deleted before a full disk is given their room


def collect(archive: Archive) -> None:
    _delete_entries(archive)
    _delete_rows(archive, samples, _of_no_conversation(samples.c.conversation), SMALL_ROWS)
    _delete_rows(archive, layouts, _of_no_branch(layouts.c.branch), archive.space.texts_at_once)
    _delete_rounds(archive)
    _delete_blocks(archive)
    originals = Originals(archive)
    for batch in batched(originals.unused(), LARGE_ROWS):
        archive.database.in_steps(batched(batch, archive.space.texts_at_once), originals.delete_unused)
        if archive.space.is_low():
            archive.space.shrink()
    mentions.remove_outdated(archive)


def _of_no_branch(column: Column[Any]) -> ColumnElement[bool]:
    return ~exists().where(branches.c.id == column)


def _of_no_conversation(column: Column[Any]) -> ColumnElement[bool]:
    """Or of a remnant."""
    return or_(~exists().where(conversations.c.id == column), column.in_(last_used_before(FORGOTTEN)))


def _delete_rows(archive: Archive, table: Table, condition: ColumnElement[bool], at_once: int) -> None:
    run = archive.store.run
    batches = batched(run(select(table.c.id).where(condition)).scalars().all(), at_once)
    archive.database.in_steps(batches, lambda ids: run(delete(table).where(table.c.id.in_(ids))))


def _delete_entries(archive: Archive) -> None:
    run = archive.store.run
    stretches = select(entries.c.branch, (entries.c.position // SMALL_ROWS + 1).label("number")).distinct()
    archive.database.in_steps(
        sorted(run(stretches.where(_of_no_branch(entries.c.branch))).all()),
        lambda row: run(
            delete(entries).where(entries.c.branch == row.branch, entries.c.position < row.number * SMALL_ROWS)
        ),
    )


def _delete_rounds(archive: Archive) -> None:
    """Hidden rounds that a remaining history still replays pass to its conversation."""
    run, since = archive.store.run, archive.store.next_sequence()
    if not (orphans := run(select(rounds.c.id).where(_of_no_conversation(rounds.c.conversation))).scalars().all()):
        return
    replayed = select(entries.c.rounds, branches.c.conversation).join_from(branches, entries)
    heirs = {row.rounds: row.conversation for row in run(replayed.where(entries.c.rounds != 0))}
    used_since = branches.c.id.in_(select(branches.c.id).where(branches.c.sequence >= since))

    def settle(batch: tuple[int, ...]) -> None:
        lately = run(replayed.where(used_since, entries.c.rounds.in_(batch)))
        heirs.update({row.rounds: row.conversation for row in lately})
        for row in heirs.keys() & batch:
            run(update(rounds).where(rounds.c.id == row).values(conversation=heirs[row]))
        run(delete(rounds).where(among(rounds.c.id, set(batch) - heirs.keys())))

    archive.database.in_steps(batched(orphans, SMALL_ROWS), settle)


def _delete_blocks(archive: Archive) -> None:
    """A remnant keeps those that some layout still shows."""
    run = archive.store.run
    of_remnants = set(run(select(blocks.c.id).join(branches).where(branches.c.updated == FORGOTTEN)).scalars())
    for row in bundle.all_rows(archive, layouts) if of_remnants else ():
        of_remnants.difference_update(unpack(row.data, StoredLayout).blocks)

    def delete_blocks(batch: tuple[int, ...]) -> None:
        run(delete(blocks).where(among(blocks.c.id, batch)))
        archive.index.remove([-block for block in batch])

    lost = run(select(blocks.c.id).where(_of_no_branch(blocks.c.branch))).scalars().all()
    archive.database.in_steps(batched(sorted([*lost, *of_remnants]), archive.space.texts_at_once), delete_blocks)
