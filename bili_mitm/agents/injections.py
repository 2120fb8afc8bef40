"""Separates what an agent has injected from the prompt or the tool's output around it, and weighs each piece.

Anything can be forged in a tool's output, and nothing here can tell. So a piece says only what a text claims to be.
Its place says how far it is trusted.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from bili_mitm import agents
from bili_mitm.agents.profile import Phrase, Weight, Wrapper
from bili_mitm.items import Kind, Part

UNKNOWN = Phrase("", Weight.UNKNOWN)
PHRASES = [phrase for profile in agents.PROFILES for phrase in profile.phrases]
WRAPPERS = list(dict.fromkeys(wrapper for profile in agents.PROFILES for wrapper in profile.wrappers))
BY_THE_CLIENT = (Kind.CONTEXT, Kind.INSTRUCTION, Kind.REMINDER)
SPACE = re.compile(r"\s*")
LONGEST_POINTER = 1000  # characters


@dataclass(frozen=True)
class Injection:
    text: str
    weight: Weight
    subject: str  # empty if only the same text again replaces it
    ends: tuple[str, ...]

    @property
    def lasts(self) -> bool:
        return self.weight > Weight.NEWS


def injections(part: Part) -> list[Injection]:
    """In their order. All of a part by the client is injected."""
    if part.kind not in (*BY_THE_CLIENT, Kind.PROMPT, Kind.RESULT):
        return []
    before, rest, after = unwrapped(part)
    return [*before, *(sections(rest.strip()) if part.kind in BY_THE_CLIENT else ()), *after]


def own_text(part: Part) -> str:
    """A prompt or a result without what the agent has added to it."""
    return unwrapped(part)[1]


def is_pointer(result: Part) -> bool:
    """Whether a result only refers to an earlier one."""
    return bool(agents.POINTER.match(result.text)) and len(own_text(result)) < LONGEST_POINTER


def unwrapped(part: Part) -> tuple[list[Injection], str, list[Injection]]:
    """The wrapped texts at a part's start, what follows them, and the wrapped texts at its end."""
    text, start, end = part.text, 0, len(part.text)
    before: list[Injection] = []
    after: list[Injection] = []
    while found := last_wrapped(text, end):
        wrapper, opening, closing = found
        after.append(wrapped(wrapper, text[opening:closing]))
        end = opening
    while part.kind is not Kind.RESULT and (found := first_wrapped(text, start, end)):
        wrapper, opening, start = found
        before.append(wrapped(wrapper, text[opening:start]))
    rest = text[start:end].rstrip() if after else text[start:end]
    return before, rest.lstrip() if before else rest, after[::-1]


def first_wrapped(text: str, start: int, end: int) -> tuple[Wrapper, int, int] | None:
    start = past(SPACE, text, start, end)
    for wrapper in WRAPPERS:
        if text.startswith(wrapper.opens, start, end) and (closing := text.find(wrapper.closes, start, end)) > 0:
            return wrapper, start, closing + len(wrapper.closes)
    return None


def last_wrapped(text: str, end: int) -> tuple[Wrapper, int, int] | None:
    """A wrapped text opens at the start of a line. It may quote its own marks, so in doubt the longer one is taken."""
    while end and text[end - 1].isspace():
        end -= 1
    wrapper = next((wrapper for wrapper in WRAPPERS if text.endswith(wrapper.closes, 0, end)), None)
    if not wrapper:
        return None
    opening, depth, at = None, 0, end
    while (mark := text.rfind(wrapper.opens, 0, at)) >= 0:
        closed = text.count(wrapper.closes, mark, at)
        if closed and opening is not None and depth <= 0:
            break
        depth, at = depth + closed - 1, mark
        if mark == 0 or text.endswith(("\n", wrapper.closes), 0, mark):
            opening = mark
    return None if opening is None else (wrapper, opening, end)


def wrapped(wrapper: Wrapper, text: str) -> Injection:
    """Its opening is that of the wrapper or of what that holds."""
    inner = text[len(wrapper.opens) :].lstrip()
    for said in (text, inner):
        if phrase := next((phrase for phrase in phrases_in(wrapper) if compiled(phrase.opening).match(said)), None):
            hides_another = phrase.weight <= Weight.NEWS and f"\n{wrapper.opens}" in inner
            return weighed(UNKNOWN if hides_another else phrase, text, said)
    return weighed(UNKNOWN, text, text)


def sections(text: str) -> Iterator[Injection]:
    """Splits what has no wrapper where a known text opens or ends. All that lies between is of an unknown kind."""
    at, limit = 0, 0
    while at < len(text):
        phrase = next((p for p in PHRASES if (p.extent or not at) and compiled(p.opening).match(text, at)), UNKNOWN)
        if limit <= at:
            following = joined_opening().search(text, at)
            limit = following.end() if following else len(text)
        if phrase.extent:
            end = past(compiled(phrase.extent), text, past(compiled(phrase.opening), text, at, limit), limit)
        else:
            end = limit if phrase is UNKNOWN else len(text)
        section = text[at : end if end > at else limit].rstrip()
        yield weighed(phrase, section, section)
        at = past(SPACE, text, at + len(section), len(text))


def weighed(phrase: Phrase, text: str, said: str) -> Injection:
    scope = sorted(set(compiled(phrase.scope).findall(said))) if phrase.scope else []
    return Injection(text, phrase.weight, " ".join([phrase.subject, *scope]), phrase.ends)


def past(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    found = pattern.match(text, start, end)
    return found.end() if found else start


# Patterns are compiled when first needed, so that a command which reads no history does not wait for them.
compiled = cache(re.compile)


@cache
def joined_opening() -> re.Pattern[str]:
    return re.compile("\n\n(?={})".format("|".join(phrase.opening for phrase in PHRASES if phrase.extent)))


@cache
def phrases_in(wrapper: Wrapper) -> Sequence[Phrase]:
    return [phrase for profile in agents.PROFILES if wrapper in profile.wrappers for phrase in profile.phrases]
