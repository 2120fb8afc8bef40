"""Codex CLI, as of 0.177.4.

Each text that it injects is a part of its own in a developer or user message, for every model. When a setting changes
it appends the new text, and leaves the old one in the history. A skill is loaded by reading its SKILL.md.
"""

import html
import json
import re
from collections.abc import Sequence

from bili_mitm.agents.profile import Headers, Phrase, Profile, Purpose, Session, Weight, Wrapper
from bili_mitm.items import Kind, Role

METADATA = "internal_chat_message_metadata_passthrough"  # of an item; it labels the origin of each part
TURN_METADATA = "x-codex-turn-metadata"
# It does not list MCP tools. A developer message names their namespace, and the model calls them from a script.
DEFERRED_MCP = re.compile(rb"Deferred tool namespaces:(?:(?!Deferred tool namespaces:)[^\"])*?- mcp__bili\b")
DEVELOPER = re.compile(rb'"role":\s*"developer"')
FOLDER = re.compile(rb'<environment_context>[^"]*?<cwd>((?:[^"\\<]|\\.)*)</cwd>')
OPENING = 12  # items, among which it describes its environment
KEEPALIVE = b'event: keepalive\ndata: {"type": "keepalive"}\n\n'
CALL_IN_EXEC = "text(await tools.mcp__bili__{tool}({arguments})) inside exec"
CALL_AFTER_SEARCH = "{tool}({arguments}) in the mcp__bili namespace, which tool_search loads"

# Each of these says all that there is on its subject.
SETTINGS = (
    "collaboration_mode|personality_spec|model_switch|multi_agent_mode|multi_agent_role|persistent_mode"
    "|realtime_conversation|git_attribution|context_window_guidance|command_sessions"
)
# An update may hold only the fields that have changed, or speak of only one environment.
FIELDS = r"(?m)^ *<(\w[^>\n]{0,200})>"

NOTICES = ("turn_aborted", "subagent_notification", "user_shell_command")

PHRASES = (
    Phrase(f"<({SETTINGS})>", Weight.SETTING, "setting", scope=r"\A<(\w+)>"),
    Phrase("<permissions instructions>", Weight.SETTING, "permissions", scope=FIELDS),
    Phrase("<environment_context>", Weight.SETTING, "environment", scope=FIELDS),
    Phrase(r"# AGENTS\.md instructions", Weight.RULES, "AGENTS.md", scope=r"\A.*"),
    Phrase(r"<skill>\s*<name>", Weight.RULES, "skill", scope=r"\A<skill>\s*<name>(.*)"),
    Phrase(r"<(\w{0,40}instructions|tools|skill|codex_internal_context)\b", Weight.RULES),
    Phrase(rf"<({'|'.join(NOTICES)})\b", Weight.NEWS),
    Phrase(
        r"<(current_time_reminder|current_time_unavailable|rollout_budget|image_resize_notice)>"
        r"|You have \w+ tokens left in this context window\.\Z",
        Weight.PASSING,
    ),
)

CONTEXT = re.compile(r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|skill)\b)")
CONTEXT_LABELS = re.compile(r"instructions|environment|skill|^tools\.|agents_md|permissions")
REMINDER = re.compile(rf"\s*<({'|'.join(NOTICES)})\b")


def text_kind(role: Role, text: str, label: str) -> Kind:
    """Whose words a text in a user or developer message is. See `Kind` before changing the answer for any text.

    The label is Codex's own word for the text's origin. Other clients give none.
    """
    if label.startswith("user.") and not REMINDER.match(text):
        return Kind.PROMPT
    if CONTEXT_LABELS.search(label) or CONTEXT.match(text):
        return Kind.CONTEXT
    if REMINDER.match(text):
        return Kind.REMINDER
    return Kind.INSTRUCTION if role is Role.SYSTEM else Kind.PROMPT


def deferred_call(items: Sequence[bytes | memoryview], tools: frozenset[str]) -> str:
    """How the model writes a call to one of bili's MCP tools, if it has been told of them."""
    if any(DEVELOPER.search(item[:200]) and DEFERRED_MCP.search(item) for item in items):
        return CALL_IN_EXEC if "exec" in tools else CALL_AFTER_SEARCH
    return ""


def folder(items: Sequence[bytes | memoryview]) -> str:
    found = next(filter(None, map(FOLDER.search, items[:OPENING])), None)
    return html.unescape(json.loads(b'"%b"' % found[1])) if found else ""


def purpose(headers: Headers) -> Purpose | None:
    about = json.loads(headers.get(TURN_METADATA, "{}"))
    if about.get("thread_source") == "thread_title" or about.get("request_kind") == "prewarm":
        return Purpose.OTHER
    return Purpose.COMPACTION if about.get("request_kind") == "compaction" else None


PROFILE = Profile(
    "codex",
    wrappers=tuple(Wrapper(f"<{tag}>", f"</{tag}>") for tag in NOTICES),
    phrases=PHRASES,
    question_tools=("request_user_input",),
    todo_tools=("update_plan",),
    session=lambda headers: Session(headers.get("thread-id", ""), headers.get("x-codex-parent-thread-id", "")),
    purpose=purpose,
    wire="responses",
    compacts_at=lambda window, _: window * 9 // 10,
)
