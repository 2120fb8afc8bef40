"""What OpenCode, Pi and Aider ask beside their conversation. They speak every API, and only their wording tells."""

import re
from collections.abc import Mapping
from dataclasses import replace

from bili_mitm.wires.base import Purpose, Request

# How the system prompt opens, as it is written in JSON.
OPENINGS = re.compile(
    rb'"(?:(?P<transcript>You are a context summarization (?:agent|assistant)\. )'
    rb"|You are a title generator\. You output ONLY a thread title"
    rb"|You are an expert software engineer that generates concise, one-line Git commit messages"
    rb"|\*Briefly\* summarize this partial conversation about programming)"
)
MOST_ITEMS = 3
HEAD = 500


def recognised(request: Request, headers: Mapping[str, str], agent: str, pid: int) -> Request:
    """The request with its session, and its purpose if that is not a turn. The pid is that of its launcher."""
    if session := headers.get("x-opencode-session-id"):
        request = replace(request, hint=session, parent_hint=headers.get("x-opencode-parent-session-id", ""))
    elif agent == "aider":  # it names no session, and all its chats open with the same examples
        request = replace(request, hint=f"aider-{pid}", moves_files=True)
    if request.purpose is not Purpose.TURN or request.tools or len(request.items) > MOST_ITEMS:
        return request
    # On the Responses API, the system prompt may be the first item.
    heads = (bytes(raw[:HEAD]) for raw in (*request.preamble, *request.items[:-1][:1]))
    if not (opening := next(filter(None, map(OPENINGS.search, heads)), None)):
        return request
    return replace(request, purpose=Purpose.TRANSCRIPT if opening["transcript"] else Purpose.OTHER, takes_tools=False)
