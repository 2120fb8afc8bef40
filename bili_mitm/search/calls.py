"""Finds the calls that results answer, so that a result can be searched by its tool's name."""

from collections.abc import Mapping

from bili_mitm.archive.store import Store
from bili_mitm.items import Item, Kind

LOOK_BACK = 4096  # the most items between a call and its result
# How many items are read to join on to the stretch that was read last: at any rate, and if it has the calls.
SMALL_GAP, WIDE_GAP = 4, 256

_PLACES = """
SELECT branch, position, original,
(SELECT original FROM entries WHERE branch = own.branch AND position = own.position - 1)
FROM entries AS own WHERE original IN ?
"""
_BETWEEN = """
WITH RECURSIVE history(branch, stop) AS (
    VALUES (:branch, :stop) UNION ALL
    SELECT parent, least(stop, shared) FROM history JOIN branches ON id = branch WHERE shared > :start
) SELECT original FROM history CROSS JOIN entries
WHERE entries.branch = history.branch AND position >= :start AND position < stop ORDER BY position
"""

type Names = dict[str, str]
"""The tools' names by the calls' ids."""


class CallNames:
    """It remembers the stretch of history that it read last, so that the results of a large parallel batch do not each
    read all those before them."""

    def __init__(self, store: Store) -> None:
        self._rows, self._store = store.database.rows, store
        self._branch, self._read = 0, range(0)
        self._names: Names = {}

    def answered_by(self, items: Mapping[int, Item]) -> dict[int, Names]:
        """For each of these originals, the names that its results do not give themselves.

        A call is mostly among these same items, or just before one. Only for the others is the history read.
        """
        unnamed = {original: calls for original, item in items.items() if (calls := _unnamed(item))}
        if not unnamed:
            return {}
        last_uses = {row[2]: row for row in sorted(self._rows(_PLACES, (list(items),)))}
        places = sorted(last_uses.values())
        before = {(branch, position): previous for branch, position, _, previous in places}
        missing = {previous for _, _, original, previous in places if original in unnamed} - {None, *items}
        made = {original: _made(item) for original, item in {**items, **self._store.items(missing)}.items()}
        found: dict[int, Names] = {}
        for branch, position, original, _ in places:
            if wanted := unnamed.get(original):
                names: Names = {}
                stop = position
                while wanted - names.keys() and (previous := before.get((branch, stop))) in made:
                    names, stop = made[previous] | names, stop - 1
                if wanted - names.keys():
                    names = self._before(branch, stop, wanted - names.keys()) | names
                found[original] = {call: names[call] for call in wanted if call in names}
        return found

    def _before(self, branch: int, position: int, wanted: set[str]) -> Names:
        """Those of the calls before a position, read backwards until they include the wanted ones."""
        gap = WIDE_GAP if wanted <= self._names.keys() else SMALL_GAP
        if branch != self._branch or not 0 <= position - self._read.stop < gap or len(self._read) > 2 * LOOK_BACK:
            self._branch, self._read, self._names = branch, range(position, position), {}
        start = self._read.start
        self._names |= self._between(self._read.stop, position)
        while wanted - self._names.keys() and start > max(0, position - LOOK_BACK):
            start, stop = max(0, 2 * start - position - 1), start
            self._names = self._between(start, stop) | self._names
        self._read = range(start, position)
        return self._names

    def _between(self, start: int, stop: int) -> Names:
        rows = self._rows(_BETWEEN, {"branch": self._branch, "start": start, "stop": stop}) if start < stop else []
        items = self._store.items([original for (original,) in rows])
        return {call: name for (at,) in rows if at in items for call, name in _made(items[at]).items()}


def _unnamed(item: Item) -> set[str]:
    return {part.call_id for part in item.of(Kind.RESULT) if not part.name}


def _made(item: Item) -> Names:
    return {call.call_id: call.name for call in item.of(Kind.CALL)}
