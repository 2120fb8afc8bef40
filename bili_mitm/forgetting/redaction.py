"""Removes one secret from all that the archive holds, and keeps the conversations.

Rows are changed in place, and the hashes by which a history is recognised stay as they are, so a conversation resumes
with its folds. The secret's fingerprints are stored first: from then on nothing new can bring it in.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from msgspec import structs
from sqlalchemy import Column, delete, insert, select, update

from bili_mitm.archive import Archive, bundle, schema
from bili_mitm.archive.database import pack, unpack
from bili_mitm.archive.denylist import longest_stretch, with_json_strings, with_strings
from bili_mitm.archive.schema import blocks, branches, conversations, entries, handoffs, layouts, orders, originals
from bili_mitm.archive.sql import among
from bili_mitm.archive.views import StoredLayout
from bili_mitm.folding.layout import Block
from bili_mitm.forgetting import deletion
from bili_mitm.forgetting.originals import Originals
from bili_mitm.forgetting.secrets import Secret, repeats_archive
from bili_mitm.items import Kind
from bili_mitm.wires import WIRES
from bili_mitm.wires.base import Wire

OTHERS_REF = re.compile(rb"[mb]\d+@([0-9a-f]{8})")

type Change = Callable[[str], str]


@dataclass
class Redaction:
    """Looks for the secret when it is made, and changes nothing until `carry_out`."""

    archive: Archive
    secret: Secret
    messages: Counter[str] = field(default_factory=Counter)  # how many hold it, by conversation
    _found: set[int] = field(default_factory=set)  # the originals that hold it
    _last_read: int = 0
    _citing: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # by the conversation cited
    _exposed: dict[int, str] = field(default_factory=dict)  # the branches that may quote a piece, and whose they are
    _changed_blocks: set[int] = field(default_factory=set)
    _changed_views: set[int] = field(default_factory=set)  # by branch

    def __post_init__(self) -> None:
        self.run, self.originals = self.archive.store.run, Originals(self.archive)
        self._without_pieces = lru_cache(4096)(self.secret.without_pieces)  # layouts repeat each other's texts
        self._found.update(self.secret.blanked)
        self._find()

    @property
    def originals_found(self) -> int:
        return len(self._found)

    def other_texts(self) -> int:
        """How many folds, titles and other texts of bili's own hold it, or a piece of it."""
        return sum(1 for _ in self._outdated_rows())

    def carry_out(self) -> None:
        database = self.archive.database
        with deletion.erasing(self.archive) as begin:
            begin()
            database.deny(self.secret.denylist)
            self._find()
            self._rewrite_rows()  # first, since only the originals tell a second attempt where pieces may be
            database.in_steps(sorted(self._found), self._rewrite_original)
            self._rewrite_rows()  # a proxy may have made a fold meanwhile, from the blocks in its memory
            database.in_steps(self._exposed.keys() | self._changed_views, self._announce)

    def _find(self) -> None:
        """Reads the originals that are new since the last call, and then looks for pieces where those are used."""
        new = self.run(select(originals.c.id).where(originals.c.id > self._last_read)).scalars().all()
        for original, _, raw in self._read(new):
            if self.secret.cleaned(raw) != raw:
                self._found.add(original)
            for cited in OTHERS_REF.findall(raw) if b"<bili-" in raw else ():
                self._citing[cited.decode()].add(original)
        self._last_read, in_rounds = max(new, default=self._last_read), self.originals.in_rounds
        holders = select(branches.c.conversation).join(entries).where(among(entries.c.original, self._found))
        self.messages = Counter(self.run(holders).scalars())
        self.messages.update(name for original in self._found for name in in_rounds.get(original, ()))
        attachments = self.run(select(schema.attachments)).all()
        for row in self.run(select(branches).order_by(branches.c.id)).all():
            sources = {row.parent, *(one.attached for one in attachments if one.branch == row.id)}
            if row.conversation in self.messages or sources & self._exposed.keys():
                self._exposed[row.id] = row.conversation
        names = set(self._exposed.values())
        nearby = set(self.run(select(entries.c.original).where(among(entries.c.branch, self._exposed))).scalars())
        nearby.update(original for original, users in in_rounds.items() if users & names)
        nearby.update(original for name in names for original in self._citing[name])  # retrieved by others
        for original, wire, raw in self._read(nearby - self._found):
            if self._redacted(original, wire, raw) != raw:
                self._found.add(original)

    def _read(self, ids: Iterable[int]) -> Iterator[tuple[int, Wire, bytes]]:
        """It passes over a reply that a proxy has just replaced with the client's echo of it."""
        return ((original, WIRES[wire], raw) for original, wire, raw in bundle.originals_of(self.archive, ids))

    def _redacted(self, original: int, wire: Wire, raw: bytes) -> bytes:
        item, new = wire.item(raw), self.secret.cleaned(self.secret.blanked.get(original, raw))
        if repeats_archive(item):  # a search's excerpt may begin or end within the secret
            ties = {name for part in item.parts for name in (part.name, part.call_id)}
            new = bytes(with_json_strings(new, lambda text: text if text in ties else self._without_pieces(text)))
        if original in self.originals.in_rounds and wire.item(new).of(Kind.THINKING) != item.of(Kind.THINKING):
            return bytes(wire.without_thinking(new) or new)  # it is sent again, and its signature no longer fits
        return new

    def _rewrite_original(self, original: int) -> None:
        for found in self._read([original]):
            self.originals.replace(original, self._redacted(*found))

    def _rewrite_rows(self) -> None:
        self.archive.database.in_steps(self._outdated_rows(), lambda rewrite: rewrite())

    def _outdated_rows(self) -> Iterator[Callable[[], None]]:
        """For each row of bili's own writing that must change, the function that changes it."""
        names = set(self._exposed.values())
        for row in bundle.all_rows(self.archive, blocks):
            block = unpack(row.data, Block)
            if (new := with_strings(block, self._change(row.branch in self._exposed))) is not block:
                self._changed_blocks.add(row.id)
                yield partial(self._rewrite_block, row.id, new)
        for row in bundle.all_rows(self.archive, layouts):
            stored = unpack(row.data, StoredLayout)
            layout = with_strings(stored.layout, self._change(row.branch in self._exposed))
            if layout is not stored.layout or (
                self._changed_blocks.intersection(stored.blocks) and not layout.redacted
            ):
                self._changed_views.add(row.branch)
                data = pack(StoredLayout(structs.replace(layout, redacted=True), stored.blocks))
                yield partial(self._set, layouts.c.data, row.id, data)
        for row in bundle.all_rows(self.archive, handoffs):
            if (ending := self._change(row.branch in self._exposed)(row.ending)) != row.ending:
                yield partial(self._shorten_handoff, row.id, longest_stretch(ending))
        texts = [
            (conversations.c.title, "id"),
            (conversations.c.project, ""),
            (conversations.c.repository, ""),
            (orders.c.instructions, "conversation"),
        ]
        for column, owner in texts:
            for values in self.run(select(column.table)).mappings().all():
                if (text := self._change(values.get(owner) in names)(values[column])) != values[column]:
                    yield partial(self._set, column, values["id"], text)

    def _change(self, exposed: bool) -> Change:
        return self._without_pieces if exposed else self.secret.denylist.clean_text

    def _set(self, column: Column[Any], row: object, value: object) -> None:
        self.run(update(column.table).where(column.table.c.id == row).values({column: value}))

    def _rewrite_block(self, row: int, block: Block) -> None:
        self._set(blocks.c.data, row, pack(block))
        self.archive.index.remove([-row])

    def _shorten_handoff(self, row: int, ending: str) -> None:
        if ending:
            self._set(handoffs.c.ending, row, ending)
        else:
            self.run(delete(handoffs).where(handoffs.c.id == row))

    def _announce(self, branch: int) -> None:
        """A new layout makes a running proxy read the branch again. Changed hidden rounds change its view too."""
        newest = (
            select(layouts).where(layouts.c.branch == branch).order_by(layouts.c.length.desc(), layouts.c.id.desc())
        )
        if row := self.run(newest.limit(1)).first():
            stored = unpack(row.data, StoredLayout)
            if stored.layout.tools and self._found & self.originals.in_rounds.keys():
                stored.layout = structs.replace(stored.layout, redacted=True)
            self.run(insert(layouts), {"branch": branch, "length": row.length, "data": pack(stored)})
