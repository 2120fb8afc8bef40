"""`bili search`: the tool's ranking, over all of the user's conversations."""

import sys
import textwrap

from bili_mitm.cli import progress, terminal
from bili_mitm.cli.opening import open_archive
from bili_mitm.errors import BiliError
from bili_mitm.ranking.passages import ROLES
from bili_mitm.search.corpus import Address, Filter
from bili_mitm.search.finder import Hit, Search


def run(query: str, limit: int, session: str | None, only: Filter, *, as_json: bool) -> None:
    if session and only.selection:
        raise BiliError("--session names one conversation, so it takes no --project, --agent, --since or --until.")
    if only.role and only.role not in ROLES:
        raise BiliError(f"--role is one of {', '.join(ROLES)}.")
    with open_archive() as archive:
        lineage = archive.store.lineage(archive.ledger.head(session)) if session else None
        search = Search.of(archive)
        if search.index_some(lineage):
            with progress.working("Indexing what is new"):
                search.catch_up(lineage)
        hits = search.find(query, limit, lineage, only)
    if as_json:
        terminal.print_json({"hits": [public(hit) for hit in hits]})
    if not hits:
        sys.exit("bili: nothing in the archive matches.")
    for hit in () if as_json else hits:
        print(terminal.plain(heading(hit)))
        print(textwrap.indent(terminal.plain(hit.text).strip("\n"), "    "), end="\n\n")


def public(hit: Hit) -> dict[str, object]:
    def place(at: Address) -> dict[str, object]:
        return {"conversation": at.conversation, "ref": at.ref, "time": terminal.timestamp(at.time)}

    others = {"newer_than": [*map(place, hit.newer_than)], "also_in": [*map(place, hit.copies)]}
    return place(hit.address) | {"role": hit.role, "tool": hit.tool, "line": hit.line, "text": hit.text} | others


def heading(hit: Hit) -> str:
    at = hit.address
    words = [at.conversation, at.ref, hit.role, hit.tool, terminal.moment(at.time), f"line {hit.line}" * (hit.line > 1)]
    for label, others in (("newer than", hit.newer_than), ("also in", hit.copies)):
        refs = (
            other.ref if other.conversation == at.conversation else f"{other.conversation} {other.ref}"
            for other in others
        )
        words += [f"({label} {', '.join(refs)})"] if others else []
    return " ".join(filter(None, words))
