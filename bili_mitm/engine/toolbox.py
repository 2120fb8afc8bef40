"""Runs bili's tools on a branch: for a turn in a hidden round, and over MCP on the branch as it was last planned."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bili_mitm.config import Config
from bili_mitm.conversations.branches import Branch, Branches
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.conversations.state import Setting
from bili_mitm.engine.turn import MOST_CONFLICTS
from bili_mitm.folding.layout import Layout
from bili_mitm.folding.planner import PlanContext
from bili_mitm.folding.shape import Shape
from bili_mitm.items import Answer
from bili_mitm.models import budgets
from bili_mitm.search.finder import Search
from bili_mitm.tools import dispatch
from bili_mitm.tools.scope import Scope, ToolError
from bili_mitm.wires import WIRES

NOT_PLANNED = "bili has not seen your last step. Call again."


class Toolbox:
    """The four tools over one archive."""

    def __init__(self, branches: Branches, outliner: Outliner, give_way: Callable[[], None]) -> None:
        self.archive, self.branches, self.outliner = branches.archive, branches, outliner
        self.search, self._give_way = Search(self.archive.database, self.archive.views, give_way), give_way

    def run(
        self, branch: Branch, shape: Shape, setting: Setting, name: str, arguments: Any
    ) -> tuple[Answer, Layout | None]:
        """A tool's answer, and the layout that it asks for, which is not stored yet. Raises ToolError."""
        store, asked = self.archive.store, list[Layout]()
        lineage = store.lineage(branch.id)
        while name == "search_context" and self.search.index_some(lineage):  # never another conversation's text
            self._give_way()
        context = replace(setting.context, next_block=store.next_block(branch.conversation))
        project = self.archive.memory.recalled_by(branch.conversation, by_default=branch.state.recalls_by_default)
        scope = Scope(self.archive, lineage, shape, setting.budget, context, asked.append, self.search, project)
        return dispatch.run(scope, name, arguments), asked[-1] if asked else None

    def call(self, branch_id: int, name: str, arguments: Any) -> Answer:
        """Answer a call that came over MCP, on the branch as it stands. Raises ToolError."""
        for _ in range(MOST_CONFLICTS):
            if not self.archive.store.exists(branch_id):
                raise ToolError("The user has deleted this conversation from bili's archive. Go on without it.")
            branch = self.branches.get(branch_id)
            if name == "compress" and not branch.state.setting:
                raise ToolError(NOT_PLANNED)
            setting, version = branch.state.setting or assumed_setting(), branch.version
            history = StoredHistory(branch.entries, WIRES[branch.wire], self.archive, self.outliner)
            shape = Shape(history, branch.layout, setting.preamble)
            answer, layout = self.run(branch, shape, setting, name, arguments)
            if layout and setting.budget.binds_thinking:  # the reply that makes this call was thought before the fold
                layout = layout.without_thinking(len(history) + 1)
            if not layout or self.branches.swap_layout(branch_id, layout, version)[1]:
                return answer
        raise ToolError("The conversation has changed meanwhile. Call again.")


def assumed_setting() -> Setting:
    """For a branch that has had no request, as an imported one. It is good enough to read by, not to fold by."""
    return Setting(0, budgets.budget_for("", Config().compress, cache_for_an_hour=False), PlanContext(0, False, ""))
