"""Shortens texts for a block, at the end of a word, and marks the cut."""

import re

from bili_mitm import wording
from bili_mitm.items import message_ref

GAP = "[…]"
# All but the last three parts of a long path.
LONG_PATH = re.compile(r"(?<![^\s\"'=])(/[\w.@-]+){3,}/(?=[\w.-]+/[\w.-]+/[\w.-]+(?![\w./-]))")


def shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    head, space, _ = text[: most + 1].rpartition(" ")
    return f"{head if len(head) > most // 2 else text[:most]}{space}…"


def one_line(text: str, most: int) -> str:
    return wording.inert(shortened(" ".join(text[: most * 20].split()), most))


def with_short_paths(text: str) -> str:
    return LONG_PATH.sub("…/", text)


def both_ends(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}{GAP}{text[-(most // 2) :]}"


def clipped(text: str, keep: int, ref: int) -> str:
    """Its two ends, around a notice that says where the rest is."""
    notice = wording.text("clipped", count=len(text) - keep, ref=message_ref(ref))
    return f"{text[: keep - keep // 4]}\n{notice}\n{text[len(text) - keep // 4 :]}"
