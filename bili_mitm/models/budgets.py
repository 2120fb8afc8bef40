"""The budget for a request: the model's figures under the user's settings."""

from dataclasses import replace
from typing import Any

from bili_mitm.config import Compress
from bili_mitm.folding.layout import HOUR_WRITE_PRICE, Budget
from bili_mitm.models import clouds
from bili_mitm.models.catalog import NO_SURCHARGE
from bili_mitm.models.facts import HOUR, model_named

MOST_CONTEXT = 200_000
# Shares of the window.
USUAL_LIMIT, HIGHEST_LIMIT, LONGEST_TAIL = 0.75, 0.9, 0.25


def either[T](setting: T | None, default: T) -> T:
    return default if setting is None else setting


def share(percent: str, whole: int) -> int:
    return int(whole * float(percent.rstrip("% ")) / 100)


def dollars_for(name: str, settings: Compress, url: str = "") -> tuple[float, float] | None:
    """The price of a million tokens of input, and of output, at a provider's URL, if both are known."""
    listed, premium = model_named(settings.base_model or name).dollars, clouds.regional_premium(name, settings, url)
    input, output = (round(price * premium, 6) for price in listed) if listed else (None, None)
    input, output = either(settings.input_price, input), either(settings.output_price, output)
    return None if input is None or output is None else (input, output)


def budget_for(name: str, settings: Compress, *, cache_for_an_hour: bool) -> Budget:
    model = model_named(settings.base_model or name)
    if cache_for_an_hour:
        model = replace(model, write_price=HOUR_WRITE_PRICE, cache_lifetime=HOUR)
    window = settings.model_context_limit or share(settings.model_context_share or "100%", model.window)
    limit = settings.max_context_limit or min(int(window * USUAL_LIMIT), MOST_CONTEXT)
    limit = share(limit, window) if isinstance(limit, str) else limit
    input, output = dollars_for(name, settings) or (0, 0)
    surcharge = model.surcharges[0] if model.surcharges else NO_SURCHARGE
    return Budget(
        window=window,
        limit=min(limit, int(window * HIGHEST_LIMIT)),
        tail_tokens=min(either(settings.preserve_recent_tokens, 20_000), int(window * LONGEST_TAIL)),
        tail_exchanges=either(settings.preserve_recent_messages, 20) // 2,
        read_price=either(settings.cache_read_price, model.read_price),
        write_price=either(settings.cache_write_price, model.write_price),
        cache_lifetime=either(settings.cache_lifetime_seconds, model.cache_lifetime),
        binds_thinking=either(settings.binds_thinking, model.binds_thinking),
        mode=either(settings.mode, "hybrid"),
        nudge_growth=either(settings.nudge_growth_tokens, 50_000),
        fidelity=either(settings.fidelity, 1),
        caches_any_prefix=model.caches_any_prefix,
        output_price=output / input if input else Budget.output_price,
        surcharge_above=surcharge.above,
        surcharge=surcharge.input,
        window_is_set=bool(settings.model_context_limit),
    )


def within(budget: Budget, window: int | None) -> Budget:
    """The budget for a window that has turned out smaller."""
    if not window or window >= budget.window:
        return budget
    limit, tail = min(budget.limit, int(window * USUAL_LIMIT)), min(budget.tail_tokens, int(window * LONGEST_TAIL))
    return replace(budget, window=window, limit=limit, tail_tokens=tail, window_is_set=False)


def in_estimates(budget: Budget, scale: float) -> Budget:
    """The budget in bili's estimated tokens, where the provider counts `scale` for each."""
    sizes = ("window", "limit", "tail_tokens", "nudge_growth", "surcharge_above")
    scaled: dict[str, Any] = {name: int(getattr(budget, name) / scale) for name in sizes}
    return replace(budget, scale=scale, **scaled)
