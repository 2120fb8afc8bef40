"""PostgreSQL's spelling of the statements that are written once for both databases, and of the values in them."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader, PyFormat
from psycopg.pq import Format
from psycopg.types.array import ListDumper
from psycopg.types.numeric import Int8BinaryDumper, NumericBinaryLoader
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from bili_mitm.archive.sql import Among, greatest, least

_PARAMETER = re.compile(r"'[^']*'|(?P<list>\b(?P<not>NOT )?IN )?(?:\?|(?<!:):(?P<name>[a-z_]+))")
_ESCAPE = "\uffff"  # PostgreSQL's text cannot hold NUL. Unicode sets this code point aside for such private uses.


def translated(statement: str, parameters: Any) -> tuple[str, Any]:
    statement = statement.replace("json_group_array(", "json_agg(")
    if not parameters:
        return statement, None
    statement, names = _numbered(statement)
    return statement, [parameters[name] for name in names] if isinstance(parameters, dict) else parameters


@lru_cache(maxsize=1024)
def _numbered(statement: str) -> tuple[str, list[str | int]]:
    """The statement with $1, $2 and so on, and the name or position of the parameter for each."""
    names: list[str | int] = []

    def number(match: re.Match[str]) -> str:
        if match[0].startswith("'"):
            return match[0]
        if (name := match["name"] or len(names)) not in names:
            names.append(name)
        place = f"${names.index(name) + 1}"
        return f"!= ALL({place})" if match["not"] else f"= ANY({place})" if match["list"] else place

    return _PARAMETER.sub(number, statement), names


@compiles(Among, "postgresql")
def _among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"({column} = ANY({values}))"


@compiles(greatest, "postgresql")
@compiles(least, "postgresql")
def _extreme(element: greatest | least, compiler: SQLCompiler, **options: Any) -> str:
    return f"{element.name}({compiler.process(element.clauses, **options)})"


def escaped(text: str) -> str:
    """As it is stored."""
    return text.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0")


class _TextDumper(Dumper):
    def dump(self, obj: str) -> bytes:
        return escaped(obj).encode()


class _ListDumper(ListDumper):
    """An array whose type the server infers. psycopg would type a list of integers by the first list that it met."""

    def upgrade(self, obj: list[Any], format: PyFormat) -> "_ListDumper":
        return self

    def dump(self, obj: list[Any]) -> Buffer | None:
        return f"{{{str(obj)[1:-1]}}}".encode() if set(map(type, obj)) == {int} else super().dump(obj)


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace(f"{_ESCAPE}0", "\0").replace(f"{_ESCAPE}1", _ESCAPE)


class _BinaryTextLoader(_TextLoader):
    format = Format.BINARY


class _SumLoader(Loader):
    """A sum of integers comes as `numeric`."""

    def load(self, data: Buffer) -> int | float:
        return _plain(Decimal(str(data, "ascii")))


class _BinarySumLoader(NumericBinaryLoader):
    def load(self, data: Buffer) -> Any:
        return _plain(super().load(data))


def _plain(number: Decimal) -> int | float:
    return int(number) if number == number.to_integral_value() else float(number)


ADAPTERS = AdaptersMap(psycopg.adapters)
ADAPTERS.register_dumper(int, Int8BinaryDumper)  # by default each size of integer gets a prepared statement of its own
ADAPTERS.register_dumper(list, _ListDumper)
ADAPTERS.register_dumper(str, _TextDumper)
ADAPTERS.register_loader("text", _TextLoader)
ADAPTERS.register_loader("text", _BinaryTextLoader)
ADAPTERS.register_loader("numeric", _SumLoader)
ADAPTERS.register_loader("numeric", _BinarySumLoader)
