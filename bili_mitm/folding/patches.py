"""The edits allowed to a live item: cutting one that is too large, and restoring what one points at."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import structs

from bili_mitm import wording
from bili_mitm.agents.injections import injections, is_pointer
from bili_mitm.folding import instructions
from bili_mitm.folding.layout import History, Layout, Patch
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.tool_use import calls
from bili_mitm.items import Kind, Part, message_ref

LEAST_TOKENS = 150  # cutting a text to less would save nothing beside the notice


def with_patches(layout: Layout, patches: Iterable[Patch]) -> Layout:
    by_part = {(patch.at, patch.part): patch for patch in (*layout.patches, *patches)}
    return structs.replace(layout, patches=tuple(by_part.values()))


def restore_pointers(shape: Shape, start: int) -> Layout:
    """Give each result from `start` on that says "unchanged since last read" the folded result that it means."""
    history, live = shape.history, set(shape.live)
    patched = {(patch.at, patch.part): patch for patch in shape.layout.patches}
    patches: list[Patch] = []
    pointers = [at for at in shape.live if at >= start and history.outline(at).pointer]
    for at in pointers:
        for index, part in enumerate(history.item(at).editable):
            if (at, index) in patched or not is_pointer(part):
                continue
            source = pointed_at(history, at, part)
            if source and source[0] not in live:
                # What the client had added to that result was for its moment, and may have been ended since.
                notice = wording.text("restored", ref=message_ref(history.ref(source[0])))
                added = f"\n{notice}\n{instructions.output(source[1])}"
                if not any(patch.text.endswith(added) for patch in (*patched.values(), *patches)):
                    patches.append(Patch(at, index, part.text + added, history.count(added)))
    return with_patches(shape.layout, patches) if patches else shape.layout


def answered_calls(history: History, end: int) -> Iterator[tuple[Part, int, Part]]:
    """Each call with its result's position and the result, from `end` back to the start."""
    results: dict[str, tuple[int, Part]] = {}
    for at in range(end, -1, -1):
        for part in reversed(history.item(at).of(Kind.CALL, Kind.RESULT)):
            if part.kind is Kind.RESULT:
                results[part.call_id] = (at, part)
            elif part.call_id in results:
                yield part, *results.pop(part.call_id)


def pointed_at(history: History, at: int, pointer: Part) -> tuple[int, Part] | None:
    """The newest real result of the same call or, failing that, of a call by that tool on the same file."""
    earlier = answered_calls(history, at)
    repeat = next((call for call, _, result in earlier if result.call_id == pointer.call_id), None)
    if not repeat:
        return None
    same_file = None
    for call, position, result in earlier:
        if call.name == repeat.name and not result.error and not is_pointer(result):
            if call.arguments == repeat.arguments:
                return position, result
            if not same_file and calls.path_of(call) and calls.path_of(call) == calls.path_of(repeat):
                same_file = position, result
    return same_file


def clip(
    shape: Shape,
    positions: Iterable[int],
    excess: int,
    *,
    only: Kind | None = None,
    spare: bool = True,
    retrievable: bool = True,
) -> Layout:
    """Cut the largest texts among these items to one size, so as to save `excess` tokens.

    A result that is cut loses its images and documents. `spare` is whether the client's instructions stay whole, and
    `retrievable` is whether the model has `decompress`.
    """
    history = shape.history
    patched = {(patch.at, patch.part): patch for patch in shape.layout.patches}
    texts: dict[tuple[int, int], tuple[str, str, str]] = {}  # the part's own words, between what the client has added
    sizes: dict[tuple[int, int], tuple[int, int, int]] = {}  # as it stands, as it first came, and of its media
    for at in positions:
        item = history.item(at)
        for index, part in enumerate(item.editable):
            if part.path and only in (None, part.kind) and not (spare and is_instruction(part)):
                media = sum(m.tokens for m in item.of(Kind.MEDIA) if m.call_id and m.call_id == part.call_id)
                first, patch = history.count(part.text) + media, patched.get((at, index))
                text, own = patch.text if patch and patch.growth > 0 else part.text, instructions.output(part)
                spared = spare and own and text is part.text and own in text
                texts[at, index] = text.partition(own) if spared else ("", text, "")
                added = history.count(texts[at, index][0] + texts[at, index][2])
                sizes[at, index] = (first + (patch.growth if patch else 0) - added, first, media)
    cap = level([now for now, *_ in sizes.values()], excess)
    patches = []
    for (at, index), (now, first, media) in sizes.items():
        if now > max(cap, 2 * LEAST_TOKENS):
            before, whole, after = texts[at, index]
            keep = min(len(whole), len(whole) * cap // max(1, history.count(whole)))
            lost = [f"{len(whole) - keep} characters"] * (keep < len(whole)) + ["images or documents"] * bool(media)
            notice = cut_notice(" and ".join(lost), history.ref(at), retrievable=retrievable)
            text = f"{before}{whole[: keep - keep // 4]}\n{notice}\n{whole[len(whole) - keep // 4 :]}{after}"
            patches.append(Patch(at, index, text, history.count(text) - first))
    return with_patches(shape.layout, patches)


def is_instruction(part: Part) -> bool:
    """Whether it holds lasting words of the client's, and nothing of the user's or a tool's."""
    if part.kind is Kind.RESULT or (part.kind is Kind.PROMPT and instructions.output(part)):
        return False
    return any(found.lasts for found in injections(part))


def own_tokens(shape: Shape, positions: Collection[int]) -> int:
    """Of these items as they stand, less the client's instructions, which `clip` spares."""
    history = shape.history
    parts = (part for at in positions for part in history.item(at).editable if not is_instruction(part))
    growth = sum(patch.growth for patch in shape.layout.patches if patch.at in positions and not patch.images)
    return sum(history.count(instructions.output(part)) for part in parts) + growth


def drop_images(shape: Shape, count: int, *, retrievable: bool) -> Layout:
    """Put a notice in the place of the oldest `count` images that are still in the view."""
    history, patches = shape.history, []
    dropped = {patch.at: patch.images for patch in shape.layout.patches if patch.images}
    for at, images in images_by_item(shape).items():
        gone = min(len(images), dropped.get(at, 0) + count)
        if gone > dropped.get(at, 0):
            count -= gone - dropped.get(at, 0)
            notice = cut_notice("an image", history.ref(at), retrievable=retrievable)
            growth = sum(history.count(notice) - image.tokens for image in images[:gone])
            patches.append(Patch(at, -1, notice, growth, gone))
    return with_patches(shape.layout, patches)


def image_count(shape: Shape) -> int:
    return sum(map(len, images_by_item(shape).values())) - sum(patch.images for patch in shape.layout.patches)


def images_by_item(shape: Shape) -> dict[int, list[Part]]:
    """The images of each live item, less those of results that were cut."""
    found = {}
    for at in shape.live:
        item = shape.history.item(at)
        cut = {item.editable[p.part].call_id for p in shape.layout.patches if p.at == at and not p.images} - {""}
        found[at] = [part for part in item.of(Kind.MEDIA) if is_image(part) and part.call_id not in cut]
    return found


def is_image(part: Part) -> bool:
    return bool(part.tokens) and "pdf" not in part.text


def cut_notice(what: str, ref: int, *, retrievable: bool) -> str:
    advice = wording.text("cut_retrieval", ref=message_ref(ref)) if retrievable else ""
    return f"[{wording.text('cut', what=what)} {advice}".rstrip() + "]"


def level(sizes: list[int], excess: int) -> int:
    """The largest cap on the sizes that takes `excess` off their sum."""
    descending, total = [*sorted(sizes, reverse=True), 0], 0
    for count, size in enumerate(descending[:-1], 1):
        total += size
        if (cap := (total - excess) // count) >= descending[count]:
            return max(cap, LEAST_TOKENS)
    return LEAST_TOKENS
