"""Gemini CLI, as of 0.72.0.

Its modes are in the system prompt. It appends a nested GEMINI.md and a hook's context to a tool's result, and sends
what the user types mid-turn as a text beside the results. It later rewrites old results in its own history.
"""

import re

from bili_mitm.agents.profile import Phrase, Profile, Session, Weight, Wrapper
from bili_mitm.items import Kind

USER_AGENT = "GeminiCLI"
COMPACTION = b"You are a specialized system component responsible for distilling"  # opens that system prompt
SUBAGENT_TOOL = "complete_task"  # only a subagent has it
SHORTENED = re.compile(r"\[Tool output collapsed from previous turn|<tool_output_masked>|^Output too large\. ", re.M)
MEDIA_OMITTED = "[Binary content omitted from previous turn"

PROJECT_CONTEXT = Wrapper("--- Newly Discovered Project Context ---", "--- End Project Context ---")
HOOK_CONTEXT = Wrapper("<hook_context>", "</hook_context>")
HOOK_NOTICE = Wrapper("[System] Tool input parameters", "by a hook before execution.")  # between the other two
SESSION_CONTEXT = "<session_context>"
REMINDER = re.compile(r"\s*(\[System: |System: |Here is (the user's editor context|a summary of changes))")


def text_kind(text: str) -> Kind:
    """Whose words a text in a user's content is. See `Kind` before changing the answer for any text."""
    if text.startswith(SESSION_CONTEXT):
        return Kind.CONTEXT
    return Kind.REMINDER if REMINDER.match(text) else Kind.PROMPT


def session(session_id: str, prompt_id: str, tools: frozenset[str]) -> Session:
    """Only a login has a session id, in its body. Subagents share it, but their prompt ids open with their own."""
    if session_id and SUBAGENT_TOOL in tools:
        return Session(f"{session_id}/{prompt_id.partition('#')[0]}", session_id)
    return Session(session_id)


PROFILE = Profile(
    "gemini",
    wrappers=(PROJECT_CONTEXT, HOOK_CONTEXT, HOOK_NOTICE),
    phrases=(
        Phrase(f"{PROJECT_CONTEXT.opens}|{SESSION_CONTEXT}", Weight.RULES),
        Phrase(
            r"\[System: You (previously|successfully) |System: (Potential loop detected|Please continue\.\Z)"
            r"|Here is (the|a summary of changes in the) user's editor context|\[System\] Tool input parameters",
            Weight.PASSING,
        ),
    ),
    skill_tools=("activate_skill",),
    question_tools=("ask_user",),
    plan_tools=("exit_plan_mode",),
    todo_tools=("write_todos",),
    refusal=r"\[Operation Cancelled\] Reason: User denied\b",
    plan_refusal="Plan rejected",
    wire="gemini",
    compacts_at=lambda window, _: window // 2,
)
