"""Decides when to ask the model for a digest in a summary request, which goes beside the conversation."""

from dataclasses import dataclass

from msgspec import structs

from bili_mitm import wording
from bili_mitm.folding import planner
from bili_mitm.folding.layout import Budget, Digest, Layout
from bili_mitm.folding.planner import PlanContext
from bili_mitm.folding.shape import Shape

WORDS = 400


@dataclass(frozen=True)
class SummaryRequest:
    """A last user message for the view that has just been sent, so that all before it is read from the cache."""

    text: str
    seen: int  # the length of the history that the model will have before it


def wanted(shape: Shape, budget: Budget, context: PlanContext, *, ends_turn: bool) -> SummaryRequest | None:
    """What to ask once the reply to this view is complete. `ends_turn` is whether that reply calls no tool."""
    if not context.summarises or shape.layout.digests or not planner.due(shape, budget, context):
        return None
    return SummaryRequest(wording.text("summarize", words=WORDS), len(shape.history))


def answered(layout: Layout, request: SummaryRequest, text: str) -> Layout:
    """The layout with the answer held for the next fold. An empty text stands for a request that failed."""
    return structs.replace(layout, digests=(*layout.digests, Digest(text.strip(), request.seen)))
