"""Decides when a launched agent is to compact a history that has grown too large to upload at every step."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import structs

from bili_mitm.accounting import alone
from bili_mitm.conversations import attachments
from bili_mitm.engine.turn import Turn
from bili_mitm.items import opening_length
from bili_mitm.models.facts import model_named

log = logging.getLogger(__name__)
# Each agent's own API, and the window that it assumes for a model that it does not know.
AGENTS = {"claude": ("anthropic", 200_000), "codex": ("responses", 272_000), "gemini": ("gemini", 1_048_576)}
PI_RESERVE = 16_384  # it compacts this far below the window, which bili's extension reports
# OpenCode takes each window from a catalogue that bili cannot see, and refuses no prompt for its usage.
OPENCODE_WINDOW = 1_050_000
MARGIN = 1000  # past the agent's trigger. Claude Code refuses a prompt 10,000 past it.
IGNORED = (
    "the agent has not compacted its history of {:.0f} MB, which slows every request: use its own command for that"
)


@dataclass(frozen=True)
class Restart:
    turn: Turn
    size: int  # of the history, in bytes
    tokens: int  # the usage at which the agent compacts

    def note(self) -> None:
        """The agent has been told. That is stored, so that not even a new proxy tells it again at once."""
        branch = self.turn.branch
        assert branch
        self.turn.branches.set_layout(
            branch, structs.replace(branch.layout, overstated_at=self.size), len(branch.entries)
        )
        log.info("%s: overstated usage, for the agent to compact %d bytes", branch.conversation, self.size)

    @property
    def problems(self) -> list[str]:
        return [IGNORED.format(self.size / 1e6)] if self.turn.layout.overstated_at else []


def due(turn: Turn, agent: str, window: int, headers: Mapping[str, str], most: int) -> Restart | None:
    """An agent that has let it pass is told again only when its history has grown by as much once more."""
    trigger = compacts_at(turn, agent, window, headers)
    if not (most and trigger > 0 and turn.branch and attachments.is_main(turn.request)):
        return None
    # A compaction leaves the opening, or makes it larger. If that counted, one could follow another for ever.
    size = sum(map(len, turn.request.items[opening_length(turn.outlines) :]))
    if size < turn.layout.overstated_at + most or turn.restless:
        return None
    return Restart(turn, size, trigger + MARGIN)


def compacts_at(turn: Turn, agent: str, window: int, headers: Mapping[str, str]) -> int:
    """The usage from which the agent compacts; 0 where that is not known."""
    if agent == "opencode":
        return OPENCODE_WINDOW
    if agent == "pi":
        reported = headers.get("x-bili-window", "")
        return int(reported) - PI_RESERVE if reported.isdecimal() else 0
    wire, least_window = AGENTS.get(agent, ("", 0))
    if wire != turn.history.wire.name:
        return 0
    extended = 1_000_000 if "context-1m" in headers.get("anthropic-beta", "") else 0
    window = window or max(model_named(turn.request.model).window, least_window, extended)
    return alone.compacts_at(wire, window)
