"""Which subagents a lineage can reach, and how far into each.

A subagent belongs to the reply that prompted it, so a rewind that abandons the reply abandons the subagent too. One
that is prompted again is reached up to the first of its prompts that came from outside the lineage. And a fork
reaches only what its parent's subagents had done by the fork point.
"""

from itertools import groupby, takewhile

from bili_mitm.archive.database import Database
from bili_mitm.archive.store import NO_LIMIT, Lineage, Store

_DELEGATIONS = """
SELECT subagent, ref, parent, "after" FROM delegations
WHERE subagent IN (SELECT subagent FROM delegations WHERE parent IN ?) ORDER BY subagent, ref
"""
_BRANCHES = "SELECT id, conversation, started FROM branches WHERE id IN ?"
_NEXT_SEQUENCE = "SELECT sequence FROM entries WHERE branch = ? AND ref > ? ORDER BY position LIMIT 1"
_HEAD = """
SELECT id FROM branches WHERE conversation = ? AND NOT side AND started < ?
AND coalesce((SELECT ref FROM entries WHERE branch = id ORDER BY position LIMIT 1), fork_ref) <= ?
ORDER BY sequence DESC LIMIT 1
"""
_LAST_BEFORE = """
SELECT coalesce((SELECT max(ref) FROM entries WHERE branch = id AND sequence < ?), fork_ref) FROM branches WHERE id = ?
"""


def subagents(database: Database, lineage: Lineage) -> dict[str, Lineage]:
    """The lineage of each subagent, at any depth, within the subagent's own conversation."""
    found: dict[str, Lineage] = {}
    waiting, seen = [(lineage, NO_LIMIT)], set[str]()
    for parents, until in waiting:
        reaches = dict(parents)
        if not (delegations := database.rows(_DELEGATIONS, (list(reaches),))):
            continue
        seen.update(Store(database).owners(reaches).values())
        cutoffs = _fork_points(database, parents)
        for subagent, rows in groupby(delegations, lambda row: row[0]):
            prompts = [(ref, parent, after < reaches.get(parent, 0)) for _, ref, parent, after in rows]
            reached = list(takewhile(lambda prompt: prompt[2], prompts))
            if not reached or subagent in seen:
                continue
            last_ref = prompts[len(reached)][0] - 1 if len(reached) < len(prompts) else NO_LIMIT
            before = min(until, cutoffs[reached[-1][1]])
            if own := _lineage(database, subagent, last_ref, before):
                found[subagent] = own
                seen.add(subagent)
                waiting.append((own, before))
    return found


def started_by(database: Database, conversation: str) -> list[str]:
    """Every subagent that the conversation has prompted, at any depth, those of abandoned turns included."""
    query = """
    WITH RECURSIVE family(id) AS (
        SELECT id FROM conversations WHERE id = :root UNION
        SELECT subagent FROM family JOIN branches ON conversation = family.id JOIN delegations
        ON delegations.parent = branches.id
    ) SELECT id FROM family WHERE id != :root
    """
    return [subagent for (subagent,) in database.rows(query, {"root": conversation})]


def _fork_points(database: Database, lineage: Lineage) -> dict[int, int]:
    """For each branch, the sequence at which its conversation went on without the lineage."""
    rows = {row[0]: row[1:] for row in database.rows(_BRANCHES, (list(dict(lineage)),))}
    cutoffs: dict[int, int] = {}
    cutoff, child = NO_LIMIT, None
    for _, group in groupby(lineage, lambda step: rows[step[0]][0]):
        steps = list(group)
        if child:
            fork_ref = steps[0][1]
            holders = [branch for branch, reach in steps if reach == fork_ref]
            later = [row[0] for branch in holders for row in database.rows(_NEXT_SEQUENCE, (branch, fork_ref))]
            cutoff = min(cutoff, rows[child][1], *later)
        cutoffs |= dict.fromkeys(dict(steps), cutoff)
        child = steps[-1][0]
    return cutoffs


def _lineage(database: Database, subagent: str, last_ref: int, before: int) -> Lineage:
    """That of the subagent's newest branch, as it was before a sequence and up to a ref."""
    for (head,) in database.rows(_HEAD, (subagent, before, last_ref)):
        if before != NO_LIMIT:
            last_ref = min(last_ref, database.rows(_LAST_BEFORE, (before, head))[0][0])
        lineage = Store(database).lineage(head)
        owners = Store(database).owners(dict(lineage))
        return [(branch, min(reach, last_ref)) for branch, reach in lineage if owners[branch] == subagent]
    return []
