"""A range of the view as plain text, for a model to summarise."""

from itertools import takewhile

from bili_mitm import wording
from bili_mitm.folding import patches
from bili_mitm.folding.quoting import both_ends
from bili_mitm.folding.shape import Shape
from bili_mitm.items import Kind, message_ref

RESULT_CHARS = 3000  # what a summary needs of a tool's output is nearly always at one of its ends


def transcript(shape: Shape, end: int, most_chars: int) -> str:
    """The view up to a position. The longest items are shortened until it fits."""
    history = shape.history
    pieces = {block.start: "\n".join(block.pieces) for block in shape.layout.blocks if block.start < end}
    texts: dict[int, tuple[str, str]] = {}
    for at in takewhile(lambda at: at < end, shape.live):
        item = history.item(at)
        is_output = item.of(Kind.RESULT) and not item.of(Kind.PROMPT)
        text = both_ends(item.text, RESULT_CHARS) if is_output else item.text
        texts[at] = (item.speaker, wording.inert(text))
    sizes = [len(text) + wording.QUOTATION_CHARS for _, text in texts.values()]
    excess = sum(sizes) + sum(map(len, pieces.values())) - most_chars
    cap = patches.level(sizes, excess) if excess > 0 else most_chars
    for at, (speaker, text) in texts.items():
        if text:
            pieces[at] = wording.quotation(message_ref(history.ref(at)), speaker, both_ends(text, cap))
    return "\n".join(text for _, text in sorted(pieces.items()))
