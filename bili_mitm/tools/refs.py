"""Reads the refs and ranges that the model gives."""

import re
from dataclasses import dataclass

from bili_mitm.archive.store import Lineage
from bili_mitm.folding.layout import Block
from bili_mitm.tools.scope import Scope, ToolError

TO = r"\s*(?:-|\u2013|\.\.|:|,)\s*"
REF = re.compile(rf"(?:b(?P<block>\d{{1,9}})|m(?P<first>\d{{1,9}})(?:{TO}m?(?P<last>\d{{1,9}}))?)(?:@(?P<sub>\w+))?")


@dataclass(frozen=True)
class Target:
    """The messages that a ref or a range stands for."""

    lineage: Lineage
    refs: range
    block: Block | None
    suffix: str  # what follows each ref: for a subagent's, `@` and its conversation


def resolve(scope: Scope, name: str) -> Target:
    found = REF.fullmatch(name.strip().lower())
    lineage = scope.lineage
    if found and found["sub"]:
        lineage = scope.search.subagents(lineage).get(found["sub"], ())
    if found and lineage:
        suffix = f"@{found['sub']}" if found["sub"] else ""
        if found["first"]:
            first, last = sorted((int(found["first"]), int(found["last"] or found["first"])))
            return Target(lineage, range(first, last + 1), None, suffix)
        if block := scope.archive.views.block(lineage, int(found["block"])):
            return Target(lineage, range(block.first_ref, block.last_ref + 1), block, suffix)
    raise ToolError(
        f"There is no {name[:40]!r}. Give a block such as b1, a message such as m00012, or a range such as "
        "m00012-m00020; see acp_status."
    )
