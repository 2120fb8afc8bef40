"""The settings: where they come from, and which override applies to a request."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from bili_mitm import paths
from bili_mitm.config import file
from bili_mitm.config.file import SHARE, WINDOW, share_apart, within
from bili_mitm.errors import ConfigError


class Compress(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The `compress` section. None leaves a value to the next wider section, and then to the model's defaults."""

    mode: Literal["hybrid", "model", "engine"] | None = None
    fidelity: float | None = None
    model_context_limit: int | None = None
    model_context_share: str | None = None  # the same key, given as a share of the model's own window
    max_context_limit: int | str | None = None  # a string is a share, such as "60%"
    nudge_growth_tokens: int | None = None
    preserve_recent_tokens: int | None = None
    preserve_recent_messages: int | None = None
    base_model: str | None = None  # the model behind a deployment's or an inference profile's name
    summary_model: str | None = None
    summary_prompt: str | None = None
    cache_read_price: float | None = None
    cache_write_price: float | None = None
    input_price: float | None = None  # dollars for a million tokens
    output_price: float | None = None
    cache_lifetime_seconds: int | None = None
    binds_thinking: bool | None = None

    def given(self) -> dict[str, Any]:
        """The values that are set, under the file's keys."""
        return {WINDOW if key == SHARE else key: value for key, value in msgspec.to_builtins(self).items()}


class ModelSection(Struct, frozen=True):
    context: int | None = None
    compress: Compress = Compress()


class ProviderSection(Struct, frozen=True):
    compress: Compress = Compress()
    models: dict[str, ModelSection] = field(default_factory=dict)


class Mitm(Struct, frozen=True):
    domains: tuple[str, ...] = ()  # opened as well as the providers' hosts


class Retention(Struct, frozen=True, rename="camel"):
    """When old conversations are deleted. With neither limit, nothing ever is."""

    max_age_days: float | None = None  # since a conversation's last request
    max_bytes: int | None = None  # of the archive


class TokenSection(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One token's own limits. None leaves a limit to the `gateway` section."""

    max_concurrent: int | None = None
    requests_per_minute: int | None = None


class Gateway(Struct, frozen=True, rename="camel"):
    """How the proxy serves others."""

    cert_file: str | None = None
    key_file: str | None = None
    ca_dir: str | None = None  # of a CA that several proxies share
    workers: int = 1
    drain_seconds: float = 80  # for replies under way, after SIGTERM
    notice_seconds: float | None = None  # for which it still takes requests then, while it says that it is not ready
    trust_loopback: bool = False  # the user's programs need no token even with a database, TLS or workers
    allowed_hosts: tuple[str, ...] = ("*",)
    max_concurrent: int = 1000  # for each token, as is the rate; 0: no limit
    requests_per_minute: int = 12_000
    tokens: dict[str, TokenSection] = field(default_factory=dict)


class Setting(NamedTuple):
    value: Any
    place: str  # of the key in the file


class Config(Struct, frozen=True, rename="camel"):
    port: int = 8787
    host: str = "127.0.0.1"
    passthrough: bool = False  # observe, and change nothing
    mitm: Mitm = Mitm()
    model_context_limit: int | None = None  # billion-context's older place for the window
    max_history_bytes: int = 16_000_000  # past this a launched agent is made to compact; 0: never
    exclude: tuple[str, ...] = ()  # projects of which nothing is stored or rewritten
    memory: Literal["off", "project"] = "off"  # for the projects that `bili memory` has not set
    status_line: bool = True  # bili shows its figures inside the agent
    retention: Retention = Retention()
    gateway: Gateway = field(default_factory=Gateway)
    compress: Compress = Compress()
    providers: dict[str, ProviderSection] = field(default_factory=dict)

    def compress_for(self, url: str, model: str) -> Compress:
        values = {key: setting.value for key, setting in self.settings_for(url, model).items()}
        return msgspec.convert(share_apart(values), Compress)

    def settings_for(self, url: str, model: str) -> dict[str, Setting]:
        """What the file sets for one request. A longer URL prefix beats a shorter one, and a model its provider."""
        window = Setting(self.model_context_limit, WINDOW)
        found: dict[str, Setting] = {}
        for place, section in [("", ModelSection(compress=self.compress)), *self._overrides(url, model)]:
            window = Setting(section.context, within(place, "context")) if section.context else window
            for key, value in section.compress.given().items():
                found[key] = Setting(value, within(within(place, "compress"), key))
        # As in billion-context, `modelContextLimit` at any level beats `context`, and as a share it is a share of that.
        if window.value:
            limit, place = found.get(WINDOW, window)
            if isinstance(limit, str):
                limit = max(file.LEAST_WINDOW, int(window.value * float(limit[:-1]) / 100))
            found[WINDOW] = Setting(limit, place)
        return found

    def _overrides(self, url: str, model: str) -> Iterator[tuple[str, ModelSection]]:
        for prefix in sorted(self.providers, key=len):
            if re.match(rf"{re.escape(prefix.rstrip('/'))}([/:?]|$)", url, re.I):
                place, provider = within("providers", prefix), self.providers[prefix]
                yield place, ModelSection(compress=provider.compress)
                if model in provider.models:
                    yield within(f"{place}.models", model), provider.models[model]


class Loaded(NamedTuple):
    config: Config
    path: Path
    sources: dict[str, str]  # of the keys that are not left to their defaults, at the top level and one below
    unused: list[file.Unused]


def read(path: Path | None = None) -> Loaded:
    """Read the config file, and let BILI_PORT and BILI_HOST override it. Only the default file may be absent."""
    named = path or os.environ.get("BILI_CONFIG_FILE")
    path, check = path or paths.config_file(), file.Check()
    refusal = f"cannot use the config file {path}"
    try:
        given = check.value("", file.decode(path.read_bytes() if named or path.exists() else b""), file.FILE)
    except OSError as error:
        raise ConfigError(f"{refusal}: {error.strerror}. --config or BILI_CONFIG_FILE names another.") from error
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{refusal}: it is not JSON at line {error.lineno}, column {error.colno}: {error.msg}."
        ) from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{refusal}: {error}.") from error
    if check.errors:
        raise ConfigError("\n  ".join([f"{refusal}:", *check.errors]))
    inner = [f"{name}.{key}" for name, section in given.items() if isinstance(section, dict) for key in section]
    sources = dict.fromkeys([*given, *inner], "file")
    for key, rule in file.LISTENING.items():
        if text := os.environ.get(variable := f"BILI_{key.upper()}"):
            given[key], sources[key] = check.value(variable, text, rule), f"environment: {variable}"
    if check.errors:
        raise ConfigError(" ".join(check.errors))
    return Loaded(msgspec.convert(given, Config), path, sources, check.unused)


def load(path: Path | None = None) -> Config:
    """The settings for a command that starts work. What the file holds in vain is said once."""
    loaded = read(path)
    if loaded.unused:
        from bili_mitm.config import notices

        notices.say_once(loaded.path, loaded.unused)
    return loaded.config
