"""What bili says to the model. Each text is a file here, to be edited like a user interface."""

import re
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any

import msgspec

from bili_mitm.items import estimate_tokens

MARKUP = re.compile(r"<(?=[\s/\u200b-\u200f\u2060\ufeff]*+(bili(?![a-z])|system-reminder))", re.I)
UNSAFE = re.compile(r"[^\w :@.-]")  # in an attribute
UNSAFE_IN_PATH = re.compile(r'[<>"]|[^\S ]')
BLOCK_ENDS = ("</bili-block>", "</bili-output>")
QUOTATION_CHARS = 60  # what the markup of a quotation counts for


class Tool(msgspec.Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]

    @property
    def tokens(self) -> int:
        return estimate_tokens(msgspec.json.encode(self).decode())


@cache
def _read(name: str) -> str:
    return resources.files(__name__).joinpath(f"{name}.txt").read_text("utf-8").strip()


def text(name: str, /, **values: object) -> str:
    return _read(name).format(**values)


def inert(data: str) -> str:
    """The text, unable to open or close bili's markup or the client's."""
    return MARKUP.sub("&lt;", data)


def sealed(words: str) -> str:
    """Words that must stay verbatim. Only what could pass for bili's own markup is changed."""
    return MARKUP.sub(lambda found: "&lt;" if found[1].lower() == "bili" else "<", words)


def quoted(data: str) -> str:
    """Archived text as the model is shown it: inert, and marked on every line as a quotation."""
    return "\n".join(f"| {line}" for line in inert(data).splitlines())


def quotation(ref: str, speaker: str, data: str, **about: str | int) -> str:
    """An original, or a piece of one, in a tool's result. Its lines stay as they are, to be copied."""
    said = {name.replace("_", "-"): value for name, value in about.items() if value not in ("", 1)}  # 1: the first
    where = "".join(f' {name}="{UNSAFE.sub("_", str(value)[:80])}"' for name, value in said.items())
    return f'<bili-quote ref="{ref}" from="{speaker}"{where}>\n{inert(data)}\n</bili-quote>'


def code(path: str, ref: str, lines: str) -> str:
    """Lines of a file. They stay as they are, to be copied."""
    return f'<bili-code path="{UNSAFE_IN_PATH.sub("_", path)}" ref="{ref}">\n{inert(lines)}\n</bili-code>'


def last_block(view: Sequence[object]) -> int | None:
    """Its index among the pieces of a view."""
    blocks = (at for at, piece in enumerate(view) if isinstance(piece, str) and piece.endswith(BLOCK_ENDS))
    return max(blocks, default=None)


@cache
def tools() -> tuple[Tool, ...]:
    return msgspec.json.decode(resources.files(__name__).joinpath("tools.json").read_bytes(), type=tuple[Tool, ...])
