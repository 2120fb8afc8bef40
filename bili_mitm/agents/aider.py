"""Aider has no tools. It writes files and worked examples as turns of the conversation, on every API."""

import re

from bili_mitm.agents.profile import Profile, Purpose
from bili_mitm.items import Kind

# The model edits by quoting these, so they may be neither folded nor cut.
FILES = re.compile(r"I have \*added these files to the chat\*|Here are some READ ONLY files, provided")
CONTEXT = re.compile(
    r"Here are summaries of some files present in my git repo|I am working with you on code in a git repository\.\nHere"
    r"|I am not sharing (any files that you can edit|the full contents of any files with you) yet\.$"
    r"|Don't try and edit any existing code without asking me|I switched to a new code base\. Please don't consider"
    r"|(Change get_factorial\(\) to use math\.factorial|Refactor hello\(\) into its own file\.)$"
    r"|(Change the greeting to be more casual|Replace is_prime with a call to sympy\.)$"
    r"|To make this change we need to modify `(mathweb/flask/app\.py`|main\.py` and \w+ a new file `hello\.py`)"
    r"|Ok, I will:\n\n1\. (Switch the greeting text|Add an imports of sympy)"
)
OUTPUT = re.compile(r"I ran this command:\n\n.*\n\nAnd got this output:\n|Here is the content of https?://\S+:\n\n")
KINDS = {Kind.FIXTURE: FILES, Kind.CONTEXT: CONTEXT, Kind.NOTICE: OUTPUT}


def staged_kind(text: str) -> Kind | None:
    """None for words that the user or the model really said."""
    return next((kind for kind, opening in KINDS.items() if opening.match(text)), None)


PROFILE = Profile(
    "aider",
    side_requests=(
        ("You are an expert software engineer that generates concise, one-line Git commit messages", Purpose.OTHER),
        ("*Briefly* summarize this partial conversation about programming", Purpose.OTHER),
    ),
    moves_files=True,
)
