"""Takes forgotten conversations out of what bili has told others of them: the notice of project memory, and handoffs.

Each view that changes costs one cache miss. A conversation that goes on from a forgotten one keeps its handoff, as it
keeps the messages.
"""

from collections.abc import Collection

from msgspec import structs
from sqlalchemy import or_, select, update

from bili_mitm.archive import Archive
from bili_mitm.archive.database import pack, unpack
from bili_mitm.archive.schema import attachments, branches, conversations, layouts
from bili_mitm.archive.sqlite import among
from bili_mitm.archive.views import StoredLayout
from bili_mitm.conversations import recall
from bili_mitm.folding.layout import Aside, Layout


def remove(archive: Archive, names: Collection[str]) -> None:
    """It comes before the conversations are deleted, since it goes by their titles."""
    run, doomed = archive.store.run, among(conversations.c.id, names)
    rows = run(select(conversations.c.title, conversations.c.repository).where(doomed)).all()
    titles = [recall.title(row.title) for row in rows]
    projects = {row.repository for row in rows} - {""}
    attached = select(branches.c.id).where(among(branches.c.conversation, names))
    given = select(attachments.c.branch).where(attachments.c.attached.in_(attached))
    told = select(branches.c.conversation).where(branches.c.id.in_(given))
    hearers = or_(among(conversations.c.repository, projects), conversations.c.id.in_(told))

    def kept(aside: Aside) -> Aside | None:
        if any(f"@{name}." in aside.text for name in names):
            return None
        return structs.replace(aside, text=recall.without(aside.text, titles))

    def cleaned(layout: Layout) -> Layout:
        asides = tuple(filter(None, map(kept, layout.asides)))
        return layout if asides == layout.asides else structs.replace(layout, asides=asides, redacted=True)

    def rewrite(branch: int) -> None:
        own = select(layouts).where(layouts.c.branch == branch).order_by(layouts.c.length.desc(), layouts.c.id.desc())
        for age, row in enumerate(run(own).all()):
            stored = unpack(row.data, StoredLayout)
            if (layout := cleaned(stored.layout)) is stored.layout:
                return  # what its first request was told stands in all its later layouts
            stored = StoredLayout(layout, stored.blocks)
            run(update(layouts).where(layouts.c.id == row.id).values(data=pack(stored)))
            if not age:  # a new row makes a running proxy read the branch again
                archive.views.add_stored_layout(branch, row.length, stored)

    others = select(branches.c.id).join(conversations).where(hearers, ~doomed)
    archive.database.in_steps(run(others).scalars().all(), rewrite)
