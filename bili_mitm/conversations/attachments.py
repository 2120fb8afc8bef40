"""An earlier conversation that the user has attached to a launch. A new one can reach it as its own past."""

from bili_mitm import wording
from bili_mitm.conversations.branches import Branches
from bili_mitm.conversations.matching import Match
from bili_mitm.items import message_ref
from bili_mitm.wires.base import Purpose, Request

UNATTACHED = "the conversation was already under way, so nothing was attached: --attach needs a new conversation"


def attached(branches: Branches, request: Request, memory: int | None) -> Match | None:
    """For a history that continues nothing."""
    if memory and is_main(request) and branches.archive.store.stands(memory):
        return Match(branches.get(memory), 0, last_ref=branches.archive.store.newest_ref(memory), attached=True)
    return None


def problems(branches: Branches, request: Request, branch: int, memory: int | None) -> list[str]:
    """A resumed conversation cannot be given a memory, whose refs it has already used for its own messages."""
    store = branches.archive.store
    if memory and is_main(request) and memory not in dict(store.lineage(branch)) and store.stands(memory):
        return [UNATTACHED]
    return []


def notice(branches: Branches, match: Match, retrieval: str) -> str:
    """What the model is told of a past that its history does not show."""
    if not match.attached:
        return wording.text("compacted", retrieval=retrieval)
    title = wording.quoted(branches.archive.store.about(match.branch.conversation).title)
    return wording.text("attached", last=message_ref(match.last_ref), title=title, retrieval=retrieval)


def is_main(request: Request) -> bool:
    return request.purpose is Purpose.TURN and bool(request.tools) and not request.parent_hint
