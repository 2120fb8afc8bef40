"""The settings that have an agent show bili's status line and notices."""

import hashlib
import json
import re
import shlex
from collections.abc import Sequence

from launchers.files import Table

REFRESH_SECONDS = 5  # Claude Code would otherwise show a problem only after the next message
TIMEOUT_SECONDS = 5
CODEX_EVENTS = ("PostToolUse", "Stop")
OURS = re.compile(r"bili statusline|bili-plugin/status\.sh|bili_mitm\.statusline")


def group(command: Sequence[str], **options: object) -> Table:
    """One hook, in the form that Claude Code, Codex and Gemini CLI share."""
    return {"hooks": [{"type": "command", "command": shlex.join(command), **options}]}


def status_line(own: Table, command: Sequence[str]) -> Table:
    """Claude Code's `statusLine`, with bili's line after the user's own. Both commands get its input."""
    theirs, ours = str(own.get("command") or ""), shlex.join([*command, "line"])
    if OURS.search(theirs):
        return own
    if not theirs:
        return own | {"type": "command", "command": ours, "refreshInterval": REFRESH_SECONDS}
    given = "printf '%s\\n' \"$input\" |"
    return own | {"command": f"input=$(cat); {given} (eval {shlex.quote(theirs)}); echo; {given} {ours}"}


def codex_group(command: Sequence[str]) -> Table:
    return group([*command, "news"], timeout=TIMEOUT_SECONDS)


def codex_trust(file: str, event: str, index: int, hooks: Table) -> tuple[str, Table]:
    """The key and value under `hooks.state` that approve this one group. Codex runs no hook without them."""
    label = re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
    identity = {"event_name": label, "hooks": [{"async": False} | hook for hook in hooks["hooks"]]}
    canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    checksum = hashlib.sha256(canonical.encode(errors="replace")).hexdigest()
    return f"{file}:{label}:{index}:0", {"trusted_hash": f"sha256:{checksum}"}
