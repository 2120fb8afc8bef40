"""Reads the refs and ranges that the model gives."""

import re
from dataclasses import dataclass

from bili_mitm.archive.store import Lineage
from bili_mitm.folding.layout import Block
from bili_mitm.tools.scope import Scope, ToolError

TO = r"\s*(?:-|\u2013|\.\.|:|,)\s*"
REF = re.compile(
    rf"(?:b(?P<block>\d{{1,9}})|m(?P<first>\d{{1,9}})(?:{TO}m?(?P<last>\d{{1,9}}))?)(?:@(?P<other>\S+))?", re.I
)


@dataclass(frozen=True)
class Target:
    """The messages that a ref or a range stands for."""

    lineage: Lineage
    refs: range
    block: Block | None
    suffix: str  # what follows each ref: for another conversation's, `@` and its id
    masked: bool  # it is reached only through project memory, so its credentials are not shown


def resolve(scope: Scope, name: str) -> Target:
    found = REF.fullmatch(name.strip())
    lineage, masked = scope.lineage, False
    if found and (other := found["other"]):
        others = scope.search.others(lineage)
        lineage = others.get(other) or others.get(other.lower(), ())
        if scope.project and not lineage:
            lineage, masked = scope.search.recalled(scope.project, other.lower()), True
    if found and lineage:
        suffix = f"@{found['other']}" if found["other"] else ""
        if found["first"]:
            first, last = sorted((int(found["first"]), int(found["last"] or found["first"])))
            return Target(lineage, range(first, last + 1), None, suffix, masked)
        if block := scope.archive.views.block(lineage, int(found["block"])):
            return Target(lineage, range(block.first_ref, block.last_ref + 1), block, suffix, masked)
    raise ToolError(
        f"There is no {name[:40]!r}. Give a block such as b1, a message such as m00012, or a range such as "
        "m00012-m00020; see acp_status."
    )
