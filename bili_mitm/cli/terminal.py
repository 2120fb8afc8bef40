"""Puts figures and archived text into the forms that commands print."""

import os
import sys
from pathlib import Path

from bili_mitm.printable import count as count
from bili_mitm.printable import json_text as json_text
from bili_mitm.printable import moment as moment
from bili_mitm.printable import plain as plain
from bili_mitm.printable import timestamp as timestamp
from bili_mitm.printable import tokens as tokens

BOLD, DIM, RED, GREEN, YELLOW, CYAN = 1, 2, 31, 32, 33, 36


def styled(text: str, style: int) -> str:
    """For stdout. A pipe gets the bare text, and so does whoever has set NO_COLOR (no-color.org)."""
    bare = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if bare else f"\x1b[{style}m{text}\x1b[0m"


def print_json(value: object, indent: int | None = 2) -> None:
    """What `--json` prints, in UTF-8 whatever the locale. Nothing else may go to stdout in the same run."""
    sys.stdout.buffer.write(json_text(value, indent).encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def folder(path: str) -> str:
    return plain(Path(path).name)
