"""Tells the user which keys of the config file are not used, and what may have been meant."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from bili_mitm import paths
from bili_mitm.config.file import COMPRESS, FILE, GATEWAY, MITM, MODELS, RETENTION, Named, Unused
from bili_mitm.location import TOKEN_NAME

# billion-context's keys whose work is done another way here.
INSTEAD = {
    "proxy": "set HTTPS_PROXY",
    "mitmDomains": 'write "mitm": {"domains": […]}',
    "sessionHeader": "the header is x-acp-session",
    "injectNudge": '"mode": "engine" sends no nudges',
}
HOMES = (
    ("under compress", COMPRESS),
    ("at the top level", FILE),
    ("under mitm", MITM),
    ("under retention", RETENTION),
    ("under gateway", GATEWAY),
    ("under a provider's models.<name>", MODELS.each),
)
LIKENESS = 0.8


def suggestion(unused: Unused) -> str:
    key, section = unused.key, unused.section
    if isinstance(section, Named) and section.names is TOKEN_NAME:
        return "a token's name has up to 32 small letters, digits and hyphens"
    if isinstance(section, Named):
        return "a provider's key is the start of its URL, such as https://api.anthropic.com" if key else ""
    if key in INSTEAD:
        return INSTEAD[key]
    for home, keys in (("", section), *HOMES):
        known = {name.lower(): name for name in keys}
        if close := get_close_matches(key.lower().replace("_", "").replace("-", ""), known, 1, LIKENESS):
            return f"did you mean {known[close[0]]} {home}".strip() + "?"
    return ""


def notices(unused: list[Unused]) -> Iterator[str]:
    """Keys alone are named. A value may hold a password."""
    suggestions = {key.place: suggestion(key) for key in unused}
    yield from (f"{place} is not used: {words}" for place, words in suggestions.items() if words)
    if others := [place for place, words in suggestions.items() if not words]:
        yield f"not used: {', '.join(others)}"


def say_once(path: Path, unused: list[Unused]) -> None:
    """Again only when there is something else to say."""
    lines = "".join(f"\n  {line}" for line in notices(unused))
    stamp = f"config.{hashlib.sha256(lines.encode()).hexdigest()[:16]}.noticed"
    with suppress(OSError):  # the stamp is there; or the folder is unusable, which the command goes on to report
        (paths.data_dir() / stamp).touch(mode=0o600, exist_ok=False)
        print(f"bili: in {path} (said once; `bili config` repeats it):{lines}", file=sys.stderr)
