"""What a shell command does, as far as its words tell, and what it printed."""

import posixpath
import re
from functools import lru_cache

from bili_mitm.folding.tool_use import calls
from bili_mitm.items import Part

MOST_CHARS = 4000  # of a command that is read
IN_SCRIPT = re.compile(
    r"""tools\.(?:exec_command|shell_command)\(\s*\{[^{}]{0,200}?\b(?:cmd|command)["']?:\s*"""
    r"""(["'`])((?:(?!\1)[^\\]|\\.)*+)\1"""
)
QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
HERE_DOCUMENT = re.compile(r"""<<-?\s*['"\\]?([A-Za-z]\w*+)['"]?(.*)(?s:.*?)(?:^[ \t]*\1$|\Z)""", re.M)
IN_PLACE = re.compile(r"(?:find .* -exec\w* )?(?:g?sed|perl|g?awk)(?: \S+)*? (?:-[0A-Za-z]{0,4}i|--in-place)")
REDIRECT = re.compile(r"(?<![\d'\"=-])>\s*(?!/dev/|&)([\w/.~$]\S*)")
WRAPPER = re.compile(r"(?:\S*/)?(?:ba|z)?sh -l?c |cd (\S+) *(?:&&|;|\n)\s*")
JOINT = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\\n|[^;&|\n'"]|(?<=>)&|['"])+""")  # what lies between operators
PREFIX = re.compile(r"\s*(?:[({]\s*|\w+=\S*\s+|(?:sudo|env|time|timeout \S+|do|then|xargs(?: -\S+)*)\s+)*")
LOOKS = re.compile(
    r"(?:cat|sed|head|tail|nl|less|grep|rg|find|fd|ls|tree|wc|pwd|which|echo|printf|stat|file|diff"
    r"|awk|sort|uniq|cut|jq|cd|true|sleep|date|ps|test|done|fi|for|if"
    r"|git(?: -C \S+| --no-pager)* (?:status|diff|log|show|grep|ls-files|rev-parse|blame|remote -v))(?:\s|$)"
)
CHECKS = re.compile(
    r"(?!git |gh )(?:\S+ ){0,4}?\S{0,80}?(?<![a-z])(?:(?:py|vi|unit|c)?test|jest|rspec|build|lint|vet"
    r"|(?:type)?check|compile|mypy|pyright|tsc|eslint|clippy|make|tox|verify)(?![\w.-])"
)
CREATES = re.compile(
    r"git(?: -C \S+)? (?:commit|push|tag|merge|rebase|cherry-pick|revert|reset|checkout|switch|worktree add)\b"
    r"|\S+ (?:\S+ ){0,2}(?:create|merge|close|publish|deploy|release|install|add)(?:\s|$)"
)
# The header that Codex puts before a command's output, and the footer that Copilot puts after it.
HEADER = re.compile(r"(?:Command|Chunk ID|Wall time|Exit code|Script \w+)\b.{0,8000}?\nOutput:(?:\n|\Z)", re.S)
FOOTER = re.compile(r"\n?<(?:shellId: \w+ )?(?:completed|exited) with exit code (\d+)>\s*\Z")
FAILED = re.compile(r"^(?:Exit code:?|Process exited with code) (?!0\b)-?\d+|^Script failed", re.I | re.M)
# Chat Completions and Responses have no flag for an error, so there only a result's first words tell.
NOT_RUN = re.compile(
    r"(?:Error: )?(?:The user (?:rejected|has specified a rule)|(?:\w+ ){0,2}(?:rejected|aborted) by (?:the )?user"
    r"|(?:Tool execution|Operation) aborted|apply_patch verification failed|patch rejected)"
)
TOOL_ERROR = re.compile(
    r"(?:\w*Error|E[A-Z]{4,6}):|(?:Could not|Cannot|Failed to|Unable to|Validation failed|No changes|You must read) "
    r"|Found (?:multiple matches|\d+ occurrences)|(?:File|oldString) (?:\S+ )?(?:not found|has been modified)"
)
RUNNING = re.compile(r"^Process running with session ID (\w+)", re.M)


def command(call: Part) -> str:
    """Empty if the call runs none."""
    return _unwrapped(call)[1]


def folder(call: Part) -> str:
    """Where the call runs, as far as it says."""
    return posixpath.join(calls.argument(call, ("workdir", "dir_path", "cwd")), _unwrapped(call)[0])


def _unwrapped(call: Part) -> tuple[str, str]:
    """The folder that a command first changes to, and the rest of it."""
    changed_to, text = "", calls.argument(call, ("command", "cmd"))
    if isinstance(call.arguments, str):  # Codex calls its shell from a script
        text = "\n".join(calls.unescaped(found) for _, found in IN_SCRIPT.findall(call.text))
    while found := WRAPPER.match(text):
        if found[1] and "$" not in found[1]:
            changed_to = posixpath.join(changed_to, found[1].strip("'\"").removeprefix("~/"))
        text = text[found.end() :]
        text = text[1:-1] if QUOTED.fullmatch(text) else text
    return changed_to, text.strip()


@lru_cache(8)  # one command is asked several questions in a row
def steps(command: str) -> tuple[str, ...]:
    """The programs that it runs, each with its arguments. A here-document is only data."""
    line = HERE_DOCUMENT.sub(r"\2", command)[:MOST_CHARS]
    return tuple(step for found in JOINT.findall(line) if (step := PREFIX.sub("", found, count=1).strip()))


def only_looks(command: str) -> bool:
    return all(LOOKS.match(step) and not (redirects(step) or rewrites(step)) for step in steps(command))


def redirects(step: str) -> list[str]:
    """The files that its output goes to."""
    return REDIRECT.findall(_unquoted(step))


def rewrites(step: str) -> bool:
    """Whether it edits files in place."""
    return bool(IN_PLACE.match(_unquoted(step)))


def checks(command: str) -> bool:
    """Whether it builds, tests or lints."""
    return any(CHECKS.match(step) and not LOOKS.match(step) for step in steps(command))


def program(command: str) -> str:
    """The first words of its first real step, by which a second try is known."""
    return " ".join(next((step for step in steps(command) if not LOOKS.match(step)), "").split()[:2])


def creation(command: str) -> str:
    """The steps that leave something with a name: a commit, a branch, a pull request, an installed package."""
    creating = " && ".join(step for step in steps(command) if CREATES.match(step) and not LOOKS.match(step))
    return re.sub(r'"\$\(cat\s*(?:\)")?', "…", creating)  # a message from a here-document


def header(output: str) -> str:
    found = HEADER.match(output)
    return found[0] if found else ""


def printed(output: str) -> str:
    footer = FOOTER.search(output, max(0, len(output) - 100))
    return output[len(header(output)) : footer.start() if footer else None]


def failed(result: Part) -> bool:
    footer = FOOTER.search(result.text[-100:])
    exited = FAILED.search(header(result.text) or result.text[:300]) or (footer and footer[1] != "0")
    return result.error or bool(exited)


def call_failed(call: Part, result: Part) -> bool:
    """Also where the agent refused the call, or its tool gave an error, with no flag to say so."""
    return failed(result) or bool(NOT_RUN.match(result.text) or (TOOL_ERROR.match(result.text) and not command(call)))


def session(output: str) -> str:
    """The id under which Codex polls a command that has not ended."""
    found = RUNNING.search(header(output))
    return found[1] if found else ""


def _unquoted(step: str) -> str:
    return re.sub(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"", "x", step)
