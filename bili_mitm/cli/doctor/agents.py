"""Whether each agent runs, in which version, and whether its settings let bili see its requests."""

import os
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from bili_mitm.cli.doctor.findings import Finding, Level
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon.launch import Network
from bili_mitm.errors import BiliError
from launchers import AGENTS, Agent, Route

VERSION = re.compile(r"\d{1,9}(?:\.\d{1,9})+")
PATIENCE_SECONDS = 20
LITTERED = ("GEMINI_CLI_HOME", "CODEX_HOME")  # where even `--version` leaves files
NOWHERE = "http://127.0.0.1:1"


def any_installed() -> Iterator[Finding]:
    if not any(map(shutil.which, AGENTS)):
        yield Finding(Level.WARNING, "none is on PATH", "Install one, or use `bili run -- COMMAND` for another.")


def check(kind: type[Agent]) -> Iterator[Finding]:
    if program := shutil.which(kind.name):
        yield _version(kind, program)
        yield from _settings(kind([], os.environ, Path.cwd()))
    else:
        yield Finding(Level.NOTE, f"not on PATH. To install: {kind.install}")


def _version(kind: type[Agent], program: str) -> Finding:
    asked, reinstall = f"`{program} --version`", f"Install it again: {kind.install}"
    try:
        status, said, complaints = _ask_version(program)
    except TimeoutExpired:
        return Finding(Level.WARNING, f"{asked} gave no answer in {PATIENCE_SECONDS} s", "Run it yourself, to see why.")
    except OSError as error:
        return Finding(Level.PROBLEM, f"{program} cannot be run: {error.strerror}", reinstall)
    if status:
        return Finding(Level.PROBLEM, f"{asked} exits with {status}", f"Run it yourself, to see why. {reinstall}")
    if not (found := VERSION.search(said) or VERSION.search(complaints)):
        return Finding(Level.WARNING, f"{asked} names no version", f"Check that this is {kind.title}.")
    version, tested = ([int(part) for part in text.split(".")] for text in (found[0], kind.tested))
    has = f"{kind.title} {found[0]} at {program}"
    if version < tested:
        return Finding(Level.WARNING, f"{has} is older than the tested {kind.tested}", f"Update it: {kind.install}")
    if version > tested:
        canary = f". `bili canary {kind.name}` checks it" if kind.headless else ""
        return Finding(Level.NOTE, f"{has} is newer than the tested {kind.tested}{canary}")
    return Finding(Level.OK, f"{has}, the tested version")


def _ask_version(program: str) -> tuple[int, str, str]:
    """In a group of its own, since an agent's command is often a script that starts the real one."""
    with (
        tempfile.TemporaryDirectory(prefix="bili-doctor-", ignore_cleanup_errors=True) as folder,
        Popen(
            [program, "--version"],
            env=os.environ | dict.fromkeys(LITTERED, folder),
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        try:
            said, complaints = process.communicate(timeout=PATIENCE_SECONDS)
        except TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, said, complaints


def _settings(agent: Agent) -> Iterator[Finding]:
    """Prepares a launch in this folder, and reports what the launcher would say of it."""
    with tempfile.TemporaryDirectory(prefix="bili-doctor-") as folder:
        agent.command(Route(NOWHERE, f"{NOWHERE}/bili/", lambda _: "", ["bili"], Path(folder), opened_hosts()))
    fix = f"Change that setting. When `bili {agent.name}` ends, it says whether requests came through."
    yield from (Finding(Level.WARNING, warning, fix) for warning in agent.warnings)
    try:
        Network.from_environment(dict(agent.effective_env.items() - agent.env.items()))
    except BiliError as error:
        yield Finding(Level.PROBLEM, f"in its own settings, {error}", f"Correct it in {agent.title}'s settings.")
