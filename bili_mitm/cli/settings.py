"""`bili config`."""

import json
import re
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import msgspec

from bili_mitm import config
from bili_mitm.cli import terminal
from bili_mitm.config import Compress, Config
from bili_mitm.config.file import COMPRESS, PROVIDER, within
from bili_mitm.config.notices import notices
from bili_mitm.errors import BiliError
from bili_mitm.models.budgets import budget_for, dollars_for

WIDEST_VALUE = 40
BEFORE_PROVIDER = re.compile(r"^https?://[^/]+/bili/(?:~[^/]*/)?(?=https?://)")


class Row(NamedTuple):
    key: str
    value: object
    source: str


class Unsettled(Enum):
    """A default that has no one value. In JSON it is null."""

    BY_MODEL = "(by model)"
    SAME_MODEL = "(the conversation's)"
    BY_NAME = "(by its name)"
    BUILT_IN = "(built in)"


def show(path: Path | None, flags: Mapping[str, object], url: str, model: str | None, *, as_json: bool = False) -> None:
    url = BEFORE_PROVIDER.sub("", url)
    if url and not PROVIDER.fullmatch(url):
        raise BiliError("--url takes a provider's whole URL, such as https://api.openai.com/v1.")
    loaded = config.read(path)
    rows = [*proxy_rows(loaded, flags), *compress_rows(loaded.config, url, model)]
    overrides, remarks = list(override_rows(loaded.config)), list(notices(loaded.unused))
    budget = budget_for(model or "", loaded.config.compress_for(url, model or ""), cache_for_an_hour=False)
    if as_json:
        sizes = {"window": budget.window, "limit": budget.limit, "tail_tokens": budget.tail_tokens}
        report = {
            "file": str(loaded.path),
            "exists": loaded.path.exists(),
            "settings": {
                key: {"value": None if isinstance(value, Unsettled) else value, "source": source}
                for key, value, source in rows
            },
            "budget": None if model is None else sizes,
            "overrides": {row.key: row.value for row in overrides},
            "notices": remarks,
        }
        terminal.print_json(report)
        return
    print(f"config: {loaded.path}{'' if loaded.path.exists() else ' (absent, so the defaults apply)'}\n")
    table(rows)
    if model is not None:
        print(
            f"\nWith {terminal.plain(model)}, a fold is forced past {budget.limit} of {budget.window} tokens, "
            f"and at most the newest {budget.tail_tokens} are kept whole."
        )
    if overrides:
        print("\nOverrides. `bili config --url URL --model NAME` applies them.")
        table(overrides)
    if remarks:
        print("", *map(terminal.plain, remarks), sep="\n")


def proxy_rows(loaded: config.Loaded, flags: Mapping[str, object]) -> Iterator[Row]:
    settings = loaded.config
    values = {
        "port": settings.port,
        "host": settings.host,
        "passthrough": settings.passthrough,
        "mitm.domains": settings.mitm.domains,
        "maxHistoryBytes": settings.max_history_bytes,
        "exclude": settings.exclude,
        "retention.maxAgeDays": settings.retention.max_age_days,
        "retention.maxBytes": settings.retention.max_bytes,
        **{f"gateway.{key}": value for key, value in msgspec.to_builtins(settings.gateway).items()},
    }
    for key, value in values.items():
        if flags.get(key) is None:
            yield Row(key, value, loaded.sources.get(key, "default"))
        else:
            yield Row(key, flags[key], f"flag: --{key}")


def compress_rows(settings: Config, url: str, model: str | None) -> Iterator[Row]:
    given, defaults = settings.settings_for(url, model or ""), default_values(settings, url, model)
    for key in COMPRESS:
        name = f"compress.{key}"
        if key in given:
            yield Row(name, given[key].value, "file" if given[key].place == name else f"file: {given[key].place}")
        else:
            yield Row(name, defaults[key], "default")


def default_values(settings: Config, url: str, model: str | None) -> dict[str, object]:
    plain = budget_for("", Compress(), cache_for_an_hour=False)
    given = settings.compress_for(url, model or "")
    budget = budget_for(model or "", given, cache_for_an_hour=False)
    listed = dollars_for(model or "", Compress(base_model=given.base_model), url)
    by_model = {
        "modelContextLimit": budget.window,
        "maxContextLimit": budget.limit,
        "cacheReadPrice": budget.read_price,
        "cacheWritePrice": budget.write_price,
        **dict(zip(("inputPrice", "outputPrice"), listed or (None, None), strict=True)),
        "cacheLifetimeSeconds": budget.cache_lifetime,
        "bindsThinking": budget.binds_thinking,
    }
    return {key: Unsettled.BY_MODEL if model is None else value for key, value in by_model.items()} | {
        "mode": plain.mode,
        "baseModel": Unsettled.BY_NAME,
        "fidelity": plain.fidelity,
        "nudgeGrowthTokens": plain.nudge_growth,
        "preserveRecentTokens": plain.tail_tokens,
        "preserveRecentMessages": plain.tail_exchanges * 2,
        "summaryModel": Unsettled.SAME_MODEL,
        "summaryPrompt": Unsettled.BUILT_IN,
    }


def override_rows(settings: Config) -> Iterator[Row]:
    for prefix, provider in settings.providers.items():
        place = within("providers", prefix)
        sections = {f"{place}.compress": provider.compress.given()}
        for name, model in provider.models.items():
            inner = within(f"{place}.models", name)
            sections |= {inner: {"context": model.context}, f"{inner}.compress": model.compress.given()}
        for section, values in sections.items():
            yield from (Row(within(section, key), v, "file") for key, v in values.items() if v is not None)


def shown(value: object) -> str:
    text = value.value if isinstance(value, Unsettled) else json.dumps(value)
    return text if len(text) <= WIDEST_VALUE else f"{text[: WIDEST_VALUE - 1]}…"


def table(rows: list[Row]) -> None:
    keys, values = max(len(row.key) for row in rows), max(len(shown(row.value)) for row in rows)
    for key, value, source in rows:
        print(terminal.plain(f"{key:{keys}}  {shown(value):{values}}  {source}"))
