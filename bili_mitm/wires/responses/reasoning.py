"""Takes reasoning out of a Responses history and leaves it valid.

From GPT-6.2, reasoning is bound to all that came before it. The provider refuses an item of a reply that has its `id`
and comes without that reply's reasoning, so the ids go with the reasoning. A few kinds of item cannot lose theirs.
Their reasoning is sent after all, and the provider withholds it from the model if it no longer fits.
"""

from collections.abc import Sequence

from bili_mitm.wires import rawjson
from bili_mitm.wires.rawjson import Raw

# The items of a reply whose `id` is optional, according to OpenAI's SDK.
ID_OPTIONAL = (
    *("message", "function_call", "custom_tool_call", "tool_search_call"),
    *("shell_call", "apply_patch_call"),
)


class NeedsReasoning(bytes):
    """An item that is valid only beside the reasoning of its reply."""


def kind_of(raw: Raw) -> str:
    """The type of an item that a reply gave; empty for one that the client wrote."""
    item = rawjson.fields(raw)
    kind = str(rawjson.load(item.get("type")) or "message")
    if kind == "message":
        return kind if rawjson.load(item.get("role")) == "assistant" else ""
    return kind if kind in ("reasoning", "program") or kind.endswith(("_call", "_request")) else ""


def unbound(raw: Raw) -> Raw | None:
    """None for reasoning, and any other item without its tie to it. References stay, as the provider resolves them."""
    kind, item = kind_of(raw), rawjson.fields(raw)
    if kind == "reasoning":
        return None
    if not kind or "id" not in item:
        return raw
    if kind not in ID_OPTIONAL:
        return NeedsReasoning(raw)
    return rawjson.join_fields({name: value for name, value in item.items() if name != "id"})


def with_required(view: Sequence[Raw | str], history: Sequence[Raw]) -> list[Raw | str]:
    """The view with each reply that has a `NeedsReasoning` item as the client sent it, up to that item."""
    pieces: list[Raw | str] = []
    end = 0  # of the part of the history that has been searched
    for piece in view:
        if isinstance(piece, NeedsReasoning) and piece in history[end:]:
            restored_to, end = end, history.index(piece, end) + 1
            start = end - 1
            while start > restored_to and kind_of(history[start - 1]):
                start -= 1
            for raw in reversed(history[start : end - 1]):
                if pieces and pieces[-1] == unbound(raw):
                    pieces.pop()
            pieces += history[start : end - 1]
        pieces.append(piece)
    return pieces
