"""Finds and reads the agents' logs. A new agent is a module with a `Log`, listed here."""

import io
import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bili_mitm.archive.database import zstd
from bili_mitm.errors import BiliError
from bili_mitm.replay.logs.claude import Claude
from bili_mitm.replay.logs.codex import Codex
from bili_mitm.replay.logs.gemini import Gemini
from bili_mitm.replay.logs.pi import Pi
from bili_mitm.replay.logs.tree import Log, seconds

LOGS: tuple[type[Log], ...] = (Claude, Codex, Gemini, Pi)
NAMES = ("*.jsonl", "*.jsonl.zst", "session-*.json", "rollout-*.json")
HEAD_BYTES = 2**16
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
UNREADABLE = (OSError, EOFError, zstd.ZstdError)

type Damage = dict[int, str]
"""What is wrong with each line that was skipped, by its number."""


def own_places(env: Mapping[str, str]) -> list[tuple[Path, str]]:
    return [place for log in LOGS for place in log.folders(env)]


def find(paths: Sequence[Path], env: Mapping[str, str]) -> list[Path]:
    """The files named and the logs under the folders named, or else the user's own logs. Oldest first."""
    if missing := [path for path in paths if not path.exists()]:
        raise BiliError(f"{missing[0]} does not exist. Name a log, or a folder that has logs.")
    places = [(path, f"**/{name}") for path in paths if path.is_dir() for name in NAMES] if paths else own_places(env)
    found = [*paths, *(file for folder, pattern in places for file in folder.glob(pattern))]
    files = {file.resolve(): file for file in found if file.is_file()}
    return sorted(files.values(), key=lambda file: (file.stat().st_mtime, file))


def may_be_log(path: Path) -> bool:
    """By its name or, if it has been renamed, by its first lines. Only `read` can be sure."""
    if path.is_dir() or not path.is_file():
        return path.is_dir()
    with suppress(OSError), path.open("rb") as file:
        for line in file.read(HEAD_BYTES).splitlines():
            with suppress(*DAMAGE):
                record = json.loads(line)
                if any(kind.recognises(record) for kind in LOGS):
                    return True
    return any(map(path.match, NAMES))


def read(path: Path, damage: Damage) -> Log | None:
    """None if the file is no agent's log."""
    log, waiting = None, deque[tuple[int, dict[str, Any]]]()
    for line, record in records(path, damage):
        waiting.append((line, record))
        log = log or next((kind() for kind in LOGS if kind.recognises(record)), None)
        while log and waiting:
            log.line, record = waiting.popleft()
            try:
                log.time = seconds(record.get("timestamp")) or log.time
                log.take(record)
            except DAMAGE:
                damage[log.line] = f"not a record as {log.agent} writes them"
    if log:
        log.finish()
        log.read_beside(path)
    return log


def records(path: Path, damage: Damage) -> Iterator[tuple[int, dict[str, Any]]]:
    """Codex compresses its old logs, and both it and Gemini CLI used to write one JSON document over many lines."""
    opener: Any = zstd.open if path.suffix == ".zst" else open
    with opener(path, "rb") as raw, io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), "replace") as file:
        for line, text in enumerate(file, 1):
            is_document = line == 1 and text.strip() == "{"
            whole = text + file.read() if is_document else text
            if not whole.strip():
                continue
            try:
                record = json.loads(whole.lstrip("\ufeff"))
            except (ValueError, RecursionError) as error:
                damage[getattr(error, "lineno", 1) if is_document else line] = "not JSON"
                continue
            if isinstance(record, dict):
                yield line, record
            else:
                damage[line] = "not a JSON object"
