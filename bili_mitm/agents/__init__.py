"""What bili knows of each agent's habits. To add an agent, write its profile and name it in `PROFILES`.

A request need not say which agent sent it, so most questions here are put to all the profiles at once.
"""

import re
from collections.abc import Iterable

from bili_mitm.agents import aider, claude_code, codex, gemini_cli, opencode, pi
from bili_mitm.agents.profile import Headers, Profile, Purpose, Session

PROFILES = (
    claude_code.PROFILE,
    codex.PROFILE,
    gemini_cli.PROFILE,
    opencode.PROFILE,
    pi.PROFILE,
    aider.PROFILE,
    Profile("cline", question_tools=("ask_followup_question",), todo_tools=("update_todo_list",)),
)


def any_of(patterns: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns if pattern), flags)


def tool_names(groups: Iterable[Iterable[str]]) -> re.Pattern[str]:
    """In any case, with or without underscores, as forks of the agents spell them."""
    words = (re.findall("[A-Za-z][a-z]*", name) for names in groups for name in names)
    return any_of(map("_?".join, words), re.I)


# These must match a tool's whole name: one such as `mcp__wiki__ask_question` answers in a website's words.
SKILLS = tool_names(profile.skill_tools for profile in PROFILES)
QUESTIONS = tool_names(profile.question_tools for profile in PROFILES)
PLANS = tool_names(profile.plan_tools for profile in PROFILES)
TODOS = tool_names(profile.todo_tools for profile in PROFILES)
# These must match at the start of a result.
REFUSAL = any_of(profile.refusal for profile in PROFILES)
PLAN_REFUSED = any_of(profile.plan_refusal for profile in PROFILES)
POINTER = any_of(profile.pointer for profile in PROFILES)

TRANSCRIPTS = [re.compile(form) for form in dict.fromkeys(form for p in PROFILES for form in p.transcripts)]
TRANSCRIPT_NOTATION = tuple(opening for profile in PROFILES for opening in profile.transcript_notation)


def named(name: str) -> Profile:
    """The profile of a launched agent. That of an unknown one is empty."""
    return next((profile for profile in PROFILES if profile.name == name), Profile(name))


def session(wire: str, headers: Headers) -> Session:
    """As this API's own agent names it. With no API, as those that speak them all do."""
    found = (profile.session(headers) for profile in PROFILES if profile.wire == wire)
    return next((session for session in found if session.id or session.parent), Session())


def purpose(wire: str, headers: Headers) -> Purpose | None:
    return next(filter(None, (profile.purpose(headers) for profile in PROFILES if profile.wire == wire)), None)


def compacts_at(wire: str, window: int) -> int:
    """The usage at which the agent of this API's maker compacts. Other clients are taken to do as Codex does."""
    return next((profile for profile in PROFILES if profile.wire == wire), codex.PROFILE).compacts_at(window, {})
