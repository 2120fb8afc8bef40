"""The agent's tasks: notes on each change to them, and the one table of how they stand."""

import re
from collections.abc import Iterable, Iterator, Sequence

from bili_mitm import wording
from bili_mitm.folding.layout import Block, Note, Topic
from bili_mitm.folding.tool_use import calls
from bili_mitm.items import Part, message_ref

CLOSED = ("completed", "deleted", "cancelled")
MOST_CLOSED = 8  # shown, so that none is done twice
# What a note is about: a whole list, or the open work that a digest named. Else it is "task N", or "task N status".
LIST, OPEN = "todo", "open work"
TITLE_KEYS = ("content", "step", "description", "title")
CREATED = re.compile(r"Task #(\w{1,40}) created")


def is_about_tasks(call: Part) -> bool:
    return calls.is_todo(call) or call.name in ("TaskCreate", "TaskUpdate")


def notes(ref: int, call: Part, result: Part) -> Iterator[Note]:
    if calls.is_todo(call):
        yield Note(Topic.TODO, ref, _listed(call), about=LIST)
        return
    created = CREATED.match(result.text) if call.name == "TaskCreate" else None
    name = f"task {created[1] if created else calls.argument(call, ('taskId',))}"
    if subject := calls.argument(call, ("subject",)):
        yield Note(Topic.TODO, ref, f"{subject}\n{calls.argument(call, ('description',))}".strip(), about=name)
    if status := "pending" if created else calls.argument(call, ("status",)):
        yield Note(Topic.TODO, ref, status, about=f"{name} status")


def _listed(call: Part) -> str:
    lists = (
        [value for value in call.arguments.values() if isinstance(value, list)]
        if isinstance(call.arguments, dict)
        else []
    )
    if not lists or not all(isinstance(task, dict) and task.keys() & TITLE_KEYS for task in lists[0]):
        return call.text
    titles = (next(task[key] for key in TITLE_KEYS if key in task) for task in lists[0])
    rows = (f"[{task.get('status', 'pending')}] {title}" for task, title in zip(lists[0], titles, strict=True))
    return "\n".join(rows).encode(errors="replace").decode()


def _latest(notes: Iterable[Note]) -> dict[str, Note]:
    return {note.about: note for note in notes if note.topic is Topic.TODO}


def _closed(latest: dict[str, Note]) -> list[str]:
    """Oldest first."""
    closing = [note for note in latest.values() if note.about.endswith(" status") and note.text in CLOSED]
    return [note.about.removesuffix(" status") for note in sorted(closing, key=lambda note: note.ref)]


def long_closed(notes: Iterable[Note]) -> set[str]:
    """What the notes are about that the table no longer needs. A task's status goes only together with its title."""
    latest = _latest(notes)
    return {about for name in _closed(latest)[:-MOST_CLOSED] if name in latest for about in (name, f"{name} status")}


def state(blocks: Sequence[Block]) -> list[str]:
    """How the work stood where the blocks end. No block shows this, since it would soon be out of date there."""
    notes = [note for block in blocks for note in block.notes]
    told = [table(notes)]
    if named := _latest(notes).get(OPEN):
        told.append(f'<bili-open as-of="{message_ref(named.seen_ref)}">\n{named.text}\n</bili-open>')
    return list(filter(None, told))


def table(notes: Iterable[Note]) -> str:
    latest = _latest(notes)
    latest.pop(OPEN, None)
    hidden = set(_closed(latest)[:-MOST_CLOSED])
    rows = []
    for name, note in latest.items():
        if name == LIST:
            rows.append(note.text)
        elif not name.endswith(" status") and name not in hidden:
            status = latest[f"{name} status"].text if f"{name} status" in latest else "pending"
            title, _, details = note.text.partition("\n")
            details = "" if status in CLOSED else " ".join(details.split())
            rows.append(f"[{status}] #{name.removeprefix('task ')} {title}{': ' * bool(details)}{details}")
    if not any(rows):
        return ""
    ref = message_ref(max(note.ref for note in latest.values()))
    return "\n".join([f'<bili-tasks as-of="{ref}">', wording.inert("\n".join(rows).strip()), "</bili-tasks>"])
