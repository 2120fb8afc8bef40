"""Reads the config file's text, and checks each value. It takes billion-context's files too."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bili_mitm.config.allowed_hosts import Entry
from bili_mitm.location import TOKEN_NAME
from launchers import jsonc

NUMBER = re.compile(r"\s*([1-9]\d{0,2}(?:[,_ ]\d{3})+|\d+(?:\.\d+)?) ?([kmg]?)\s*", re.I)
PROVIDER = re.compile(r"https?://[^/\s]\S*")
HOST_NAME = re.compile(r"([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)*[a-z]([a-z0-9-]*[a-z0-9])?")
PROJECT = re.compile(r"~|~?/[^*]*|(?!\.\.?$)[^/*~][^/*]*")
LEAST_WINDOW = 1000
WINDOW, SHARE = "modelContextLimit", "modelContextShare"


def decode(raw: bytes) -> Any:
    """billion-context's documentation shows files with comments."""
    return jsonc.loads(raw.decode(json.detect_encoding(raw)), object_pairs_hook=_once_each)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members and members[key] != value:
            raise ValueError(f"{json.dumps(key)} is given twice in one section. Keep one of the two")
        members[key] = value
    return members


def number(value: Any) -> float:
    """NaN, which passes no test, for anything else."""
    if isinstance(value, str) and (found := NUMBER.fullmatch(value)):
        return round(float(re.sub(r"[,_ ]", "", found[1])) * {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[found[2].lower()], 9)
    return float(value) if type(value) in (int, float) and abs(value) < 2**53 else math.nan


def whole(least: int, most: float = math.inf) -> Callable[[Any], int | None]:
    return lambda value: int(found) if least <= (found := number(value)) <= most and found.is_integer() else None


def tokens_or_share(value: Any) -> int | str | None:
    is_percent = isinstance(value, str) and value.rstrip().endswith("%")
    percent = number(value.rstrip()[:-1]) if is_percent else number(value) * 100
    if 1 <= percent <= 100:
        return f"{percent:g}%"
    return whole(LEAST_WINDOW)(value)


def words(value: Any) -> str | None:
    return (value.strip().encode(errors="replace").decode() or None) if isinstance(value, str) else None


def one_of(*choices: str) -> Callable[[Any], str | None]:
    return lambda value: choice if (choice := str(value).strip().lower()) in choices else None


def host_names(value: Any) -> list[str] | None:
    names = [(words(name) or "").lower() for name in (value if isinstance(value, list) else [value])]
    return names if all(map(HOST_NAME.fullmatch, names)) else None


def allowed_hosts(value: Any) -> list[str] | None:
    entries = [words(entry) or "" for entry in (value if isinstance(value, list) else [value])]
    try:
        for entry in entries:
            Entry.parse(entry)
    except ValueError:
        return None
    return entries


def projects(value: Any) -> list[str] | None:
    """A relative path would mean another folder for each command."""
    names = [words(name) or "." for name in (value if isinstance(value, list) else [value])]
    return names if all(map(PROJECT.fullmatch, names)) else None


class Rule(NamedTuple):
    read: Callable[[Any], object]  # gives None for a value that it cannot use
    fix: str


class Named(NamedTuple):
    """A section whose keys the user chooses."""

    names: re.Pattern[str]
    each: "Section"

    def get(self, key: str) -> "Section | None":
        return self.each if self.names.fullmatch(key) else None


type Section = Mapping[str, Rule | Named | Section]

TOKENS = Rule(whole(LEAST_WINDOW), f"a number of tokens from {LEAST_WINDOW}, such as 128000")
LIMIT = Rule(tokens_or_share, f'{TOKENS.fix}, or a share from "1%" to "100%"')
PRICE = Rule(lambda v: number(v) if number(v) > 0 else None, "a price above 0, where an uncached token costs 1")
DOLLARS = Rule(lambda v: number(v) if number(v) >= 0 else None, "dollars for a million tokens, such as 2.5")
SWITCH = Rule(lambda v: {"true": True, "false": False}.get(str(v).lower()), "true or false")
COMPRESS: Section = {
    "mode": Rule(one_of("hybrid", "model", "engine"), '"hybrid", "model" or "engine"'),
    WINDOW: LIMIT,
    "maxContextLimit": LIMIT,
    "nudgeGrowthTokens": Rule(whole(1), "a number of tokens above 0, such as 50000"),
    "preserveRecentTokens": Rule(whole(0), "a number of tokens, such as 20000"),
    "fidelity": Rule(lambda v: number(v) if 0.1 <= number(v) <= 10 else None, "a number from 0.1 to 10, such as 2"),
    "preserveRecentMessages": Rule(whole(0), "a number of messages, such as 20"),
    "baseModel": Rule(words, 'a model\'s name in quotes, such as "claude-opus-5-5"'),
    "summaryModel": Rule(words, "a model's name in quotes"),
    "summaryPrompt": Rule(words, "the prompt's text in quotes"),
    "cacheReadPrice": PRICE,
    "cacheWritePrice": PRICE,
    "inputPrice": DOLLARS,
    "outputPrice": DOLLARS,
    "cacheLifetimeSeconds": Rule(whole(0), "a number of seconds, such as 300"),
    "bindsThinking": SWITCH,
}
MODELS = Named(re.compile(r".+"), {"context": TOKENS, "compress": COMPRESS})
LISTENING = {
    "port": Rule(whole(0, 65535), "a number up to 65535, such as 8787"),
    "host": Rule(words, 'an IP address, such as "127.0.0.1"'),
}
MITM: Section = {"domains": Rule(host_names, 'host names with no scheme, port or *, such as ["gateway.example.com"]')}
RETENTION: Section = {
    "maxAgeDays": Rule(lambda v: number(v) if number(v) > 0 else None, "a number of days above 0, such as 90"),
    # A smaller number is more likely meant as megabytes, and would delete everything.
    "maxBytes": Rule(whole(1_000_000), 'a number of bytes from "1m", such as "500m" or "2g"'),
}
SECONDS = Rule(lambda v: number(v) if number(v) >= 0 else None, "a number of seconds, such as 30")
PEM_FILE = Rule(words, "the path of a PEM file in quotes")
LIMITS: Section = {
    "maxConcurrent": Rule(whole(0), "a number of requests, such as 100, or 0 for no limit"),
    "requestsPerMinute": Rule(whole(0), "a number of requests, such as 600, or 0 for no limit"),
}
GATEWAY: Section = {
    "certFile": PEM_FILE,
    "keyFile": PEM_FILE,
    "caDir": Rule(words, "the path of a folder in quotes"),
    "workers": Rule(whole(1, 256), "a number of processes from 1 to 256, such as 4"),
    "drainSeconds": SECONDS,
    "noticeSeconds": SECONDS,
    "trustLoopback": SWITCH,
    "allowedHosts": Rule(
        allowed_hosts,
        'names, addresses or ranges with no scheme, such as ["*", "*.example.com", "localhost:11434", "10.1.0.0/16"]',
    ),
    **LIMITS,
    "tokens": Named(TOKEN_NAME, LIMITS),
}
FILE: Section = {
    **LISTENING,
    "passthrough": SWITCH,
    "mitm": MITM,
    WINDOW: TOKENS,
    "maxHistoryBytes": Rule(whole(0), 'a number of bytes, such as "16m", or 0 for no limit'),
    "exclude": Rule(projects, 'whole paths or bare names, with no *, such as ["~/work/client", "payroll"]'),
    "memory": Rule(one_of("off", "project"), '"off" or "project"'),
    "statusLine": SWITCH,
    "retention": RETENTION,
    "gateway": GATEWAY,
    "compress": COMPRESS,
    "providers": Named(PROVIDER, {"compress": COMPRESS, "models": MODELS}),
}


class Unused(NamedTuple):
    place: str
    key: str
    section: Section | Named


@dataclass
class Check:
    """Walks a file, and gathers all that is wrong with it, so that one run names everything."""

    errors: list[str] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)

    def value(self, place: str, given: Any, rule: Rule | Named | Section) -> Any:
        if isinstance(rule, Rule):
            usable, fix = rule.read(given), rule.fix
        else:
            usable, fix = self._section(place, given, rule) if isinstance(given, dict) else None, "an object: {…}"
        if usable is None:
            self.errors.append(f"{place or 'the whole file'} is {json.dumps(given)[:60]}. Write {fix}.")
        return usable

    def _section(self, place: str, given: dict[str, Any], section: Named | Section) -> dict[str, Any]:
        usable = {}
        for key, value in given.items():
            rule = section.get(key)
            if rule is None:
                self.unused.append(Unused(within(place, key), key, section))
            elif value is not None:
                usable[key] = self.value(within(place, key), value, rule)
        return share_apart(usable) if section is COMPRESS else usable


def share_apart(compress: dict[str, Any]) -> dict[str, Any]:
    """A window given as a share gets a key of its own, so that the window is always a number."""
    return {SHARE if key == WINDOW and isinstance(value, str) else key: value for key, value in compress.items()}


def within(place: str, key: str) -> str:
    return f"{place}.{key}".removeprefix(".") if key.isidentifier() else f"{place}[{json.dumps(key)}]"
