"""The column types and expressions that the two databases spell differently, for statements built with SQLAlchemy.

Each dialect's `statements` module gives its spelling, and translates the statements that are written as text.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import ColumnElement, Dialect, bindparam, types
from sqlalchemy.sql.functions import FunctionElement


class _JsonText(types.TypeDecorator[Any]):
    """JSON that the driver returns as text, as SQLite's does."""

    impl, cache_ok = types.Text, True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return value and json.loads(value)


Integer = types.BigInteger().with_variant(types.Integer(), "sqlite")
Text = types.Text().with_variant(types.Text(collation="C"), "postgresql")  # ordered by its bytes in both
Json = types.JSON(none_as_null=True).with_variant(_JsonText(), "postgresql")


def kind_of(column: ColumnElement[Any]) -> type:
    """The type of the values that the drivers give for a column."""
    return str if isinstance(column.type, types.JSON) else column.type.python_type


class _List(types.UserDefinedType[list[Any]]):
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any] | None:
        return json.dumps if dialect.name == "sqlite" else None


class Among(FunctionElement[bool]):
    """Of a column and a list."""

    inherit_cache = True


def among(column: ColumnElement[Any], values: Iterable[object]) -> ColumnElement[bool]:
    """`IN` with any number of values. They go as one parameter, since both databases limit the number of those."""
    return Among(column, bindparam(None, list(values), _List()))


class greatest(FunctionElement[Any]):
    name, inherit_cache = "greatest", True


class least(FunctionElement[Any]):
    name, inherit_cache = "least", True
