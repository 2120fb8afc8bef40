"""Splices the view: the client's own bytes, with what the layout puts in their place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec import structs

from bili_mitm.conversations.history import StoredHistory
from bili_mitm.folding.layout import Block, Layout, Patch
from bili_mitm.items import Kind, Outline, Quoted
from bili_mitm.wires.base import Wire
from bili_mitm.wires.rawjson import Raw


@dataclass(frozen=True)
class View:
    """A history under a layout, as the pieces that a wire writes."""

    items: Sequence[Raw]  # as the client sent them
    outlines: Sequence[Outline]
    history: StoredHistory  # as far as they are stored
    layout: Layout

    def pieces(self) -> Iterator[Raw | str]:
        for section in self.sections():
            if isinstance(section, range):
                yield from (piece for _, piece in self.live(section))
            else:
                yield from section.pieces if isinstance(section, Block) else [section]

    def sections(self) -> Iterator[range | Block | str]:
        """The runs of live positions, the blocks between them, and bili's other words."""
        layout, start = self.layout, 0
        yield from self._asides(-1)
        for block in layout.blocks:
            yield range(start, block.start)
            yield structs.replace(block, text=f"{layout.guide}\n{block.text}") if start == 0 else block
            start = block.end
        if layout.working_set:
            yield Quoted(layout.working_set)
        yield range(start, len(self.items))

    def _asides(self, at: int) -> list[str]:
        asides = (aside for aside in self.layout.asides if aside.at == at)
        return [piece for aside in asides for piece in (aside.text, Quoted(aside.quotes)) if piece]

    def live(self, section: range) -> Iterator[tuple[int | None, Raw | str]]:
        """Each piece with its position in the history. A hidden round or an aside has none."""
        wire = self.history.wire
        echo, with_asides = list[int](), {aside.at for aside in self.layout.asides}
        for is_reply, run in groupby(section, lambda at: self.outlines[at].reply):
            positions = list(run)
            if is_reply and self.layout.tools and self.history.rounds(positions[0]) is not None:
                echo = positions
            elif is_reply:
                yield from ((at, kept) for at in positions if (kept := self._thinned(self._item(at), positions[0])))
            else:
                items = [self._item(at) for at in positions]
                if echo:
                    replayed = wire.replay(self._rounds(echo), [self.items[at] for at in echo], items)
                    before, items, echo = replayed[: -len(items)], replayed[-len(items) :], []
                    yield from ((None, kept) for raw in before if (kept := self._thinned(raw, positions[0] - 1)))
                for at, raw in zip(positions, items, strict=True):
                    yield at, raw
                    if at in with_asides:
                        yield from ((None, aside) for aside in self._asides(at))
        yield from ((at, self.items[at]) for at in echo)  # a history that ends in a reply, for the model to continue

    def _rounds(self, echo: list[int]) -> list[bytes]:
        """Providers refuse thinking that nothing follows, which is all that a last round may have had."""
        rounds = self.history.rounds(echo[0]) or []
        while rounds and all(part.kind is Kind.THINKING for part in self.history.wire.item(rounds[-1]).parts):
            rounds = rounds[:-1]
        return rounds

    def _thinned(self, raw: Raw, at: int) -> Raw | None:
        return self.history.wire.without_thinking(raw) if at < self.layout.thinking_from else raw

    def _item(self, at: int) -> Raw:
        raw, outline, history = self.items[at], self.outlines[at], self.history
        if at < len(history) and (first := history.outline(at)).volatile and first.sha256 != outline.sha256:
            untouched = self.layout.degraded and not self.layout.alters  # the provider took only the client's own bytes
            raw = raw if untouched else history.wire.restore(raw, history.first_version(at))
        if not self.layout.patches:
            return raw
        return patched(history.wire, raw, [patch for patch in self.layout.patches if patch.at == at])


def patched(wire: Wire, raw: Raw, patches: Sequence[Patch]) -> Raw:
    """An item with its patches applied."""
    if texts := {patch.part: patch.text for patch in patches if not patch.images}:
        raw = wire.with_texts(raw, texts)
    for patch in patches:
        if patch.images:
            raw = wire.without_images(raw, patch.images, patch.text)
    return raw
