"""`compress`: the model folds ranges under its own digests."""

import json
import re
from contextlib import suppress
from typing import Any

from msgspec import structs

from bili_mitm.folding import digests
from bili_mitm.folding.digests import Unfoldable
from bili_mitm.folding.shape import Shape
from bili_mitm.tools import status
from bili_mitm.tools.scope import Scope, ToolError
from bili_mitm.wires.parts import clean

MOST_RANGES = 32
REF = re.compile(r"\W*([mb]?)(\d{1,15})\W*")
FORM = 'Give {"content": [{"startId": "m00012", "endId": "m00080", "summary": "…"}]}.'


def decoded(value: Any) -> Any:
    with suppress(ValueError):
        return json.loads(value, strict=False) if isinstance(value, str) else value
    return value


def ranges_in(arguments: Any) -> list[dict[str, Any]]:
    """The ranges, however the model has wrapped them or spelt their keys."""
    arguments = decoded(arguments)
    if isinstance(arguments, list):
        return [found for member in arguments for found in ranges_in(member)]
    if not isinstance(arguments, dict):
        return []
    named = {re.sub(r"_|id$|ref$", "", name.lower()): value for name, value in arguments.items()}
    if "start" in named or "end" in named:
        return [{"summary": named.get("digest") or named.get("content")} | named]
    inner = ranges_in(named.get("content") or named.get("ranges"))
    return [{"topic": named.get("topic")} | found for found in inner]


def refs_of(shape: Shape, name: object) -> tuple[int, int]:
    """The first and last ref of a message, or of a block in the view."""
    found = REF.fullmatch(str(name).lower())
    if not found:
        raise Unfoldable("startId and endId must each be a message such as m00012, or a block such as b3")
    if found[1] != "b":
        return int(found[2]), int(found[2])
    for block in shape.layout.blocks:
        if block.number == int(found[2]):
            return block.first_ref, block.last_ref
    raise Unfoldable(f"b{int(found[2])} is not in the view")


def fold_one(scope: Scope, shape: Shape, asked: dict[str, Any]) -> Shape:
    summary, topic = asked.get("summary"), asked.get("topic")
    if not isinstance(summary, str) or not summary.strip():
        raise Unfoldable("it has no summary")
    refs = [*refs_of(shape, asked.get("start")), *refs_of(shape, asked.get("end"))]
    within = digests.span(shape, scope.budget, min(refs), max(refs))
    text = clean(f"{topic}\n{summary}" if topic else summary)
    return shape.under(digests.digest(shape, scope.budget, scope.context, within, text))


def compress(scope: Scope, arguments: Any) -> str:
    if scope.budget.mode == "engine" or scope.shape.layout.degraded:
        raise ToolError("bili folds this conversation by itself, so there is no need. Go on with your work.")
    asked, shape, report = ranges_in(arguments), scope.shape, []
    if not 0 < len(asked) <= MOST_RANGES:
        raise ToolError(f"That is not between 1 and {MOST_RANGES} ranges. {FORM}")
    for number, one in enumerate(asked, 1):
        try:
            before, shape = shape, fold_one(scope, shape, one)
            made = [f"b{block.number}" for block in shape.layout.blocks if block not in before.layout.blocks]
            report.append(
                f"Range {number} is folded into {', '.join(made)}." if made else f"Range {number} is unchanged."
            )
        except Unfoldable as reason:
            report.append(f"Range {number} was not folded: {reason}.")
    if shape.layout == scope.shape.layout:
        raise ToolError(" ".join([*report, status.advice(shape, scope.budget)]))
    scope.adopt(structs.replace(shape.layout, nudged_at=0))
    was, now = scope.budget.real(scope.shape.size), scope.budget.real(shape.size)
    return " ".join([*report, f"The view went from {was} to {now} tokens. Go on with your work."])
