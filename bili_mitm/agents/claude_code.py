"""Claude Code, as of 2.1.358.

Where it injects a text depends on the model. From Claude 5 on, most go into system messages, joined by blank lines.
Older models get each in a `<system-reminder>`, before the prompt or at the end of a step's last tool result.
"""

import re

from bili_mitm.agents.profile import (
    EVERYTHING,
    PARAGRAPH,
    SYSTEM_REMINDER,
    Headers,
    Phrase,
    Profile,
    Purpose,
    Session,
    Weight,
)
from bili_mitm.items import Kind, Role

BILLING = "x-anthropic-billing-header"  # opens its first system block
MEDIA_REMOVED = "[media removed:"  # what it leaves of an old image
COMPACTION = re.compile(r"CRITICAL: Respond with TEXT ONLY|Your task is to create a detailed summary of (the|this)")

INTERJECTION = "The user sent a new message while you were working"
POINTER = r"File unchanged since last read|Wasted call\b|This file is already in your context"
SKILL = "Base directory for this skill"
TO_THE_LAST_WORD_ON_PLANS = rf"(?:(?s:.*)\b[Pp]lan)?{PARAGRAPH}"
WITH_NUMBERED_LINES = rf"{PARAGRAPH}(?:\n++ *+(?:\d+[\t→]|\.\.\.).*)*+"
NOTICE_UNDER_HEADING = rf"\s*{PARAGRAPH}"

PHRASES = (
    Phrase(INTERJECTION, Weight.USER, extent=EVERYTHING),
    Phrase("Plan mode is active", Weight.SETTING, "plan mode", ends=("plan exit",), extent=TO_THE_LAST_WORD_ON_PLANS),
    Phrase("Plan mode still active", Weight.SETTING, "plan reminder", extent=PARAGRAPH),
    Phrase("## Re-entering Plan Mode", Weight.SETTING, "plan re-entry", extent=TO_THE_LAST_WORD_ON_PLANS),
    Phrase(
        "## Exited Plan Mode",
        Weight.SETTING,
        "plan exit",
        ends=("plan mode", "plan reminder", "plan re-entry"),
        extent=NOTICE_UNDER_HEADING,
    ),
    Phrase(
        "## Auto Mode Active|While auto mode is active:",
        Weight.SETTING,
        "auto mode",
        ends=("auto exit",),
        extent=EVERYTHING,
    ),
    Phrase("## Exited Auto Mode", Weight.SETTING, "auto exit", ends=("auto mode",), extent=NOTICE_UNDER_HEADING),
    Phrase("# Output Style: ", Weight.SETTING, "output style", extent=EVERYTHING),
    Phrase(r".{1,80} output style is active\.", Weight.RULES, "output style reminder", extent=PARAGRAPH),
    Phrase(r"Today's date is |The date has changed\.", Weight.SETTING, "date", extent=PARAGRAPH),
    Phrase(r"Contents of \S.{0,999}:\n", Weight.RULES, "memory", scope=r"\A.*", extent=EVERYTHING),
    Phrase(SKILL, Weight.RULES),
    Phrase(
        r"Codebase and user instructions|# (Environment\n|MCP Server Instructions)|Attribution for git"
        r"|The following (deferred tools|skills)|Available agent types|As you answer the user's questions",
        Weight.RULES,
        extent=EVERYTHING,
    ),
    Phrase(r"(Pre|Post)ToolUse\S{0,200} hook ", Weight.HOOK, extent=EVERYTHING),
    Phrase(r"\S{1,200} hook (additional context|success): ", Weight.UNKNOWN, extent=EVERYTHING),
    Phrase(
        r"Note: .{1,999} (changed on disk since you last read it|was modified, either by the user or by a linter)",
        Weight.NEWS,
        extent=WITH_NUMBERED_LINES,
    ),
    Phrase(r"\[SYSTEM NOTIFICATION|<task-notification>", Weight.NEWS, extent=r"(?s:.*?</task-notification>)?.*"),
    Phrase(r"(Called|Result of calling) the \S+ tool\b", Weight.NEWS, extent=WITH_NUMBERED_LINES),  # for an @file
    Phrase("The user (selected the lines|opened the file) ", Weight.NEWS, extent=r"(?s:.*?the current task\.)?.*"),
    Phrase(r"<new-diagnostics>", Weight.PASSING, extent=r"(?s:.*?</new-diagnostics>)?"),
    Phrase(
        r"The (TodoWrite tool hasn't|task tools haven't) been used recently",
        Weight.PASSING,
        extent=rf"{PARAGRAPH}(?:\s*Here are the existing .*:\s*{PARAGRAPH})?",
    ),
    Phrase(
        r"The user hasn't heard from you|<total_tokens>|Token usage: \d|USD budget: \$|Output tokens — turn: "
        r"|Your response (above )?was cut off|Warning: the file exists but "
        rf"|Whenever you read a file, you should consider whether|{POINTER}",
        Weight.PASSING,
        extent=PARAGRAPH,
    ),
)

INTERJECTS = re.compile(rf"(<system-reminder>\s*)?{INTERJECTION}")
# At the start of a line, since a reminder may quote a file that has the same words.
CONTEXT = re.compile(
    rf"^({SKILL}|Codebase and user instructions|Contents of \S{{1,999}}\.md|# Environment$"
    r"|# claudeMd|# MCP Server Instructions|The following (deferred tools|skills)|Available agent types"
    r"|Attribution for git)",
    re.M,
)
NOTICES = ("task-notification", "bash-stdout", "bash-stderr", "local-command-stdout", "local-command-stderr")
NOTICE_OPENS, NOTICE_ENDS = tuple(f"<{tag}>" for tag in NOTICES), tuple(f"</{tag}>" for tag in NOTICES)
TASK_FOOTER = re.compile(r"</task-notification>\n(Full transcript available at|Read the output file)[^\n]*\s*\Z")
REMINDER = re.compile(r"hasn't (been used recently|heard from you)|changed on disk since|<total_tokens>|diagnostics>")


def text_kind(role: Role, text: str) -> Kind:
    """Whose words a text in a user or system message is. See `Kind` before changing the answer for any text."""
    head = text[:300].lstrip()
    if INTERJECTS.match(head):
        return Kind.PROMPT
    if role is Role.SYSTEM:
        if CONTEXT.search(text):
            return Kind.CONTEXT
        return Kind.REMINDER if REMINDER.search(head) or not head else Kind.INSTRUCTION
    if head.startswith(SYSTEM_REMINDER.opens) and text.rstrip().endswith(SYSTEM_REMINDER.closes):
        return Kind.CONTEXT if CONTEXT.search(head) else Kind.REMINDER
    if head.startswith(NOTICE_OPENS) and text.rstrip().endswith(NOTICE_ENDS):
        return Kind.NOTICE
    return Kind.CONTEXT if head.startswith(SKILL) else Kind.PROMPT


def is_task_report(text: str) -> bool:
    """A finished task's notice, with the line after it that says where its output is."""
    return text.startswith("<task-notification>") and bool(TASK_FOOTER.search(text[-1000:]))


def session(headers: Headers) -> Session:
    main, subagent = headers.get("x-claude-code-session-id", ""), headers.get("x-claude-code-agent-id", "")
    return Session(f"{main}/{subagent}", main) if subagent else Session(main)


def purpose(headers: Headers) -> Purpose | None:
    """Through a gateway it sends no class, and only the wording of `COMPACTION` tells."""
    said = headers.get("x-claude-code-request-class")
    return {"compaction": Purpose.COMPACTION, "auxiliary": Purpose.ASIDE}.get(said, Purpose.TURN) if said else None


PROFILE = Profile(
    "claude",
    wrappers=(SYSTEM_REMINDER,),
    phrases=PHRASES,
    skill_tools=("Skill",),
    question_tools=("AskUserQuestion",),
    plan_tools=("ExitPlanMode",),
    todo_tools=("TodoWrite",),
    refusal=r"(The user doesn't want to proceed|Permission for this tool use was denied)[^\n]*the user said:\s*",
    plan_refusal="The user doesn't want",
    pointer=rf"(<system-reminder>\s*)?({POINTER})",
    session=session,
    purpose=purpose,
    wire="anthropic",
    compacts_at=lambda window, _: max(window - 33_000, window * 4 // 5),
)
