"""SQLite's spelling of the statements that are written once for both databases."""

import json
import re
from functools import lru_cache
from typing import Any

from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from bili_mitm.archive.sql import Among, greatest, least

_LIST = re.compile(r"\bIN (\?|:\w+)")
_EXTREMES = {"greatest": "max", "least": "min"}
_EACH = "IN (SELECT value FROM json_each({}))"


def translated(statement: str, parameters: Any) -> tuple[str, Any]:
    statement, takes_lists = _spelled(statement)
    if takes_lists and isinstance(parameters, dict):
        return statement, {name: _bound(value) for name, value in parameters.items()}
    return statement, list(map(_bound, parameters)) if takes_lists else parameters


@lru_cache(maxsize=1024)
def _spelled(statement: str) -> tuple[str, int]:
    for name, own in _EXTREMES.items():
        statement = statement.replace(f"{name}(", f"{own}(")
    return _LIST.subn(_EACH.format(r"\1"), statement)


def _bound(value: object) -> object:
    return json.dumps(value) if isinstance(value, list) else value


@compiles(Among, "sqlite")
def _among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"({column} {_EACH.format(values)})"


@compiles(greatest, "sqlite")
@compiles(least, "sqlite")
def _extreme(element: greatest | least, compiler: SQLCompiler, **options: Any) -> str:
    return f"{_EXTREMES[element.name]}({compiler.process(element.clauses, **options)})"
