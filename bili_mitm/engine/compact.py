"""`bili compact`: one request for a summary of all but the tail, before the client's own goes on. Pure functions."""

from bili_mitm import wording
from bili_mitm.engine import planning
from bili_mitm.engine.attempt import Attempt
from bili_mitm.folding import digests
from bili_mitm.folding.transcript import transcript
from bili_mitm.models import budgets

CHARS_PER_TOKEN_OF_WINDOW = 2  # leaves room for dense text, and for the answer
WORDS = 1000


def model_for(attempt: Attempt) -> str:
    return attempt.snapshot.settings.summary_model or attempt.snapshot.request.model


def question(attempt: Attempt, instructions: str) -> tuple[str, bytes] | None:
    """The summary request's URL and body; None when there is nothing to summarise."""
    snapshot, model, settings = attempt.snapshot, model_for(attempt), attempt.snapshot.settings
    if not (within := digests.everything(attempt.shape, attempt.estimated_budget)):
        return None
    window = min(attempt.budget.window, budgets.budget_for(model, settings, cache_for_an_hour=False).window)
    words = min(WORDS, attempt.budget.digests // 4)  # a longer one could not be kept
    wishes = f"\nThe user adds: {instructions}" if instructions else ""
    prompt = settings.summary_prompt or wording.text("handoff")
    texts = [
        transcript(attempt.shape, within.stop, window * CHARS_PER_TOKEN_OF_WINDOW),
        f'<bili-summarize words="{words}">\n{prompt}{wishes}\n</bili-summarize>',
    ]
    return snapshot.wire.question(snapshot.request, snapshot.url, model, wording.text("summariser"), texts)


def folded(attempt: Attempt, summary: str) -> tuple[Attempt, str]:
    """The attempt folded under the summary or, with the reason, into a trail."""
    shape, budget, context = attempt.shape, attempt.estimated_budget, planning.plan_context(attempt)
    reason = "the request for it failed, or its answer was cut short or empty"
    if summary:
        try:
            return attempt.under(digests.digest(shape, budget, context, digests.everything(shape, budget), summary)), ""
        except digests.Unfoldable as error:
            reason = str(error)
    return attempt.under(digests.trail_instead(shape, budget, context)), reason
