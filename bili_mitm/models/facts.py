"""What differs by model. Prices and windows come from the catalog, and the tables here hold what that lacks.

The config overrides both. Patterns are matched against the catalog's spelling of a name, which has dashes for dots.
"""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache

from bili_mitm.models import catalog, clouds
from bili_mitm.models.catalog import Surcharge

HOUR = 3600
PRICE_PERIOD = 1800  # seconds. Prices change by date, and DeepSeek's by the time of day, always on the half hour.
USUAL_WINDOW, LONG_WINDOW, CODEX_WINDOW, GEMINI_WINDOW = 200_000, 1_000_000, 272_000, 1_048_576
CLOUD_WINDOW = 400_000  # what Claude Code compacts Claude 5 by on every cloud, as its `/context` shows


@dataclass(frozen=True)
class Model:
    window: int = USUAL_WINDOW
    read_price: float = 0.1  # of a cached token, where an uncached one costs 1
    write_price: float = 1.25
    cache_lifetime: int = 300
    binds_thinking: bool = False  # its signatures cover all that came before
    caches_any_prefix: bool = True  # or only earlier requests as a whole, so that a fold has all of it written again
    surcharges: tuple[Surcharge, ...] = ()  # smallest threshold first
    dollars: tuple[float, float] | None = None  # for a million tokens of input, and of output


CLAUDE = r"claude|\b(opus|sonnet|haiku|fable|mythos)\b"
CLAUDE_FROM_5 = r"claude-([a-z]+-)?[5-9]\b"
GPT_FROM_5_6 = r"gpt-(5-[6-9]|[6-9])\b"

# Each family's cache rules, and the window and cache prices to assume where the catalog has none. First match applies.
FAMILIES = (
    (CLAUDE_FROM_5, Model(LONG_WINDOW)),
    (GPT_FROM_5_6, Model(CODEX_WINDOW, cache_lifetime=1800, caches_any_prefix=False)),
    (r"gpt-5|codex", Model(CODEX_WINDOW, write_price=1, cache_lifetime=HOUR)),
    (r"gpt-4|deepseek", Model(write_price=1, cache_lifetime=HOUR)),
    (r"gemini", Model(GEMINI_WINDOW, write_price=1, cache_lifetime=HOUR)),
    (r"", Model()),
)

# Whether a model binds its thinking to the prefix. The first match applies, so any Claude not named here does.
SIGNATURE_RULES = (
    (r"claude-([23]\b|4(-[0-8])?-[a-z]|(opus|sonnet|haiku)-(3|4(-[0-8])?(?!-?\d))\b)", False),
    (r"claude-((opus|sonnet|fable)-5(-0)?|5-(opus|sonnet|fable))(?!-?\d)", False),
    (CLAUDE, True),
    (r"^$", True),  # a request that names no model may be for Claude
    (r"gpt-(6-([2-9]|\d\d)|[7-9])\b", True),  # OpenAI's guide "Preserved reasoning"
    (r"", False),
)


def model_named(name: str) -> Model:
    """With the prices that are in force now."""
    return _model_at(name, int(time.time()) // PRICE_PERIOD * PRICE_PERIOD)


def agent_window(wire: str, name: str, headers: Mapping[str, str], url: str = "") -> int:
    """The window that the wire's own agent assumes, and compacts by. It is often smaller than the model's."""
    if wire == "anthropic":
        if re.search(CLAUDE_FROM_5, catalog.spellings(name)[-1]):
            return CLOUD_WINDOW if clouds.is_cloud(url) else LONG_WINDOW
        asked = "context-1m" in headers.get("anthropic-beta", "") or _asks_for_long_window(name)
        return LONG_WINDOW if asked else USUAL_WINDOW
    return {"responses": CODEX_WINDOW, "gemini": GEMINI_WINDOW}.get(wire) or model_named(name).window


@lru_cache
def _model_at(name: str, moment: int) -> Model:
    family = _first_match(FAMILIES, name)
    window = max(catalog.window_of(name) or family.window, LONG_WINDOW if _asks_for_long_window(name) else 0)
    model = replace(family, window=window, binds_thinking=_first_match(SIGNATURE_RULES, name))
    if not (prices := catalog.prices_of(name, datetime.fromtimestamp(moment, UTC))):
        return model
    # Where a family caches for free, a listed price for writes is a fee for storage that no agent asks for.
    write = 1 if family.write_price == 1 else max(prices.write, 1)
    return replace(
        model, read_price=prices.read, write_price=write, surcharges=prices.surcharges, dollars=prices.dollars
    )


def _first_match[T](table: tuple[tuple[str, T], ...], name: str) -> T:
    spelling = catalog.spellings(name)[-1]
    return next(value for pattern, value in table if re.search(pattern, spelling))


def _asks_for_long_window(name: str) -> bool:
    return name.lower().endswith("[1m]")
