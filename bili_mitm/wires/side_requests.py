"""Recognises the requests of agents that speak every API, by their profiles."""

import re
from collections.abc import Mapping
from dataclasses import replace

from bili_mitm import agents
from bili_mitm.wires.base import Purpose, Request

PURPOSES = {opening.encode(): purpose for profile in agents.PROFILES for opening, purpose in profile.side_requests}
OPENINGS = re.compile(b'"(%b)' % b"|".join(map(re.escape, PURPOSES)))  # of a system prompt in JSON
MOST_ITEMS = 3
HEAD = 500


def recognised(request: Request, headers: Mapping[str, str], agent: str, pid: int) -> Request:
    """The request with its session, and its purpose if that is not a turn. The pid is that of its launcher."""
    if (session := agents.session("", headers)).id:
        request = replace(request, session_id=session.id, parent_session_id=session.parent)
    elif agents.named(agent).moves_files:  # it names no session, and all its chats open with the same examples
        request = replace(request, session_id=f"{agent}-{pid}", moves_files=True)
    if request.purpose is not Purpose.TURN or request.tools or len(request.items) > MOST_ITEMS:
        return request
    # On the Responses API, the system prompt may be the first item.
    heads = (bytes(raw[:HEAD]) for raw in (*request.preamble, *request.items[:-1][:1]))
    if not (opening := next(filter(None, map(OPENINGS.search, heads)), None)):
        return request
    return replace(request, purpose=PURPOSES[opening[1]], takes_tools=False)
