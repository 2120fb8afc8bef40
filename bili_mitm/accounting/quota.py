"""How much of a subscription's quota is used, as the provider reports it in the headers of its replies.

The figures are the whole account's. Providers publish neither the size of a quota nor what a token weighs in it, so
bili shows them and claims no saving in them.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

FILE = "quota.json"  # beside an archive
HOUR, DAY, WEEK = 60, 24 * 60, 7 * 24 * 60  # in minutes


class Window(Struct, frozen=True):
    """One period's quota, at the last reply that reported it. Times are in seconds since 1970."""

    plan: str
    minutes: int  # its length
    used_percent: float
    resets_at: int
    reported_at: int

    def public(self) -> dict[str, object]:
        return msgspec.structs.asdict(self) | {"name": self.name}

    @property
    def name(self) -> str:
        if self.minutes == WEEK:
            return "weekly"
        return f"{self.minutes / DAY:g}-day" if self.minutes >= DAY else f"{self.minutes / HOUR:.2g}-hour"


def reported(headers: Mapping[str, str]) -> list[Window]:
    """Shortest first. Replies to an API key have none."""
    now = int(time.time())
    found = (
        Window(plan, int(minutes), round(used, 1), int(resets_at or now + minutes * 60), now)
        for plan, minutes, used, resets_at in _readings(headers, now)
        if minutes
    )
    return sorted(found, key=lambda window: window.minutes)


def _readings(headers: Mapping[str, str], now: int) -> Iterator[tuple[str, float | None, float, float | None]]:
    def number(name: str) -> float | None:
        try:
            value = float(headers[name])
        except (KeyError, ValueError):
            return None
        return value if math.isfinite(value) and 0 <= value < 1e11 else None

    for period, minutes in (("5h", 5 * HOUR), ("7d", WEEK)):
        if (share := number(f"anthropic-ratelimit-unified-{period}-utilization")) is not None:
            yield "Claude", minutes, share * 100, number(f"anthropic-ratelimit-unified-{period}-reset")
    for slot in ("x-codex-primary", "x-codex-secondary"):  # either may hold the weekly one
        if (percent := number(f"{slot}-used-percent")) is not None:
            left = number(f"{slot}-reset-after-seconds")
            yield (
                "ChatGPT",
                number(f"{slot}-window-minutes"),
                percent,
                number(f"{slot}-reset-at") or (left and now + left),
            )


def current(windows: Iterable[Window]) -> list[Window]:
    """Without those that have been reset since they were reported."""
    return [window for window in windows if window.resets_at > time.time()]


def updated(known: Iterable[Window], new: list[Window]) -> list[Window]:
    periods = {(window.plan, window.minutes): window for window in sorted([*known, *new], key=lambda w: w.reported_at)}
    return [periods[period] for period in sorted(periods)]


def load(folder: Path) -> list[Window]:
    try:
        return current(msgspec.json.decode((folder / FILE).read_bytes(), type=list[Window]))
    except (OSError, msgspec.DecodeError):
        return []


def save(folder: Path, new: list[Window]) -> None:
    draft = folder / f"{FILE}.draft"
    with suppress(OSError):  # on a full disk the older figures stay, with their time
        draft.touch(mode=0o600)
        draft.write_bytes(msgspec.json.encode(updated(load(folder), new)))
        draft.replace(folder / FILE)
