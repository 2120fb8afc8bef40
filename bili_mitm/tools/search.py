"""`search_context`: the passages that answer a query."""

from dataclasses import replace
from functools import lru_cache
from math import inf

from msgspec import Struct

from bili_mitm import printable, wording
from bili_mitm.conversations import recall
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.folding.quoting import shortened
from bili_mitm.folding.shape import Shape
from bili_mitm.ranking.passages import ROLES
from bili_mitm.ranking.visible import Visible
from bili_mitm.search.corpus import Filter
from bili_mitm.search.finder import Hit
from bili_mitm.search.reach import EVERY_REF
from bili_mitm.tools import refs
from bili_mitm.tools.scope import Scope, ToolError

MOST_HITS = 15
USUAL_HITS, USUAL_TOKENS = 12, 1900  # where the model gives no limit
RECALLED_TOKENS = 1730  # the same in project memory, where each hit also names its conversation
TITLE_CHARS = 40


class Query(Struct):
    query: str
    limit: int | None = None
    role: str | None = None
    tool: str | None = None
    range: str | None = None
    scope: str | None = None


def search_context(scope: Scope, asked: Query) -> str:
    wants_project = (asked.scope or "").strip().lower() == "project" and not asked.range
    only = replace(filter_for(scope, asked), project=scope.project if wants_project else "")
    usual = RECALLED_TOKENS if only.project else USUAL_TOKENS
    limit, tokens = (min(max(asked.limit, 1), MOST_HITS), inf) if asked.limit else (USUAL_HITS, usual)
    hits = scope.search.find(asked.query, limit, scope.lineage, only, tokens)
    notes = [wording.text("memory_off")] if wants_project and not scope.project else []
    if not hits:
        filtered = ", or no filter" if asked.role or asked.tool or asked.range else ""
        wider = ', or scope "project"' if scope.project and not wants_project else ""
        advice = " ".join([f"Try other or fewer words{filtered}{wider}.", *notes])
        return f"<bili-results>Nothing matches. {advice}</bili-results>"
    quotes = (quote(scope, hit, recalled=bool(only.project) and hit.address.elsewhere) for hit in hits)
    advice = wording.text("recalled" if only.project else "results")
    return "\n".join(["<bili-results>", *quotes, *notes, advice, "</bili-results>"])


def filter_for(scope: Scope, asked: Query) -> Filter:
    shape, role = scope.shape, (asked.role or "").strip().lower()
    if role and role not in ROLES:
        raise ToolError(f"role is one of {', '.join(ROLES)}.")
    within = refs.resolve(scope, asked.range) if asked.range else None
    if within and within.suffix:
        raise ToolError("range takes only this conversation's own refs. Use decompress with a pattern.")
    live = seen_whole(shape)
    # The request is no answer to itself, unless it was cut and the model is told to search it.
    question = shape.history.ref(shape.request) if shape.request is not None else 0
    refs_within = within.refs if within else EVERY_REF
    folded = (*(piece for block in shape.layout.blocks for piece in block.pieces), shape.layout.working_set)
    return Filter(role, asked.tool or "", refs_within, live, _visible(folded), question if question in live else 0)


def seen_whole(shape: Shape) -> set[int]:
    """The refs of the live messages that neither bili has cut nor the client has blanked."""
    history, cut = shape.history, {patch.at for patch in shape.layout.patches}
    if isinstance(history, StoredHistory):
        cut.update(at for at in shape.live if history.entries[at].blanked)
    return {history.ref(at) for at in shape.live if at not in cut}


@lru_cache(1)  # a model often makes several searches at once
def _visible(texts: tuple[str, ...]) -> Visible:
    return Visible(filter(None, texts))


def quote(scope: Scope, hit: Hit, *, recalled: bool) -> str:
    about = scope.archive.store.about(hit.address.conversation) if recalled else None
    return wording.quotation(
        str(hit.address),
        hit.role,
        hit.text,
        page=hit.offset // scope.page + 1,
        line=hit.line,
        tool=hit.tool,
        time=printable.moment(hit.address.time),
        agent=(about.agent or about.wire) if about else "",
        title=shortened(recall.title(about.title), TITLE_CHARS).rstrip("… ") if about else "",
        in_view="yes" if hit.in_view else "",
        also=" ".join(map(str, hit.copies)),
        newer_than=" ".join(map(str, hit.newer_than)),
    )
