"""Notes on calls: what each change did, how each test run ended, what failed and what then worked."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bili_mitm.folding import instructions
from bili_mitm.folding.layout import Note, Topic
from bili_mitm.folding.quoting import one_line, shortened, with_short_paths
from bili_mitm.folding.tool_use import calls, edits, readings, shell
from bili_mitm.folding.trail import prose
from bili_mitm.items import Kind, Part, message_ref
from bili_mitm.wording import names

# Ranks, on the scale of `dialogue`.
CREATION, CHANGE, CHECK, FAILURE, REPORT, ACTION, MENDED, LOOKUP, POLL = 54, 50, 48, 46, 44, 30, 24, 12, 4
SECOND_TRY = 8  # calls after a failure, among which a like command counts as the one that worked
HEADING, COMMAND, OUTPUT_LINE, SHORT_OUTPUT, REPORT_CHARS = 110, 200, 160, 160, 900  # characters
READ_CHARS = 20_000  # at each end of an output
SUBAGENTS = re.compile(r"agent|task(_?output)?|wait(_agent)?|invoke_agent|web_?fetch", re.I)
POLLS = re.compile(r"write_stdin|bash_?output|read_bash|task_?(list|get)|close_agent|sleep", re.I)
LOOKS = re.compile(r"read|view|grep|glob|search|list|^ls$|find|get", re.I)
MAKES = re.compile(r"create|merge|publish", re.I)
TROUBLE = re.compile(r"(?<!\b0 )(?<!no )\b(?:error|fail(?:ed|ure|s)?|exception|panic|fatal|denied|not found)\b", re.I)
VERDICT = re.compile(r"\b(?:pass(?:ed|ing)?|ok|success(?:ful(?:ly)?)?|\d+ (?:issues|tests|errors|problems))\b", re.I)
MADE = re.compile(r"https?://|^\[.{1,100} [0-9a-f]{7,}\]|\b(?:created|merged|switched to|new branch)\b| -> ", re.I)
COMPLETED = re.compile(r'\A\s*\{.{0,200}?"completed": ?"', re.S)
ENVELOPE = re.compile(r"<(task-id|tool-use-id|output-file|usage)>[^<]*</\1>\s*|</?[a-z_-]{1,30}>")


@dataclass(frozen=True)
class Work:
    """A call and its result, under the result's ref."""

    ref: int
    call: Part
    result: Part

    @cached_property
    def command(self) -> str:
        return shell.command(self.call)

    @cached_property
    def failed(self) -> bool:
        return shell.call_failed(self.call, self.result)

    @cached_property
    def output(self) -> str:
        return shell.printed(instructions.output(self.result)).strip()

    @cached_property
    def program(self) -> str:
        return shell.program(self.command)

    @property
    def subject(self) -> str:
        return self.command or calls.subject(self.call)

    @property
    def is_lookup(self) -> bool:
        if self.command:
            return shell.only_looks(self.command)
        return bool(LOOKS.search(self.call.name) or names.own(self.call.name))

    def note(self, outcome: str, rank: int, quote: str = "", most: int = HEADING, shown: str = "") -> Note:
        """A call made again replaces it: polling takes one line, and an error stays until it is put right."""
        subject = (shown or self.subject)[: most * 20]
        subject = subject if most == COMMAND else with_short_paths(subject)  # one that is to be run again stays whole
        line = f"{message_ref(self.ref)} {one_line(self.call.name, 80)} {one_line(subject, most)} → {outcome}"
        return Note(Topic.LINE, self.ref, line, rank, f"{self.call.name} {self.subject[:400]}", quote=quote)


def notes(work: Sequence[Work]) -> Iterator[Note]:
    changed: defaultdict[str, list[tuple[int, edits.Edit]]] = defaultdict(list)
    others: list[Work] = []
    for done in with_polls_joined(work):
        made = [] if done.failed else edits.edits(done.call)
        for edit in made:
            changed[edit.path].append((done.ref, edit))
        others += [] if made else [done]
    for path, changes in changed.items():
        ref, told = changes[-1][0], one_line(edits.described([edit for _, edit in changes]), 2 * COMMAND)
        verb = "wrote" if changes[0][1].old is None else "edited"
        yield Note(
            Topic.LINE,
            ref,
            f"{message_ref(ref)} {verb} {one_line(with_short_paths(path), COMMAND)}: {told}",
            CHANGE,
            times=len(dict(changes)),
        )
    yield from on_calls(others)


def with_polls_joined(work: Sequence[Work]) -> list[Work]:
    """A command that Codex polled until it ended has the last poll's result as its own."""
    running: dict[str, int] = {}
    joined: list[Work] = []
    for done in work:
        at = running.get(calls.argument(done.call, ("session_id",)))
        if at is not None:
            joined[at] = replace(done, call=joined[at].call)
            continue
        if session := shell.session(done.result.text):
            running[session] = len(joined)
        joined.append(done)
    return joined


def on_calls(work: Sequence[Work]) -> Iterator[Note]:
    last_check = {done.program: done for done in work if shell.checks(done.command)}
    remedies: set[int] = set()
    for at, done in enumerate(work):
        outdated = last_check.get(done.program, done) is not done and shell.checks(done.command)
        if not done.failed:
            yield on_success(done, MENDED if outdated else FAILURE + 1 if at in remedies else 0)
            continue
        later = range(at + 1, min(at + 1 + SECOND_TRY, len(work))) if done.program else ()
        remedy = next((n for n in later if work[n].program == done.program and not work[n].failed), None)
        outcome = "failed" if remedy is None else f"failed, and {message_ref(work[remedy].ref)} then worked"
        remedies |= set() if remedy is None else {remedy}
        is_slip = done.is_lookup or edits.edits(done.call) or POLLS.fullmatch(done.call.name)
        rank = MENDED if is_slip or outdated or remedy is not None else FAILURE
        yield done.note(outcome, rank, telling_lines(done.output, TROUBLE, 3) or last_lines(done.output))


def on_success(done: Work, rank: int) -> Note:
    """`rank` replaces the one of its kind, unless it is 0."""
    name, output = done.call.name, done.output
    if shell.session(done.result.text) or POLLS.fullmatch(name):
        return done.note("running" if done.command else "polled", POLL)
    if (creation := shell.creation(done.command)) or (not done.command and MAKES.search(name)):
        return done.note("done", CREATION, telling_lines(output, MADE, 2) or last_lines(output), shown=creation)
    if shell.checks(done.command):  # a pipe hides a failure from the exit code, so the output has the last word
        told = f"{telling_lines(output, TROUBLE, 2)}\n{telling_lines(output, VERDICT, 2, last=True)}"
        verdict = "\n".join(lines_of(told))
        return done.note("ended", rank or CHECK, verdict or last_lines(output), COMMAND)
    if SUBAGENTS.fullmatch(name):
        return done.note("reported", REPORT, report(output))
    count = output.count("\n") + bool(output)
    # Lines of a file would go out of date here, so they are left to the working set.
    is_short = len(output) <= SHORT_OUTPUT and not names.own(name) and not any(readings.shown(done.call, output))
    outcome = ("done" if output else "no output") if is_short else f"{count} line{'s' * (count != 1)}"
    return done.note(
        outcome, rank or (LOOKUP if done.is_lookup else ACTION), output * is_short, COMMAND if rank else HEADING
    )


def on_event(ref: int, part: Part) -> Iterator[Note]:
    """What happened beside the calls and the dialogue."""
    label = message_ref(ref)
    if part.kind is Kind.NOTICE:
        yield on_news(ref, part.text)
    elif part.kind is Kind.CALL:  # one that the provider ran
        yield Note(Topic.LINE, ref, f"{label} {one_line(f'{part.name} {calls.subject(part)}', HEADING)}", LOOKUP)
    elif part.kind is Kind.MEDIA and not part.call_id:
        yield Note(Topic.LINE, ref, f"{label} the user attached {one_line(part.text, 60)}", CHANGE)


def on_news(ref: int, text: str) -> Note:
    """What the client passed on in the user's place: a subagent's report, a finished task, a command's output."""
    told = report(ENVELOPE.sub("", text))
    rank = REPORT if len(told) > SHORT_OUTPUT else MENDED
    return Note(Topic.LINE, ref, f"{message_ref(ref)} the client passed on", rank, quote=told)


def report(text: str) -> str:
    """Codex wraps one in JSON."""
    if found := COMPLETED.search(text):
        text = text[found.end() :].rstrip().removesuffix("}}").rstrip('"').replace("\\n", "\n").replace('\\"', '"')
    return prose.abridged(text.strip(), REPORT_CHARS)


def lines_of(output: str) -> list[str]:
    ends = output if len(output) <= 2 * READ_CHARS else f"{output[:READ_CHARS]}\n{output[-READ_CHARS:]}"
    return list(dict.fromkeys(filter(None, map(str.strip, ends.splitlines()))))


def telling_lines(output: str, sign: re.Pattern[str], most: int, *, last: bool = False) -> str:
    found = [line for line in lines_of(output) if sign.search(line[:COMMAND])]
    return "\n".join(shortened(line, OUTPUT_LINE) for line in (found[-most:] if last else found[:most]))


def last_lines(output: str) -> str:
    return "\n".join(shortened(line, OUTPUT_LINE) for line in lines_of(output)[-2:])
