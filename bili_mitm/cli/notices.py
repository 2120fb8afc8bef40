"""Gives notices through the terminal, for an agent that takes no hook for a single run."""

import os
import subprocess
import threading
import time
from contextlib import suppress

import msgspec

from bili_mitm.daemon.lease import CALL_SECONDS, Lease
from bili_mitm.daemon.records import ProxyError
from launchers import Agent

PAUSE_SECONDS = 1
FOLD_MILLISECONDS, PROBLEM_MILLISECONDS = 1500, 5000  # tmux holds the pane still while it shows a message


def watch(agent: Agent, lease: Lease) -> None:
    """From now until the launcher ends."""
    if agent.screen != "hooks" and agent.is_interactive and os.isatty(2):
        threading.Thread(target=_watch, args=[agent, lease], daemon=True).start()


def _watch(agent: Agent, lease: Lease) -> None:
    if agent.screen == "lines":
        topic, show = "news", _print
    else:  # a fold is not worth a notification on the desktop
        topic, show = ("news", _show_in_tmux) if os.environ.get("TMUX") else ("problems", _notify)
    question = msgspec.json.encode({"pid": os.getpid()})
    while True:
        time.sleep(PAUSE_SECONDS)
        with suppress(ProxyError, OSError):
            if text := lease.ready().call("POST", f"/__bili/inside/{topic}", question, timeout=CALL_SECONDS):
                show(text.decode().splitlines())


def _print(lines: list[str]) -> None:
    os.write(2, "".join(f"\r\n{line}" for line in lines).encode() + b"\r\n")


def _show_in_tmux(lines: list[str]) -> None:
    text = "; ".join(reversed(lines)).replace("#", "##").replace("%", "%%")  # tmux expands both, and runs `#(...)`
    delay = FOLD_MILLISECONDS if lines[-1].startswith("bili folded") else PROBLEM_MILLISECONDS
    subprocess.run(["tmux", "display-message", "-d", str(delay), f"{text} "], capture_output=True)


def _notify(lines: list[str]) -> None:
    """OSC 9 is a desktop notification in iTerm2, kitty, WezTerm and Ghostty. Other terminals only ring the bell."""
    os.write(2, f"\x1b]9;{'; '.join(lines)}\a\a".encode())
