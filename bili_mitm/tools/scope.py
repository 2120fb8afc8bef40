"""What a tool call may see, and how it fails."""

from collections.abc import Callable
from dataclasses import dataclass

from bili_mitm.archive import Archive
from bili_mitm.archive.store import Lineage
from bili_mitm.folding.layout import Budget, Layout
from bili_mitm.folding.planner import PlanContext
from bili_mitm.folding.shape import Shape
from bili_mitm.search.finder import Search

PAGE = 16_000  # characters, well under the sizes at which agents cut a tool's output


class ToolError(Exception):
    """The model reads the message, so it says what to do instead."""


@dataclass(frozen=True)
class Scope:
    """One conversation, as it stood at its newest request."""

    archive: Archive
    lineage: Lineage
    shape: Shape
    budget: Budget
    context: PlanContext
    adopt: Callable[[Layout], None]  # stores a new layout, which the model sees from its next request on
    search: Search
    project: str = ""  # the repository whose memory it can search; empty where that is off

    @property
    def page(self) -> int:
        """In characters. It goes by steps, so that page numbers hold while the estimate of the window moves."""
        return PAGE if self.budget.window > 24_000 else PAGE // 4 if self.budget.window > 6000 else PAGE // 16
