"""JSON, with or without comments and last commas. New members go last, laid out as their neighbours are."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from launchers.jsonc import COMMENT, STRING, loads

from .trees import EditError, Keys, nested, newline_of

_BLANK = re.compile(rf"(?:\s+|{COMMENT})*", re.DOTALL)
_SCALAR = re.compile(rf"{STRING}|[-+.\w]+")
_INDENT = re.compile(r'^([ \t]+)"', re.MULTILINE)


@dataclass
class _Member:
    key: str | int
    start: int  # of its key, if it has one
    value: int
    end: int
    comma: int | None  # the one after it


@dataclass
class _Container:
    start: int
    end: int = 0  # after its closing bracket
    members: list[_Member] = field(default_factory=list)

    def find(self, key: str | int) -> _Member | None:
        """Of two that have the same key, the last counts."""
        return next((member for member in reversed(self.members) if member.key == key), None)


def load(text: str) -> dict[str, Any]:
    try:
        tree = loads(text)
    except json.JSONDecodeError as error:
        raise EditError(f"it is not JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    if not isinstance(tree, dict):
        raise EditError("it does not hold a JSON object")
    return tree


def put(text: str, keys: Keys, value: Any) -> str:
    """An index past the end of a list adds to it."""
    if _skip(text, 0) == len(text):
        text += newline_of(text) * bool(text.strip()) + "{}" + newline_of(text)
    start = _skip(text, 0)
    for count, key in enumerate(keys, 1):
        container = _container(text, start)
        if not (member := container.find(key)):
            return _added(text, container, key, nested(keys[count:], value))
        start = member.value
        if count == len(keys) or text.startswith("null", start):
            written = _written(text, nested(keys[count:], value), _indent_at(text, member.start))
            return text[:start] + written + text[member.end :]
    raise ValueError("no keys")


def delete(text: str, keys: Keys) -> str:
    """The comments around the member stay."""
    start = _skip(text, 0)
    for key in keys:
        container = _container(text, start)
        member = container.find(key)
        assert member
        start = member.value
    assert member
    before, after = text[: member.start], text[member.end :]
    if member.comma is not None:
        after = text[member.end : member.comma] + text[member.comma + 1 :]
    elif len(container.members) > 1 and (comma := container.members[-2].comma):
        before = before[:comma] + before[comma + 1 :]
    if before.rstrip(" \t").endswith("\n") and not re.match(r"[ \t]*\r?\n", after):
        return before + after.lstrip(" \t")  # the line above may end in a comment
    return re.sub(r"\r?\n\Z", "", before.rstrip(" \t")) + after


def _added(text: str, container: _Container, key: str | int, value: Any) -> str:
    last = container.members[-1] if container.members else None
    name = "" if isinstance(key, int) else json.dumps(key, ensure_ascii=False) + ": "
    end = len(text[: container.end - 1].rstrip())
    if last and "\n" not in text[container.start : container.end]:
        addition = f" {name}{_written(text, value, None)}"
    else:
        outer = _indent_at(text, container.start)
        indent = _indent_at(text, last.start) if last else outer + _step(text)
        addition = newline_of(text) + indent + name + _written(text, value, indent)
        if not last and "\n" not in text[end : container.end]:
            addition += newline_of(text) + outer
    if not last:
        return text[:end] + addition + text[end:]
    if last.comma is not None:
        return text[:end] + addition + "," + text[end:]
    return text[: last.end] + "," + text[last.end : end] + addition + text[end:]


def _written(text: str, value: Any, indent: str | None) -> str:
    if indent is None:
        return json.dumps(value, ensure_ascii=False)
    return json.dumps(value, ensure_ascii=False, indent=_step(text)).replace("\n", newline_of(text) + indent)


def _step(text: str) -> str:
    return found[1] if (found := _INDENT.search(text)) else "  "


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _container(text: str, start: int) -> _Container:
    """The object or list that opens here, in a text that `load` has accepted."""
    container, position = _Container(start), _skip(text, start + 1)
    while text[position] not in "]}":
        key: str | int = len(container.members)
        value = position
        if text[start] == "{":
            key = json.loads(text[position : (key_end := _end(text, position))])
            value = _skip(text, _skip(text, key_end) + 1)
        following = _skip(text, end := _end(text, value))
        comma = following if text[following] == "," else None
        container.members.append(_Member(key, position, value, end, comma))
        position = following if comma is None else _skip(text, comma + 1)
    container.end = position + 1
    return container


def _end(text: str, start: int) -> int:
    scalar = _SCALAR.match(text, start)
    return scalar.end() if scalar else _container(text, start).end


def _skip(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    assert blank
    return blank.end()
