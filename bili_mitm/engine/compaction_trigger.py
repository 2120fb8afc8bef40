"""Decides when a launched agent is to compact a history that has grown too large to upload at every step.

An agent compacts when the usage that it is told passes its threshold, so bili overstates that of one reply.
"""

from collections.abc import Mapping

from bili_mitm import agents
from bili_mitm.conversations import attachments
from bili_mitm.engine.attempt import Snapshot
from bili_mitm.items import opening_length

MARGIN = 1000  # past the agent's trigger. Claude Code refuses a prompt 10,000 past it.
IGNORED = (
    "the agent has not compacted its history of {:.0f} MB, which slows every request: use its own command for that"
)


def usage_to_report(snapshot: Snapshot, agent: str, headers: Mapping[str, str], most_bytes: int) -> int:
    """0 if the true one. An agent that has let it pass is told again when its history has grown by as much again."""
    profile = agents.named(agent)
    trigger = profile.compacts_at(snapshot.agent_window, headers) if profile.wire in ("", snapshot.wire.name) else 0
    if not (most_bytes and trigger > 0 and snapshot.branch and attachments.is_main(snapshot.request)):
        return 0
    is_due = history_bytes(snapshot) >= snapshot.layout.overstated_at + most_bytes and not snapshot.rewrites_start
    return trigger + MARGIN if is_due else 0


def history_bytes(snapshot: Snapshot) -> int:
    """A compaction leaves the opening, or makes it larger. If that counted, one could follow another for ever."""
    return sum(map(len, snapshot.request.items[opening_length(snapshot.outlines) :]))
