"""Recognises bili's tools under the names that agents give them."""

import re

from bili_mitm import wording
from bili_mitm.items import Part

NAMES = tuple(tool.name for tool in wording.tools())
OURS = "|".join(NAMES)
# As in mcp__bili__compress and bili_compress. Another server's name may hold these letters: "observability".
OVER_MCP = re.compile(rf"(?<![a-z])bili(?![a-z]).{{0,64}}(?<=[_.])({OURS})$")
IN_SCRIPT = re.compile(rf"tools\.mcp__bili__({OURS})\(")  # Codex calls them inside `exec`


def over_mcp(name: str) -> str:
    """Which of bili's tools this is, under the prefix of its MCP server. Empty if it is none."""
    found = OVER_MCP.search(name)
    return found[1] if found else ""


def own(name: str) -> str:
    """Likewise, but also with no prefix, as in a hidden round."""
    return name if name in NAMES else over_mcp(name)


def calls_bili(call: Part) -> bool:
    """Whether a call in the client's history goes to bili's MCP server, directly or from one of Codex's scripts."""
    return bool(over_mcp(call.name) or (call.name == "exec" and IN_SCRIPT.search(call.text)))
