"""Turns old items into notes on the dialogue: what the user asked, and what the assistant answered and found."""

import re
from collections.abc import Iterator, Sequence

from bili_mitm.folding import instructions
from bili_mitm.folding.layout import REQUEST, History, Note, Topic
from bili_mitm.folding.quoting import one_line
from bili_mitm.folding.tool_use import calls
from bili_mitm.folding.trail import prose, tasks, worklog
from bili_mitm.folding.trail.worklog import Work
from bili_mitm.items import Kind, Part

# Ranks, to which a sentence's own worth is added. `worklog` ranks calls on the same scale.
ANSWER, REMARK = 34, 30  # in a reply that ends the turn, and in one that goes on to a call
OPENING = 45  # more for an answer's first sentence, without which the question would stand alone
PROPOSAL = 40  # more for what the user then took up in a few words
FEW_WORDS = 120  # characters
PROPOSAL_CHARS = 500  # at the end of an answer, where no option is named
OFFER = re.compile(r"\?\W*$|\b(?:recommend|propos|suggest|want me to|shall I|I['\u2019]d|I would|I can)", re.I)
CHOICE = re.compile(r"(?<![\w.#/-])(?:\d|(?<=option )[a-e]|[B-E])(?![\w/-]|\.\d)", re.I)
QUESTION_CHARS = 800


def notes_of(history: History, positions: Sequence[int]) -> Iterator[Note]:
    waiting: dict[str, Part] = {}
    work: list[Work] = []
    for at in positions:
        ref, item = history.ref(at), history.item(at)
        for part in item.parts:
            call = waiting.pop(part.call_id, None) if part.kind in (Kind.RESULT, Kind.OTHER) else None
            yield from instructions.notes(ref, part, call)
            yield from (worklog.on_news(ref, text) for text in instructions.news(part))
            if call and (agreed := list(agreements(ref, call, part))):
                yield from agreed
            elif call:
                work.append(Work(ref, call, part))
            elif part.kind is Kind.CALL and part.call_id:
                waiting[part.call_id] = part
            elif part.kind is Kind.PROMPT and (words := instructions.output(part)).strip():
                yield Note(Topic.USER, ref, words, REQUEST)
            else:
                yield from worklog.on_event(ref, part)
        if text := "\n\n".join(part.text.strip() for part in item.of(Kind.TEXT)):
            yield from on_reply(history, at, text)
    yield from worklog.notes(work)


def agreements(ref: int, call: Part, result: Part) -> Iterator[Note]:
    """What the user and the agent have settled through a tool: an answer, a plan, a list of tasks."""
    if calls.is_users_answer(call, result):
        yield Note(Topic.SAID, ref, one_line(f"{call.name}: {calls.subject(call)}", QUESTION_CHARS), ANSWER + OPENING)
        yield Note(Topic.USER, ref, instructions.output(result))
    elif calls.is_approved_plan(call, result):
        plan, approval = calls.argument(call, ("plan",)), instructions.output(result)
        yield Note(Topic.PLAN, ref, approval if plan.strip() in approval else f"{plan}\n{approval}", about="plan")
    elif tasks.is_about_tasks(call) and not result.error:
        yield from tasks.notes(ref, call, result)


def on_reply(history: History, at: int, text: str) -> Iterator[Note]:
    ref = history.ref(at)
    if calls.PROPOSED_PLAN in text:
        yield Note(Topic.PLAN, ref, text, about="plan")
        return
    text = prose.plain(text)
    prompt, sentences = next_prompt(history, at), prose.sentences(text)
    ranks = [sentence.worth + (REMARK if prompt is None else ANSWER) for sentence in sentences]
    if prompt is not None:
        # "Done." answers nothing, so the opening runs to the first sentence that says something.
        for index, sentence in enumerate(sentences[:3]):
            ranks[index] = max(ranks[index], ANSWER) + OPENING
            if len(sentence.text) > 2 * prose.FRAGMENT:
                break
        for index in taken_up(sentences, prompt):
            ranks[index] += PROPOSAL
    for sentence, rank in zip(sentences, ranks, strict=True):
        yield Note(Topic.SAID, ref, sentence.text, rank, span=(sentence.start, len(text)))


def next_prompt(history: History, at: int) -> str | None:
    """What the user said to this reply; None if the reply did not end its turn."""
    for later in range(at, min(at + 8, len(history))):
        outline = history.outline(later)
        if outline.calls or outline.answers:
            return None
        if outline.prompt:
            return history.item(later).of(Kind.PROMPT)[-1].text
    return ""


def taken_up(sentences: Sequence[prose.Sentence], prompt: str) -> set[int]:
    """The sentences that a short reply such as "yes" or "do 2" refers to."""
    if not 0 < len(prompt) <= FEW_WORDS or not sentences:
        return set()
    labels = "|".join(CHOICE.findall(prompt))
    option = re.compile(rf"[\W_]*(?:option )?(?:{labels})[.):*\s]", re.I)
    chosen = {index for index, sentence in enumerate(sentences) if labels and option.match(sentence.text)}
    offers = [index for index, sentence in enumerate(sentences) if OFFER.search(sentence.text)][-2:]
    end = sentences[-1].start + len(sentences[-1].text)
    ending = {index for index, sentence in enumerate(sentences) if sentence.start >= end - PROPOSAL_CHARS}
    is_assent = len(prompt) <= FEW_WORDS // 3 and not prompt.rstrip().endswith("?")
    return {*chosen, *offers, *(ending if is_assent and not chosen else ())}
