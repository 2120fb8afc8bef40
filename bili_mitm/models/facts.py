"""What differs by model, in one table. The config overrides it, and overflow errors correct it."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

HOUR = 3600
SNAPSHOT = r"([-@]\d{8}|-\d{4}-\d\d-\d\d|-preview(-[\w-]+)?|-latest|-v\d(:\d)?|\[1m])*$"


class Surcharge(NamedTuple):
    """A request with more input than `above` has all its input and output multiplied in price."""

    above: int
    input: float
    output: float


@dataclass(frozen=True)
class Model:
    pattern: str
    window: int = 200_000
    read_price: float = 0.1  # of a cached token, where an uncached one costs 1
    write_price: float = 1.25
    cache_lifetime: int = 300
    binds_thinking: bool = True  # its signatures cover all that came before
    caches_any_prefix: bool = True  # or only earlier requests as a whole, so that a fold has all of it written again
    surcharge: Surcharge | None = None
    dollars: tuple[float, float] | None = None  # for a million tokens of input, and of output

    def at(self, name: str, input: float, output: float, **differences: Any) -> "Model":
        """One model of this family. The whole name must match, so that no new model inherits an old price."""
        return replace(self, pattern=f"(?:{name}){SNAPSHOT}", dollars=(input, output), **differences)


FABLE = Model(r"claude-fable", 1_000_000, read_price=0.025)
OPUS = Model(r"claude-opus-(5[-.][5-9]|[6-9])", 1_000_000, read_price=0.05)
CLAUDE_5 = Model(r"claude-(opus|sonnet|haiku)-5", 1_000_000)
CLAUDE_4 = Model(r"claude-(3|(opus|sonnet|haiku)-4)", binds_thinking=False)
GPT_6 = Model(r"gpt-(5\.[6-9]|[6-9])", 272_000, cache_lifetime=1800, binds_thinking=False)
GPT_6 = replace(GPT_6, caches_any_prefix=False, surcharge=Surcharge(272_000, 2, 1.5))
GPT_5 = Model(r"gpt-5|codex", 272_000, write_price=1, cache_lifetime=HOUR, binds_thinking=False)
GEMINI = replace(GPT_5, pattern=r"gemini", window=1_048_576)

# docs/savings.md gives the source of each figure. The first match applies.
MODELS = (
    FABLE.at(r"claude-fable-5[-.]2", 8, 40),
    FABLE.at(r"claude-fable-5[-.]1", 10, 50),
    FABLE.at(r"claude-fable-5", 10, 50, read_price=0.1),
    FABLE,
    OPUS.at(r"claude-opus-5[-.][56]", 4, 20),
    OPUS,
    CLAUDE_5.at(r"claude-opus-5", 5, 25),
    CLAUDE_5.at(r"claude-sonnet-5([-.]5)?", 2, 10),
    CLAUDE_5.at(r"claude-haiku-5[-.]5", 0.1, 0.5, surcharge=Surcharge(100_000, 5, 5)),
    CLAUDE_5,
    CLAUDE_4.at(r"claude-opus-4[-.][5-8]", 5, 25),
    CLAUDE_4.at(r"claude-opus-4([-.][01])?", 15, 75),
    CLAUDE_4.at(r"claude-sonnet-4([-.][056])?", 3, 15),
    CLAUDE_4.at(r"claude-haiku-4[-.]5", 1, 5),
    CLAUDE_4,
    GPT_6.at(r"gpt-6\.[23]-astra", 8, 40, read_price=0.05),
    GPT_6.at(r"gpt-6\.[12]-sol", 2, 10, read_price=0.05),
    GPT_6.at(r"gpt-6\.1-terra", 1, 5, read_price=0.05),
    GPT_6.at(r"gpt-6-astra", 10, 50),
    GPT_6.at(r"gpt-6-sol", 2, 10),
    GPT_6.at(r"gpt-5\.6(-sol)?", 4, 20),
    GPT_6.at(r"gpt-5\.6-terra", 2, 12),
    GPT_6.at(r"gpt-5\.6-luna", 0.2, 1.2),
    GPT_6,
    GPT_5.at(r"gpt-5\.5", 5, 30),
    GPT_5.at(r"gpt-5\.4", 2.5, 15),
    GPT_5.at(r"gpt-5\.4-mini", 0.75, 4.5),
    GPT_5.at(r"gpt-5\.[23]-codex|gpt-5\.2", 1.75, 14),
    GPT_5.at(r"gpt-5(\.1)?", 1.25, 10),
    GPT_5,
    replace(GPT_5, pattern=r"gpt-4\.1", window=1_000_000, read_price=0.25),
    replace(GPT_5, pattern=r"gpt-4o", window=128_000, read_price=0.5),
    replace(GEMINI, pattern=r"gemini-[4-9]", read_price=0.05),
    GEMINI.at(r"gemini-3\.[6-8]-flash", 1.5, 7.5),
    GEMINI.at(r"gemini-3\.5-flash", 1.5, 9),
    GEMINI.at(r"gemini-3(\.1)?-pro", 2, 12, surcharge=Surcharge(200_000, 2, 1.5)),
    GEMINI.at(r"gemini-3\.1-flash-lite", 0.25, 1.5),
    GEMINI.at(r"gemini-2\.5-pro", 1.25, 10, surcharge=Surcharge(200_000, 2, 1.5)),
    GEMINI.at(r"gemini-2\.5-flash", 0.3, 2.5),
    GEMINI.at(r"gemini-2\.5-flash-lite", 0.1, 0.4),
    GEMINI,
    Model(r""),
)


@lru_cache
def model_named(name: str) -> Model:
    return next(model for model in MODELS if re.search(model.pattern, name))
