"""Checks that a bundle does not contradict itself, so that a merge need not stop halfway."""

from collections import defaultdict
from itertools import pairwise

from bili_mitm.archive.bundle import Branch, Bundle, Original
from bili_mitm.archive.database import pack
from bili_mitm.folding.layout import Block

MOST_BLOCKS = 10**12


def validate(bundle: Bundle) -> None:
    """Raises ValueError, LookupError or OverflowError."""
    originals: dict[int, list[Original]] = defaultdict(list)
    for original in bundle.originals:
        originals[original.branch].append(original)
    order = {branch.id: at for at, branch in enumerate(bundle.branches)}
    holders = {folded.id: order[folded.branch] for folded in bundle.blocks}
    rounds = {0, *(rounds.id for conversation in bundle.conversations for rounds in conversation.rounds)}
    histories: dict[int | None, list[int]] = {None: []}  # the refs of each branch's history
    for at, branch in enumerate(bundle.branches):
        histories[branch.id] = _history(branch, histories[branch.parent], originals[branch.id])
        if any(holders[block] > at for _, layout in branch.layouts for block in layout.blocks):
            raise ValueError("a layout has a block of a later branch")
        pack([branch.layouts, branch.handoffs])  # raises for a text or number that cannot be stored
    if len(order) < len(bundle.branches) or not rounds.issuperset(original.rounds for original in bundle.originals):
        raise ValueError("a branch is given twice, or hidden rounds are missing")
    for conversation in bundle.conversations:
        pack(conversation.about)
    for folded in bundle.blocks:
        _check_block(folded.block)


def _history(branch: Branch, parents: list[int], originals: list[Original]) -> list[int]:
    if branch.shared > len(parents):
        raise ValueError("a branch shares more with its parent than the parent has")
    shared = parents[: branch.shared]
    if any(ref >= later for ref, later in pairwise([0, *shared[-1:], *(each.ref for each in originals)])):
        raise ValueError("its refs are out of order")
    if any(each.echo and each.echo != later.echo for each, later in pairwise(originals)):
        raise ValueError("a history goes on after its last reply")
    if not (history := shared + [each.ref for each in originals if not each.echo]):
        raise ValueError("a branch has no history")
    return history


def _check_block(block: Block) -> None:
    if not (0 <= block.start < block.end and 0 < block.first_ref <= block.last_ref):
        raise ValueError(f"block b{block.number} covers nothing")
    if not all(0 <= source < block.number < MOST_BLOCKS for source in (0, *block.sources)):
        raise ValueError(f"block b{block.number} is older than its sources")
    pack(block)
