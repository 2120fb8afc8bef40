"""The earlier conversations that the user has attached to a launch.

A new conversation goes on from the first of them, as from its own past. It reaches any others as it does a subagent.
"""

from collections.abc import Sequence

from bili_mitm.archive.store import Store
from bili_mitm.conversations.branches import Branches
from bili_mitm.conversations.matching import Match
from bili_mitm.wires.base import Purpose, Request

UNATTACHED = "the conversation was already under way, so nothing was attached: --attach needs a new conversation"


def standing(store: Store, request: Request, attached: Sequence[int]) -> list[int]:
    """Those of the attached branches that are meant for this request, and have not been forgotten."""
    return list(filter(store.exists, attached)) if is_main(request) else []


def continued(branches: Branches, request: Request, attached: Sequence[int]) -> Match | None:
    """For a history that continues nothing else."""
    store = branches.archive.store
    for first in standing(store, request, attached):
        return Match(branches.get(first), 0, last_ref=store.newest_ref(first), attached=True)
    return None


def problems(branches: Branches, request: Request, branch: int, attached: Sequence[int]) -> list[str]:
    """A resumed conversation cannot be given a past, whose refs it has already used for its own messages."""
    store = branches.archive.store
    first = standing(store, request, attached[:1])
    return [UNATTACHED] if first and first[0] not in dict(store.lineage(branch)) else []


def is_main(request: Request) -> bool:
    return request.purpose is Purpose.TURN and bool(request.tools) and not request.parent_session_id
