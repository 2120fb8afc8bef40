"""`bili export`, the import of a capsule, `bili show`, and the conversations that `bili --attach` names."""

import os
import sys
from pathlib import Path

from msgspec import structs

from bili_mitm.archive import Archive
from bili_mitm.archive.bundle import as_bytes
from bili_mitm.archive.merge import Merged
from bili_mitm.capsule import Capsule
from bili_mitm.capsule.packing import MAX_BYTES, RAISE_LIMIT
from bili_mitm.cli import progress, terminal
from bili_mitm.cli.opening import open_archive
from bili_mitm.cli.reports import chosen
from bili_mitm.errors import BiliError, CapsuleError
from bili_mitm.export.capsules import import_capsule
from bili_mitm.export.document import Message
from bili_mitm.export.forms import exported
from bili_mitm.export.lookup import Shown, look_up
from bili_mitm.export.markdown import caption
from bili_mitm.location import chosen_tenant
from bili_mitm.projects import repository_of

MOST_INDENTS = 20


def export(named: str | None, form: str, output: Path | None, *, full: bool) -> None:
    with open_archive() as archive, progress.working("Exporting"):
        conversation = chosen(archive, named, "export").id
        data = exported(archive, conversation, form, full=full)
    if output and str(output) != "-":
        _write_private(output, data)
        print(f"Wrote conversation {conversation} to {output}, in the format {form}.", file=sys.stderr)
    else:
        sys.stdout.buffer.write(data)


def import_file(file: Path, max_bytes: int) -> None:
    with open_archive() as archive:
        merged = _imported(archive, file, max_bytes)
    name = merged.conversation
    if merged.originals or merged.blocks:
        added = f"{terminal.count(merged.originals, 'message')} and {terminal.count(merged.blocks, 'block')}"
        print(f"Imported {added} into conversation {name}. `bili --attach {name} AGENT` gives it to a new launch.")
    else:
        print(f"Conversation {name} is already here, so nothing was added.")


def show(named: str | None, ref: str, *, raw: bool, as_json: bool) -> None:
    if raw and as_json:
        raise BiliError("give --raw or --json, not both. The JSON holds the stored bytes too, as `original`.")
    ref, _, subagent = ref.partition("@")  # as the model's search names a subagent's message
    with open_archive() as archive:
        conversation = chosen(archive, subagent or named, "show").id
        found = look_up(archive, archive.ledger.head(conversation), ref)
    if as_json:
        terminal.print_json({"conversation": conversation, "items": [_public(shown) for shown in found]})
        return
    for shown in found:
        item = shown.item
        lines = [f"{conversation} {caption(item)}"]
        lines += [f"  folded into {caption(holder)}" for holder in shown.holders]
        lines += [f"  {'  ' * min(depth, MOST_INDENTS)}from {caption(source)}" for depth, source in shown.sources]
        stored = item.original if isinstance(item, Message) and item.original else item.text
        text = stored if raw else "\n".join([*lines, "", item.text or "(no text; --raw prints its JSON)", ""])
        exact = raw and not sys.stdout.isatty()
        sys.stdout.buffer.write((as_bytes(text) if exact else terminal.plain(text).encode(errors="replace")) + b"\n")


def attached(named: list[str]) -> tuple[int, ...]:
    """The newest branch of each conversation that `--attach` names."""
    if not all(named):
        raise BiliError("--attach needs `last`, the id of a conversation, or a capsule file.")
    if chosen_tenant():
        raise BiliError("a launch uses your own archive, so --attach cannot take from BILI_TENANT's. Export a capsule.")
    with open_archive() as archive:
        return tuple(dict.fromkeys(_head(archive, name) for name in named))


def _head(archive: Archive, named: str) -> int:
    """A capsule is imported first."""
    if named == "last":
        project = repository_of(str(Path.cwd()))
        for last in archive.memory.recent(project, 1):
            said = f"attached {last.conversation} ({last.agent}, {terminal.moment(last.updated)}): {last.title}"
            print(terminal.plain(f"bili: {said}"), file=sys.stderr)
            return last.branch
        raise BiliError(
            terminal.plain(f"{project} has no conversation to attach yet. `bili import` adds those from agents' logs.")
        )
    if os.sep in named or Path(named).is_file():
        file = Path(os.path.expanduser(named))  # noqa: PTH111 - it never raises
        named = _imported(archive, file, MAX_BYTES).conversation
    return archive.ledger.head(named)


def _imported(archive: Archive, file: Path, max_bytes: int) -> Merged:
    data, most = bytearray(), max_bytes * 2  # base64 adds a third to what does not compress
    try:
        with file.open("rb") if str(file) != "-" else sys.stdin.buffer as source:
            while len(data) <= most and (chunk := source.read(2**20)):
                data += chunk
    except OSError as error:
        raise BiliError(f"cannot read {file}: {error.strerror}") from error
    try:
        if len(data) > most:
            raise CapsuleError(f"the file is larger than the limit of {max_bytes:,} bytes allows. {RAISE_LIMIT}")
        with progress.working("Importing"):
            return import_capsule(archive, Capsule.from_json(bytes(data)), max_bytes)
    except CapsuleError as error:
        raise CapsuleError(terminal.plain(f"cannot import {file}: {error}")) from error


def _public(shown: Shown) -> dict[str, object]:
    item = shown.item
    return {
        "type": "message" if isinstance(item, Message) else "block",
        **structs.asdict(item),
        "folded_into": [holder.ref for holder in shown.holders],
    }


def _write_private(path: Path, data: bytes) -> None:
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if path.is_file():  # it may have been there before; a pipe or a device keeps its mode
                path.chmod(0o600)
            file.write(data)
    except OSError as error:
        raise BiliError(f"cannot write {path}: {error.strerror}") from error
