"""Takes what is forgotten out of what bili has told other conversations: the notice of project memory, and handoffs.

It goes by what the archive still holds, so it needs no list of what went, and can finish a deletion that was cut short.
Each view that changes costs one cache miss. A conversation that goes on from a forgotten one keeps its handoff, as it
keeps the messages.
"""

import re
from contextlib import suppress
from functools import cache

from msgspec import structs
from sqlalchemy import select, update

from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.database import pack, unpack
from bili_mitm.archive.memory import NOTICE
from bili_mitm.archive.schema import FORGOTTEN, branches, conversations, layouts
from bili_mitm.archive.views import UNREADABLE, StoredLayout
from bili_mitm.conversations import recall
from bili_mitm.folding.layout import Aside, Layout

FIRST_REF = re.compile(r"\bm\d{5,}(?:@([0-9a-f]{8}))?")  # in a handoff, it names the conversation that was attached


def remove_outdated(archive: Archive) -> None:
    run = archive.store.run
    standing = select(conversations.c.id, conversations.c.title).join(branches).where(branches.c.updated != FORGOTTEN)
    titles = cache(lambda: {row.id: row.title for row in run(standing)})
    listed = cache(lambda: recall.as_listed(titles().values()))

    def kept(aside: Aside) -> Aside | None:
        if aside.text.startswith(NOTICE):
            return structs.replace(aside, text=recall.listing_only(aside.text, listed()))
        ref = FIRST_REF.search(aside.text)
        return None if ref and ref[1] and ref[1] not in titles() else aside

    def cleaned(layout: Layout) -> Layout:
        asides = tuple(filter(None, map(kept, layout.asides)))
        return layout if asides == layout.asides else structs.replace(layout, asides=asides, redacted=True)

    def updated(data: bytes) -> StoredLayout | None:
        """The new value of a layout that is outdated."""
        with suppress(*UNREADABLE):
            stored = unpack(data, StoredLayout)
            if (layout := cleaned(stored.layout)) is not stored.layout:
                return StoredLayout(layout, stored.blocks)
        return None

    def rewrite(branch: int) -> None:
        own = select(layouts).where(layouts.c.branch == branch).order_by(layouts.c.length.desc(), layouts.c.id.desc())
        for age, row in enumerate(run(own).all()):
            if stored := updated(row.data):
                run(update(layouts).where(layouts.c.id == row.id).values(data=pack(stored)))
                if not age:  # a new row makes a running proxy read the branch again
                    archive.views.add_stored_layout(branch, row.length, stored)

    archive.database.in_steps({row.branch for row in bundle.all_rows(archive, layouts) if updated(row.data)}, rewrite)
