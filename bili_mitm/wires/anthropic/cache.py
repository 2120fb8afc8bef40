"""Cache breakpoints: those the client set, and the one that bili may add."""

from collections.abc import Mapping, Sequence
from typing import TypeGuard

from bili_mitm.wires import rawjson
from bili_mitm.wires.anthropic.items import blocks_of
from bili_mitm.wires.base import only
from bili_mitm.wires.quotes import Piece
from bili_mitm.wires.rawjson import Json, Raw

MAX_BREAKPOINTS = 4
FRONT = ("tools", "system")


def is_marked(piece: Piece) -> TypeGuard[Raw]:
    """Whether it is JSON that may have a breakpoint."""
    return isinstance(piece, bytes | memoryview) and b'"cache_control"' in bytes(piece)


def markers(fields: Mapping[str, Raw], messages: Sequence[Piece]) -> list[Json]:
    """The request's cache breakpoints, in the order of the prompt."""
    found = [marker for name in FRONT if name in fields for marker in _front_markers(fields[name])]
    found += [*_markers_in(messages), rawjson.load(fields.get("cache_control"))]
    return [marker for marker in found if marker]


def _markers_in(holders: Sequence[Piece]) -> list[Json]:
    marked = map(rawjson.load, filter(is_marked, holders))
    blocks = [block for value in marked for block in blocks_of(value["content"] if isinstance(value, dict) else value)]
    blocks += [
        inner for block in blocks if block.get("type") == "tool_result" for inner in blocks_of(block.get("content"))
    ]
    return [block["cache_control"] for block in blocks if "cache_control" in block]


_front_markers = rawjson.remembered(lambda raw: _markers_in([raw]))


def spare_marker(fields: Mapping[str, Raw], view: Sequence[Piece], at: int, *, hour: bool = False) -> Json:
    """A breakpoint for the newest block, so that the next fold rewrites only what follows it."""
    lifetime = spare_lifetime(markers(only(fields, *FRONT), view[:at]), markers(fields, view), hour=hour)
    return {} if lifetime is None else {"cache_control": {"type": "ephemeral"} | lifetime}


def spare_lifetime(earlier: Sequence[Json], found: Sequence[Json], *, hour: bool) -> Json | None:
    """The `ttl`, if any, of a new breakpoint after the `earlier` of those found. None if there can be no new one."""
    if not 0 < len(found) < MAX_BREAKPOINTS:
        return None
    # Longer lifetimes must come first.
    hour = lasts_an_hour(found[len(earlier) :]) or (hour and all(lasts_an_hour([marker]) for marker in earlier))
    return {"ttl": "1h"} if hour else {}


def lasts_an_hour(found: Sequence[Json]) -> bool:
    return any(marker.get("ttl") == "1h" for marker in found)


def front_for_an_hour(fields: Mapping[str, Raw]) -> dict[str, Raw]:
    """The tools and the system prompt, with the client's breakpoints on them lasting an hour."""
    return {name: _for_an_hour(raw) for name, raw in only(fields, *FRONT).items()}


@rawjson.remembered
def _for_an_hour(blocks: Raw) -> Raw:
    def lengthened(block: Raw) -> Raw:
        members = rawjson.fields(block) if is_marked(block) else {}
        marker = rawjson.load(members.get("cache_control"))
        return (
            rawjson.join_fields(members | {"cache_control": rawjson.dump(marker | {"ttl": "1h"})}) if marker else block
        )

    if not (rawjson.is_array(blocks) and is_marked(blocks)):
        return blocks
    return rawjson.join_elements(map(lengthened, rawjson.elements(blocks)))
