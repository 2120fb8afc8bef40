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

from bili_mitm.archive import Archive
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
    titles = cache(lambda: dict(run(standing).all()))
    listed = cache(lambda: recall.as_listed(titles().values()))

    def kept(aside: Aside) -> Aside | None:
        if aside.text.startswith(NOTICE):
            return structs.replace(aside, text=recall.listing_only(aside.text, listed()))
        ref = FIRST_REF.search(aside.text)
        return None if ref and ref[1] and ref[1] not in titles() else aside

    def cleaned(layout: Layout) -> Layout:
        asides = tuple(filter(None, map(kept, layout.asides)))
        return layout if asides == layout.asides else structs.replace(layout, asides=asides, redacted=True)

    def changes(branch: int) -> list[tuple[int, int, StoredLayout, bool]]:
        """The row, length and new value of each of its layouts that is outdated, and whether that is its newest."""
        own = select(layouts).where(layouts.c.branch == branch).order_by(layouts.c.length.desc(), layouts.c.id.desc())
        found = []
        for age, row in enumerate(run(own).all()):
            with suppress(*UNREADABLE):
                stored = unpack(row.data, StoredLayout)
                if (layout := cleaned(stored.layout)) is not stored.layout:
                    found.append((row.id, row.length, StoredLayout(layout, stored.blocks), not age))
        return found

    def rewrite(branch: int) -> None:
        for row, length, stored, is_newest in changes(branch):
            run(update(layouts).where(layouts.c.id == row).values(data=pack(stored)))
            if is_newest:  # a new row makes a running proxy read the branch again
                archive.views.add_stored_layout(branch, length, stored)

    archive.database.in_steps(filter(changes, run(select(branches.c.id)).scalars().all()), rewrite)
