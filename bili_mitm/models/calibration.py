"""What the provider's answers have shown about one conversation. No other conversation is affected by it."""

from dataclasses import dataclass, replace
from typing import Any

from bili_mitm.folding.layout import Budget
from bili_mitm.models import budgets
from bili_mitm.wires.base import Usage

PLAUSIBLE_SCALE = (0.3, 2.0)  # a report outside this sums several passes, as when the provider ran a search
TELLING_SIZE = 2000  # in a smaller request, what the provider adds of its own distorts the scale
ALWAYS_CACHEABLE = 8000  # twice the largest of the providers' least sizes
MISSES_THAT_TELL = 3  # that the provider does not cache this conversation
LIMITS_LAST = 100  # items. Then a limit is tried afresh: the key, the plan or the gateway may have changed.
HEADROOM = 1.25  # the window that is assumed, over an accepted request that was thought too large


@dataclass(frozen=True)
class Calibration:
    """Corrects the model's figures."""

    model: str = ""
    scale: float = 1  # the provider's tokens for each that bili estimates
    cache_misses: int = 0  # in a row, on requests that should have been read from the cache
    server_errors: int = 0  # in a row
    summarises_in_loop: bool = True  # a user message in mid-turn has not been seen to miss the cache
    quotes_as_calls: bool = True  # it takes folded output as the result of a call that its model never made
    # The limits that refusals have shown.
    window: int | None = None
    most_tools: int | None = None  # of bili's, beside the client's
    binds_thinking: bool | None = None
    learned_at: int = 0  # the length of the history when a limit was last learned

    @property
    def caches(self) -> bool:
        return self.cache_misses < MISSES_THAT_TELL

    def for_request(self, model: str, length: int) -> "Calibration":
        """The calibration for a history of this length, without limits that are old or another model's."""
        if model != self.model:
            return Calibration(model, self.scale, self.cache_misses, learned_at=length)
        if length < self.learned_at + LIMITS_LAST:
            return self
        return self.learning(length, window=None, most_tools=None, binds_thinking=None)

    def learning(self, length: int, **limits: Any) -> "Calibration":
        return replace(self, learned_at=length, **limits)

    def changes_from(self, earlier: "Calibration") -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(earlier, name)}

    def applied_to(self, budget: Budget) -> Budget:
        if self.binds_thinking is not None:
            budget = replace(budget, binds_thinking=self.binds_thinking)
        if self.window and self.window > budget.window and not budget.window_is_set:
            return replace(budget, window=self.window)
        return budgets.within(budget, self.window)

    def measured(self, usage: Usage, estimate: int, window: int, *, should_hit: bool) -> "Calibration":
        """After an accepted view of `estimate` tokens. `should_hit` is whether a cache would have held its start."""
        least, most = PLAUSIBLE_SCALE
        telling = estimate > TELLING_SIZE and least < usage.prompt / estimate < most
        scale = usage.prompt / estimate if telling else self.scale
        misses = 0 if usage.cache_read else self.cache_misses + (should_hit and usage.prompt > ALWAYS_CACHEABLE)
        larger = int(estimate * scale * HEADROOM) if estimate * scale > window else self.window
        return replace(self, scale=scale, cache_misses=misses, server_errors=0, window=larger)
