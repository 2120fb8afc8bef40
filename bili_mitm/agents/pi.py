"""Pi, which speaks every API.

The model loads a skill by reading its file, and the user by a command that puts it before the prompt. Changes to the
system prompt come as system messages. It compacts by writing its history out as one message.
"""

from bili_mitm.agents.profile import (
    CONVERSATION_IN_TAGS,
    EVERYTHING,
    Headers,
    Phrase,
    Profile,
    Purpose,
    Weight,
    Wrapper,
)

SKILL = Wrapper('<skill name="', "</skill>")
RESERVE = 16_384  # it compacts this far below the window


def compacts_at(_: int, headers: Headers) -> int:
    """bili's extension reports the window that Pi assumes."""
    reported = headers.get("x-bili-window", "")
    return int(reported) - RESERVE if reported.isdecimal() else 0


PROFILE = Profile(
    "pi",
    wrappers=(SKILL,),
    phrases=(
        Phrase(SKILL.opens, Weight.RULES, "skill", scope=r"\A.*"),
        Phrase(
            r'(Updated|Removed) system prompt section "',
            Weight.SETTING,
            "system prompt",
            scope=r'\A[^"]*"([^"]*)',
            extent=EVERYTHING,
        ),
    ),
    side_requests=(("You are a context summarization assistant. ", Purpose.TRANSCRIPT),),
    # The second form is for the earlier part of a turn that it cuts in two.
    transcripts=(CONVERSATION_IN_TAGS, r"# Conversation\n((?s:.*))\n\n# Instructions\n"),
    transcript_notation=("[Assistant tool call", "[... "),
    compacts_at=compacts_at,
)
