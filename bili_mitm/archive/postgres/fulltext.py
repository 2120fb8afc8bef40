"""The search index's tokens in PostgreSQL: one table with a row for each passage, and a GIN index over it.

No parser or dictionary of PostgreSQL's sees the tokens. The SQL function `lexemes`, which `tables` creates, gives the
index each token with its shard before it, as "12/token", and the bare "12/". So a look-up reads only the shards that it
names, and new rows touch only a small part of the index. A phrase is checked against the row's text, since a tsvector
keeps just 256 positions of a word.

New rows wait in GIN's pending list, which is kept short: every look-up reads it, and whoever fills it merges it while
holding the write lock.
"""

import re
from collections.abc import Iterator, Sequence

import msgspec

from bili_mitm.archive import fulltext
from bili_mitm.archive.fulltext import FullText, Phrase, Placed, Share

# Each batch of shards is so many times as large as the one before, up to so many full shards.
GROWTH, MOST_SHARDS = 3, 27
FEW_PASSAGES = 50  # reading so many rows takes as long as asking the GIN index about one shard

# The two ways to the rows that may hold a token. OFFSET makes the planner ask about one shard after another.
_BY_SOURCE = "SELECT shard, key, tokens FROM index_tokens WHERE source IN ?"
_BY_LEXEME = """
SELECT held.* FROM json_array_elements_text(?) AS query CROSS JOIN LATERAL (
    SELECT shard, key, tokens FROM index_tokens WHERE lexemes(shard, tokens) @@ CAST(query AS tsquery) OFFSET 0
) AS held LIMIT ?
"""
_HOLDS = "strpos(' ' || tokens || ' ', ?) > 0"
_KEYS = "SELECT shard, count(*), CAST(json_agg(key) FILTER (WHERE {}) AS text) FROM ({}) AS found GROUP BY shard"
_CONTAINING = """
SELECT DISTINCT shard, token FROM ({}) AS found, unnest(string_to_array(tokens, ' ')) AS token
WHERE strpos(tokens, ?) > 0 AND strpos(token, ?) > 0 ORDER BY shard DESC, token
"""
_WRITE = """
WITH placed AS (
    SELECT * FROM jsonb_to_recordset(:placed) AS p(source bigint, shard bigint, rows jsonb, complete bool, tools text)
), advanced AS (
    UPDATE index_sources AS own
    SET shard = placed.shard, passages = passages + jsonb_array_length(rows), complete = placed.complete,
    tools = placed.tools FROM placed WHERE own.source = placed.source AND own.source IN :sources
), counted AS (
    UPDATE index_shards SET passages = passages + added
    FROM (SELECT shard, sum(jsonb_array_length(rows)) AS added FROM placed GROUP BY shard) AS sums WHERE id = shard
)
INSERT INTO index_tokens (source, key, shard, tokens)
SELECT source, CAST(passage -> 0 AS bigint), shard, passage ->> 1 FROM placed, jsonb_array_elements(rows) AS passage
"""
_TAKE_OUT = """
WITH deleted AS (DELETE FROM index_tokens WHERE source IN ? RETURNING shard)
UPDATE index_shards SET passages = passages - lost, removals = removals + 1
FROM (SELECT shard, count(*) AS lost FROM deleted GROUP BY shard) AS sums WHERE id = shard
"""


class PostgresFullText(FullText):
    # A slice takes over a dozen round trips, so it should hold what several requests have brought.
    delay = 20
    slice_seconds = 0.008

    def keys(self, shares: Sequence[Share], phrases: Sequence[Phrase]) -> dict[int, list[int]]:
        """Where many conversations were written at once, each has a small share of many shards. A common word's rows
        are then mostly the others', so the GIN index is given up on once it has named more rows than the search has."""
        needles = [f" {' '.join(tokens)}{'' if prefix else ' '}" for tokens, prefix in phrases]
        holds = " AND ".join([_HOLDS] * len(needles))
        sources, own = _sources(shares), sum(share.passages for share in shares)
        rows, most = None, None if sources is None else own + 1
        if sources is None or own > FEW_PASSAGES * len(shares):
            rows = self._rows(_KEYS.format(holds, _BY_LEXEME), (*needles, _queries(shares, phrases), most))
        if rows is None or sum(count for _, count, _ in rows) == most:
            rows = self._rows(_KEYS.format(holds, _BY_SOURCE), (*needles, sources))
        found = {shard: sorted(msgspec.json.decode(keys, type=list[int])) for shard, _, keys in rows if keys}
        return {share.shard: found.get(share.shard, []) for share in shares}

    def containing(self, shares: Sequence[Share], fragment: str) -> list[str]:
        if (sources := _sources(shares)) is None:
            every_row = _queries(shares, [(("",), False)])
            rows = self._rows(_CONTAINING.format(_BY_LEXEME), (every_row, None, fragment, fragment))
        else:
            rows = self._rows(_CONTAINING.format(_BY_SOURCE), (sources, fragment, fragment))
        return [token for _, token in rows]

    def batches(self, shares: Sequence[Share]) -> list[Sequence[Share]]:
        """They grow, so that a common word is settled by a small one and a rare word takes few round trips."""
        batches: list[list[Share]] = []
        room = 0
        for share in shares:
            if not batches or share.passages > room:
                room = min(GROWTH ** len(batches), MOST_SHARDS) * fulltext.SHARD_PASSAGES
                batches.append([])
            batches[-1].append(share)
            room -= share.passages
        return [*batches]

    def repair(self) -> None:
        """A shard is only a number here, and has no damage of its own."""

    def discard(self) -> Iterator[None]:
        with self.database.waiting(), self.database.writing():
            for table in ("index_tokens", "index_shards", "index_sources"):
                self._rows(f"DELETE FROM {table}")
        yield

    def _write(self, placed: Sequence[Placed]) -> None:
        records = msgspec.json.encode([one._asdict() for one in placed]).decode()
        self._rows(_WRITE, {"placed": records, "sources": [one.source for one in placed]})

    def _take_out(self, sources: list[int]) -> None:
        """Their bytes stay in the table until a VACUUM, and each word stays a key of the GIN index until a REINDEX."""
        self._rows(_TAKE_OUT, (sources,))


def _sources(shares: Sequence[Share]) -> list[int] | None:
    """None where all of a shard is wanted."""
    if any(share.sources is None for share in shares):
        return None
    return [source for share in shares for source in share.sources or ()]


def _queries(shares: Sequence[Share], phrases: Sequence[Phrase]) -> str:
    """As JSON, a tsquery for each shard that asks for all the tokens in any order."""
    endings = [
        re.sub(r"['\\]", r"\\\g<0>", token) + ("':*" if prefix and at == len(tokens) else "'")
        for tokens, prefix in phrases
        for at, token in enumerate(tokens, 1)
    ]
    queries = [" & ".join(f"'{share.shard}/{ending}" for ending in endings) for share in shares]
    return msgspec.json.encode(queries).decode()
