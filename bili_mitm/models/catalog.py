"""Looks up a model's list prices and window in the data that genai-prices ships. Nothing is ever fetched.

The library's own matching goes by prefixes, so it would take `claude-opus-4-10` for `claude-opus-4-1`. Here a name
must be one that the library spells out, once a gateway's prefix and a snapshot's suffix are taken off.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo

# The first to list a model gives its price. Z.ai sells in dollars what Zhipu sells in yuan.
MAKERS = ("anthropic", "openai", "google", "deepseek", "zai", "zhipuai", "moonshotai", "minimax", "x-ai", "mistral")
RESELLER = "openrouter"  # for all other makers' models
BEDROCK = "aws"  # for its own, and for what it charges in a single region

GPT_5_TOTAL, GPT_5_INPUT = 400_000, 272_000  # the library lists the first, which has 128,000 kept for output

LONGEST_NAME = 200  # characters, counted from the end
GATEWAY_PREFIX = re.compile(r"^(.*/)?([a-z-]+\.(?=[a-z]))*")  # `anthropic/`, `models/`, Bedrock's `us.anthropic.`
SNAPSHOT_SUFFIX = re.compile(
    r"""( [-@]\d{8} | -\d{4}-\d\d-\d\d | -latest | @default | -preview(-\d\d-\d{2,4})?
        | -00\d | -customtools                  # Gemini
        | -v\d:\d(:\d+k)? | -v1                 # Bedrock
        | (?<=\d-sonnet)-v2 | (?<=\d-\d)-v2     # Vertex
        | :(nitro|floor|exacto|online|thinking) # OpenRouter's routes
        | \[1m\]                                # Claude Code's long window
    )$""",
    re.VERBOSE,
)


class Surcharge(NamedTuple):
    """A request with more input than `above` has all its input and output multiplied in price."""

    above: int
    input: float
    output: float


NO_SURCHARGE = Surcharge(0, 1, 1)


@dataclass(frozen=True)
class Prices:
    dollars: tuple[float, float]  # for a million tokens of input, and of output
    read: float  # of a cached token, where an uncached one costs 1
    write: float
    surcharges: tuple[Surcharge, ...]  # smallest threshold first


def spellings(name: str) -> list[str]:
    """A model's name without its gateway's prefix, and then with one snapshot suffix fewer each time."""
    found = [GATEWAY_PREFIX.sub("", name[-LONGEST_NAME:].strip().lower()).replace(".", "-")]
    while suffix := SNAPSHOT_SUFFIX.search(found[-1]):
        found.append(found[-1][: suffix.start()])
    return found


def window_of(name: str) -> int | None:
    """The most input that the model takes."""
    window = next((entry.context_window for entry in _entries(name) if entry.context_window), None)
    return GPT_5_INPUT if window == GPT_5_TOTAL and spellings(name)[0].startswith("gpt-") else window


def prices_of(name: str, when: datetime) -> Prices | None:
    """A provider that lists no price for cache reads or writes bills them as plain input."""
    entries = _entries(name)
    listed = entries[0].get_prices(when) if entries else None
    if not (listed and _rate(listed.input_mtok) and _rate(listed.output_mtok)):
        return None
    input, output = _rate(listed.input_mtok), _rate(listed.output_mtok)
    read, write = (round(_rate(price) / input, 6) or 1 for price in (listed.cache_read_mtok, listed.cache_write_mtok))
    surcharges = tuple(
        Surcharge(tier.start, float(tier.price) / input, _rate(listed.output_mtok, tier.start + 1) / output)
        for tier in getattr(listed.input_mtok, "tiers", ())
    )
    return Prices((input, output), read, write, surcharges)


def knows(name: str) -> bool:
    return bool(_entries(name))


def regional_premium(name: str) -> float:
    """Bedrock's price for the model in one region, where its global price is 1."""
    scopes = {entry.id.partition(".")[0]: entry for entry in _entries(name)}
    if not scopes.keys() >= {"global", "regional"}:
        return 1
    regional, anywhere = (scopes[scope].get_prices(datetime.now(UTC)).input_mtok for scope in ("regional", "global"))
    return round(_rate(regional) / _rate(anywhere), 3)


def load_in_background() -> None:
    """So that a proxy's first request does not wait for the library's import."""
    threading.Thread(target=_index, name="model catalog", daemon=True).start()


def _rate(price: Any, tokens: int = 0) -> float:
    """Dollars for a million tokens in a request of this size, from a plain price or a tiered one; 0 from None."""
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tokens > tier.start]
    return float(reached[-1] if reached else getattr(price, "base", price) or 0)


def _entries(name: str) -> "list[ModelInfo]":
    """Every provider's entry for the model: the makers' first, and a snapshot's before its model's."""
    found = [entry for spelling in spellings(name) if spelling for entry in _index().get(spelling, ())]
    return [entry for _, entry in sorted(found, key=lambda ranked: ranked[0])]


@cache
def _index() -> "dict[str, list[tuple[int, ModelInfo]]]":
    """The entries under each name, with their provider's rank."""
    from genai_prices.data import providers  # takes 0.2 s, which only a command that needs a price should pay

    by_id, index = {provider.id: provider for provider in providers}, defaultdict(list)
    for rank, provider in enumerate((*MAKERS, RESELLER, BEDROCK)):
        models = by_id[provider].models
        named = [(spellings(name), model) for model in models for name in (model.id, *_names_in(model.match))]
        exact = [(names[0], model) for names, model in named]
        undated = [(names[-1], model) for names, model in named if len(names) > 1]  # listed only as a snapshot
        certain, inferred = ([], exact + undated) if provider == RESELLER else (exact, undated)
        # A name without a version, such as `auto` or `chat`, could be anyone's.
        for name, model in certain + [pair for pair in inferred if re.search(r"\d", pair[0])]:
            index[name].append((rank, model))
    return index


def _names_in(clause: "MatchLogic") -> Iterator[str]:
    for kind, value in vars(clause).items():
        if kind in ("or_", "and_"):
            yield from (name for inner in value for name in _names_in(inner))
        elif kind != "regex":
            yield value
