"""What a tool call means, as far as agents' conventions tell."""

import re

from bili_mitm.agents import PLAN_REFUSED, PLANS, QUESTIONS, REFUSAL, TODOS
from bili_mitm.items import Part

PROPOSED_PLAN = "<proposed_plan>"  # Codex's, in the assistant's text
PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "notebook_path", "filename")
LEADING_KEYS = ("command", "cmd", "pattern", "query", "url", "subject", "description", "prompt", "message")
JS_ESCAPE = re.compile(r"\\([^u])")


def argument(call: Part, keys: tuple[str, ...]) -> str:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    value = next((arguments[key] for key in keys if arguments.get(key)), "")
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text.encode(errors="replace").decode()


def unescaped(script: str) -> str:
    """A string as a script spells it, with its real lines and quotes."""
    return JS_ESCAPE.sub(lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), script)


def path_of(call: Part) -> str:
    return argument(call, PATH_KEYS)


def subject(call: Part) -> str:
    """What the call was about, on one line."""
    named = [argument(call, LEADING_KEYS), path_of(call)]
    return " ".join((" ".join(named).strip() or call.text).split())


def is_todo(call: Part) -> bool:
    return bool(TODOS.fullmatch(call.name)) or (call.name == "exec" and "tools.update_plan(" in call.text)


def is_users_answer(call: Part, result: Part) -> bool:
    """Whether a result holds the user's own words. Its text alone proves nothing, since any tool could print it."""
    if QUESTIONS.fullmatch(call.name):
        return not result.error or bool(REFUSAL.match(result.text))
    if PLANS.fullmatch(call.name) and result.text.startswith("Plan rejected. User feedback"):
        return True
    is_a_servers = call.name.startswith("mcp_")  # an MCP server chooses both the flag and the words
    return result.error and bool(REFUSAL.match(result.text)) and not is_a_servers


def is_approved_plan(call: Part, result: Part) -> bool:
    return bool(PLANS.fullmatch(call.name)) and not result.error and not PLAN_REFUSED.match(result.text)
