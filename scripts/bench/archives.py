"""A large archive, made quickly: a few conversations go through the engine, and their rows are then copied."""

from itertools import count

from bench.histories import Anthropic, readings
from bili_mitm.archive import Archive, schema
from bili_mitm.archive.fulltext import Addition
from bili_mitm.config import Config
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.models import counting
from bili_mitm.ranking.passages import PLACE_SHIFT
from bili_mitm.search import cutting
from bili_mitm.search.finder import Search
from bili_mitm.search.index import row_of
from bili_mitm.wires import WIRES

URL = "http://localhost/v1/messages"
CONVERSATIONS, HISTORY_BYTES = 20, 500_000


def fill(folder, size):
    """Its vocabulary stays that of the first conversations, so every word is as common as it can be."""
    folder.mkdir(parents=True, exist_ok=True)
    with Archive(folder) as archive:
        if not archive.ledger.conversations(1):
            converse(archive)
            multiply(archive, size)
        return archive.database.path.stat().st_size, len(archive.ledger.conversations())


def converse(archive):
    engine, wire, texts = Engine(archive, counting.Counter()), WIRES["anthropic"], readings()
    for _ in range(CONVERSATIONS):
        history = Anthropic()
        history.readings = texts
        request = wire.read(URL, history.headers, history.grow_to(HISTORY_BYTES).body())
        engine.begin(wire, request, Origin(URL, history.headers, Config()))
    Search.of(archive).catch_up()


def multiply(archive, size):
    sql, index = archive.database.rows, Search.of(archive).index
    originals, branches = (sql(f"SELECT max(id) FROM {table}")[0][0] for table in ("originals", "branches"))
    sources = range(1, originals + 1)
    texts, tools = index.read(sources), index.fulltext.tools(sources)
    rows = {s: [row_of(s, *each) for each in enumerate(cutting.passages(texts[s], tools[s]))] for s in sources}
    for copy in count(1):
        sql("PRAGMA wal_checkpoint(TRUNCATE)")
        if archive.database.path.stat().st_size >= size:
            return
        original, branch, name = f"+ {copy * originals}", f"+ {copy * branches}", f"|| '{copy:x}x'"
        with archive.writing():
            repeat(sql, schema.originals, f"id <= {originals}", id=original, digest=f"|| {copy}")
            repeat(sql, schema.conversations, "length(id) = 8", id=name, session_id=name)
            repeat(sql, schema.branches, f"id <= {branches}", id=branch, conversation=name)
            repeat(sql, schema.entries, f"branch <= {branches}", branch=branch, original=original)
            moved = [[(key + (copy * originals << PLACE_SHIFT), text) for key, text in own] for own in rows.values()]
            new = index.fulltext.waiting(originals, index.fulltext.stored())
            waiting = zip(new, moved, map(tools.get, sources), strict=True)
            index.fulltext.add([Addition(progress, own, True, names) for progress, own, names in waiting])


def repeat(sql, table, where, **changes):
    columns = ", ".join(f'"{name}" {changes.get(name, "")}' for name in table.columns.keys())  # noqa: SIM118
    sql(f"INSERT INTO {table.name} SELECT {columns} FROM {table.name} WHERE {where}")
