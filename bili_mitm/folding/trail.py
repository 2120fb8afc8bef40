"""Turns old items into notes on what happened: what an engineer would need to resume the work."""

import re
from collections.abc import Iterator, Sequence

from bili_mitm import wording
from bili_mitm.folding import calls, instructions
from bili_mitm.folding.layout import REQUEST, History, Note, Topic
from bili_mitm.items import Kind, Part, message_ref
from bili_mitm.wording import names

TROUBLE = re.compile(r"^.{0,200}?\b(error|fail(ed|ure)?|exception|panic|fatal)\b.*", re.I | re.M)
# All but the last three parts of a long path.
LONG_PATH = re.compile(r"(?<![^\s\"'=])(/[\w.-]+){3,}/(?=[\w.-]+/[\w.-]+/[\w.-]+(?![\w./-]))")
SHORT_RESULT = 160  # characters: a result this short is quoted whole
# Ranks. When a block must shrink, the lowest go first.
CONCLUSION, FAILURE, CHANGE, CALL, REMARK, REMINDER = 6, 5, 4, 3, 2, 1


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"


def one_line(text: str, most: int) -> str:
    return wording.inert(shortened(" ".join(shortened(text, most * 20).split()), most))


def heading(call: Part, most: int) -> str:
    return f"{one_line(call.name, 80)} {one_line(LONG_PATH.sub('…/', calls.subject(call)[: most * 20]), most)}"


def notes_of(history: History, positions: Sequence[int]) -> Iterator[Note]:
    waiting: dict[str, Part] = {}
    for at in positions:
        ref = history.ref(at)
        for part in history.item(at).parts:
            yield from instructions.notes(ref, part, waiting.get(part.call_id) if part.kind is Kind.RESULT else None)
            if part.kind is Kind.CALL and part.call_id:
                waiting[part.call_id] = part
            elif part.kind in (Kind.RESULT, Kind.OTHER) and part.call_id in waiting:
                yield from on_call(waiting.pop(part.call_id), ref, part)
            else:
                ends_turn = not any(history.outline(near).calls for near in (at, at + 1) if near < len(history))
                yield from on_words(ref, part, ends_turn=ends_turn)


def on_words(ref: int, part: Part, *, ends_turn: bool) -> Iterator[Note]:
    label = message_ref(ref)
    match part.kind:
        case Kind.PROMPT:
            yield Note(Topic.USER, ref, part.text, REQUEST)
        case Kind.NOTICE:
            yield Note(Topic.CLIENT, ref, shortened(part.text, 1000))
        case Kind.TEXT if calls.PROPOSED_PLAN in part.text:
            yield Note(Topic.PLAN, ref, part.text, about="plan")
        case Kind.TEXT:
            line = f"{label} assistant: {one_line(part.text, 700 if ends_turn else 200)}"
            yield Note(Topic.LINE, ref, line, CONCLUSION if ends_turn else REMARK)
        case Kind.INSTRUCTION | Kind.REMINDER:
            yield Note(Topic.LINE, ref, f"{label} client: {one_line(part.text, 120)}", REMINDER, about=part.text[:120])
        case Kind.CALL:
            yield Note(Topic.LINE, ref, f"{label} {heading(part, 160)}", CALL)
        case Kind.MEDIA if not part.call_id:
            yield Note(Topic.LINE, ref, f"{label} user attached {one_line(part.text, 60)}", CHANGE)


def on_call(call: Part, ref: int, result: Part) -> Iterator[Note]:
    if calls.is_users_answer(call, result):
        yield Note(Topic.LINE, ref, f"{message_ref(ref)} {heading(call, 400)}", CONCLUSION)
        yield Note(Topic.USER, ref, result.text)
    elif calls.is_approved_plan(call, result):
        plan = calls.argument(call, ("plan",))
        text = result.text if plan.strip() in result.text else f"{plan}\n{result.text}"
        yield Note(Topic.PLAN, ref, text, about="plan")
    elif calls.is_todo(call) and not result.error:
        yield Note(Topic.TODO, ref, call.text, about="todo")
    elif task := calls.task_of(call, result):
        name, is_open = f"task {one_line(task[0], 40)}", task[1]
        if is_open:
            yield Note(Topic.TODO, ref, f"{name}\n{call.text}", about=name)
        else:
            yield Note(Topic.LINE, ref, f"{message_ref(ref)} {name} is closed", CHANGE, about=name)
    else:
        yield from on_work(call, ref, result)


def on_work(call: Part, ref: int, result: Part) -> Iterator[Note]:
    """A call made again replaces its note: polling takes one line, and an error stays until it is put right."""
    failed, output = calls.failed(result), result.text.strip()
    changed = [] if failed else calls.files_changed(call)
    if failed:
        rank, outcome = FAILURE, f"failed\n{wording.quoted(trouble(output))}"
    elif changed:
        rank, outcome = CHANGE, "done"
    else:
        count = output.count("\n") + 1 if output else 0
        rank, outcome = CALL, "1 line" if count == 1 else f"{count} lines"
        if 0 < len(output) <= SHORT_RESULT and not names.own(call.name):
            outcome += f"\n{wording.quoted(output)}"
    line = f"{message_ref(ref)} {heading(call, 160)} → {outcome}"
    yield Note(Topic.LINE, ref, line, rank, about=f"{call.name} {calls.subject(call)[:400]}")
    yield from (Note(Topic.FILE, ref, one_line(path, 200), CONCLUSION, about=f"file {path}") for path in changed)


def trouble(output: str) -> str:
    """The first three lines of a failed call's output that say what went wrong, or else its last two."""
    lines = [found[0] for found in TROUBLE.finditer(output[:20_000])]
    if not lines:
        lines = [line for line in output.splitlines() if line.strip()][-2:]
    distinct = list(dict.fromkeys(map(str.strip, lines)))
    return "\n".join(shortened(line, 200) for line in distinct[:3])
