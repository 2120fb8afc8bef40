"""OpenCode, which speaks every API.

It puts plan mode's terms in a `<system-reminder>` after the prompt, and a nested AGENTS.md in one at the end of a
result. It compacts by writing its history out as one message.
"""

from bili_mitm.agents.profile import (
    CONVERSATION_IN_TAGS,
    SYSTEM_REMINDER,
    Headers,
    Phrase,
    Profile,
    Purpose,
    Session,
    Weight,
    Wrapper,
)

LARGEST_WINDOW = 1_050_000  # it takes each from a catalogue that bili cannot see, and refuses no prompt for its usage


def session(headers: Headers) -> Session:
    return Session(headers.get("x-opencode-session-id", ""), headers.get("x-opencode-parent-session-id", ""))


PROFILE = Profile(
    "opencode",
    wrappers=(SYSTEM_REMINDER, Wrapper("<system-update>", "</system-update>")),
    phrases=(
        Phrase("# Plan Mode - System Reminder", Weight.SETTING, "plan mode", ends=("plan exit",)),
        Phrase("Your operational mode has changed from plan", Weight.SETTING, "plan exit", ends=("plan mode",)),
        Phrase("The user has changed the current working directory", Weight.SETTING, "working directory"),
        Phrase("The user sent the following message:", Weight.USER),
        Phrase("Instructions from: ", Weight.RULES),
        Phrase("Note: The user (opened the file|selected) ", Weight.NEWS),
    ),
    skill_tools=("skill",),
    question_tools=("question",),
    todo_tools=("todowrite",),
    refusal=r"(Error: )?The user rejected permission to use this specific tool call with the following feedback: ",
    session=session,
    side_requests=(
        ("You are a context summarization agent. ", Purpose.TRANSCRIPT),
        ("You are a title generator. You output ONLY a thread title", Purpose.OTHER),
    ),
    transcripts=(CONVERSATION_IN_TAGS,),
    transcript_notation=("[Assistant tool call",),
    compacts_at=lambda *_: LARGEST_WINDOW,
)
