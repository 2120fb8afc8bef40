"""Works out what goes when conversations are forgotten, and what must stay because others continue them.

What stays of a forgotten conversation is its *remnant*, and the living conversations that reach it are its *heirs*.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Select, func, select

from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.schema import FORGOTTEN, NO_LIMIT, branches, delegations, entries
from bili_mitm.archive.sql import among

type Needs = defaultdict[int, dict[str, int]]
"""For each branch, the living conversations that reach it, each with the last ref that it reaches."""


@dataclass(frozen=True)
class Loss:
    """What happens to one conversation."""

    conversation: str
    title: str
    deleted: int  # messages
    kept: int
    heirs: frozenset[str]


@dataclass(frozen=True)
class Plan:
    losses: list[Loss]
    kept: dict[int, int]  # the branches of those conversations that stay, each with its last ref that does
    named: frozenset[str]  # by the user, so that not even the conversation that started one of them keeps it
    idle_since: float | None  # the plan holds only while none of them has been used after this time
    last_branch: int  # the archive's newest when the plan was made

    @property
    def conversations(self) -> list[str]:
        return [loss.conversation for loss in self.losses]


def forgetting(archive: Archive, named: Collection[str]) -> Plan:
    """These conversations, and their subagents."""
    with archive.database.reading():
        family = {member for name in named for member in bundle.family(archive, name)}
        return _plan(archive, family, frozenset(named), None)


def pruning(archive: Archive, before: float, only: Collection[str] | None = None) -> Plan:
    """The conversations that were last used before this time: all of them, or those among `only`."""
    with archive.database.reading():
        old = set(archive.store.run(last_used_before(before)).scalars())
        return _plan(archive, old if only is None else old.intersection(only), frozenset(), before)


def successors(archive: Archive) -> dict[str, str]:
    """For each remnant, the heir that reaches furthest into it."""
    if not (remnants := set(archive.store.run(last_used_before(FORGOTTEN)).scalars())):
        return {}
    needs = _needs(archive, remnants, frozenset())
    rows = archive.store.run(select(branches).where(branches.c.updated == FORGOTTEN))
    reached = sorted((reach, row.conversation, heir) for row in rows for heir, reach in needs[row.id].items())
    return {remnant: heir for _, remnant, heir in reached}


def last_used_before(moment: float) -> Select[str]:
    query = select(branches.c.conversation).group_by(branches.c.conversation)
    return query.having(func.max(branches.c.updated) <= moment)


def _plan(archive: Archive, chosen: set[str], named: frozenset[str], idle_since: float | None) -> Plan:
    """Remnants are judged again, since their heirs may be among those that go now."""
    run = archive.store.run
    last_branch = run(select(func.max(branches.c.id))).scalar() or 0
    remnants = set(run(last_used_before(FORGOTTEN)).scalars())
    doomed = _without_subagents_in_use(archive, chosen | remnants, named | remnants)
    needs = _needs(archive, doomed, named) if doomed else defaultdict(dict)
    losses, kept = [], dict[int, int]()
    titles = archive.ledger.titles(list(doomed))
    for name, own in sorted(_sizes(archive, doomed).items()):
        reaches = {branch: reach for branch in own if (reach := max(needs[branch].values(), default=0))}
        staying = sum(_count(archive, branch, reach) for branch, reach in reaches.items())
        deleted = sum(own.values()) - staying
        heirs = frozenset(heir for branch in reaches for heir in needs[branch])
        if deleted or not heirs or name not in remnants:
            losses.append(Loss(name, titles.get(name, ""), deleted, staying, heirs))
            kept |= reaches
    return Plan(losses, kept, named, idle_since, last_branch)


def _without_subagents_in_use(archive: Archive, doomed: set[str], regardless: frozenset[str]) -> set[str]:
    """A subagent lives for as long as the conversation that started it."""
    started = select(delegations.c.subagent, branches.c.conversation).join_from(delegations, branches).distinct()
    pairs = [(row.subagent, row.conversation) for row in archive.store.run(started) if row.subagent not in regardless]
    while spared := {sub for sub, parent in pairs if sub in doomed and parent not in doomed}:
        doomed = doomed - spared
    return doomed


def _needs(archive: Archive, doomed: set[str], named: frozenset[str]) -> Needs:
    """Of the doomed conversations' branches. A child is newer than its parent, so one pass follows every lineage."""
    rows = archive.store.run(select(branches).order_by(branches.c.id.desc())).all()
    needs: Needs = defaultdict(dict)

    def add(branch: int, heir: str, reach: int) -> None:
        needs[branch][heir] = max(needs[branch].get(heir, 0), reach)

    owners = {row.id: row.conversation for row in rows if row.conversation in doomed}
    for row in rows:
        if row.id not in owners:
            add(row.id, row.conversation, NO_LIMIT)
        for heir, reach in needs[row.id].items() if row.parent is not None else ():
            add(row.parent, heir, min(reach, row.fork_ref))
    for heir in {heir for branch in owners for heir in needs[branch]}:  # it has inherited subagents too
        for branch, reach in bundle.reaches(archive, heir, full=True).items():
            if branch in owners and owners[branch] not in named:
                add(branch, heir, reach)
    return needs


def _sizes(archive: Archive, names: set[str]) -> dict[str, dict[int, int]]:
    """The number of messages in each branch of each of these conversations."""
    size = select(func.count()).where(entries.c.branch == branches.c.id).label("size")
    query = select(branches.c.conversation, branches.c.id, size).where(among(branches.c.conversation, names))
    sizes: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for row in archive.store.run(query):
        sizes[row.conversation][row.id] = row.size
    return sizes


def _count(archive: Archive, branch: int, last_ref: int) -> int:
    query = select(func.count()).where(entries.c.branch == branch, entries.c.ref <= last_ref)
    return int(archive.store.run(query).scalar_one())
