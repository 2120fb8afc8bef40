"""Keeps the tool output that a view quotes in the tool role, as the result of a call to bili's `decompress`.

Models, and the check behind `safeguards`, trust what a user message says and take a tool's result for data. So each
`Quoted` piece of a view becomes a call that the model never made, with the piece as its result. Where the request
does not offer that tool, or the provider wants a call's thinking, the piece goes as user text with its markup. Under
`safeguards` it is a call even then: it may hold instructions, so it can be neither left out nor given more trust.

A user message always follows the last result. It ends the turn that the calls belong to, and providers ask for a
call's thinking or signature, which these lack, only in the current turn.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from xxhash import xxh32_hexdigest

from bili_mitm import wording
from bili_mitm.items import Quoted
from bili_mitm.wires.base import Request
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wording import Tool, names

TOOL = "decompress"
BLOCK = re.compile(r'^<bili-block id="(b\d+)"', re.M)
THINKS_FOR_EVERY_CALL = re.compile(r"deepseek|moonshot|kimi|mimo", re.I)


@dataclass(frozen=True)
class QuoteCall:
    """A call to `decompress` and its result. The same view always gives the same calls."""

    name: str
    id: str
    arguments: Json
    result: str


type Piece = Raw | str | QuoteCall


def needs_thinking(url: str, model: str) -> bool:
    """Whether the provider refuses any call that comes without its thinking. Some serve Claude's names themselves."""
    return bool(THINKS_FOR_EVERY_CALL.search(f"{urlsplit(url).hostname} {model}"))


def tool_name(request: Request, added: Sequence[Tool]) -> str:
    """The name by which this request knows `decompress`; empty if it does not offer it."""
    if any(tool.name == TOOL for tool in added):
        return TOOL
    return min((name for name in request.tools if name.endswith(TOOL) and names.over_mcp(name) == TOOL), default="")


def placed(request: Request, view: Sequence[Raw | str], name: str) -> list[Piece]:
    """The view with its quotes as calls to the tool of this name, or as text if it has no name."""
    if not (request.safeguards or (name and request.quotes_as_calls)):
        return list(view)
    pieces: list[Piece] = []
    block, calls = "b1", 0
    for piece, following in zip(view, [*view[1:], None], strict=False):
        if not isinstance(piece, Quoted):
            block = found[1] if isinstance(piece, str) and (found := BLOCK.search(piece)) else block
            pieces.append(piece)
            continue
        if not (pieces and isinstance(pieces[-1], str | QuoteCall)):  # a call must follow a user's turn
            pieces.append(wording.text("bridge"))
        calls += 1
        call_id = "q" + xxh32_hexdigest(piece.encode(errors="replace"), calls)  # Mistral takes nine letters and digits
        pieces.append(QuoteCall(name or TOOL, call_id, {"blockId": block}, piece))
        if not isinstance(following, str):
            pieces.append(wording.text("bridge"))
    return pieces


def last_block(pieces: Sequence[Piece]) -> int | None:
    """The index of the last block's last piece."""
    return wording.last_block([piece.result if isinstance(piece, QuoteCall) else piece for piece in pieces])
