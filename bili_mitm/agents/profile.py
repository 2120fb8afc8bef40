"""The form in which bili describes an agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple

type Headers = Mapping[str, str]

# For `Phrase.extent`.
PARAGRAPH = r"(?:.|\n(?!\n))*+"
EVERYTHING = r"(?s:.*)"


class Purpose(Enum):
    """Why a request was sent."""

    TURN = auto()  # a step of the main agent or of a subagent
    ASIDE = auto()  # the history and a question, which the conversation will not keep
    COMPACTION = auto()  # the client asks for a summary to restart its history from
    TRANSCRIPT = auto()  # the same, with the history written out as one message
    COUNT = auto()  # asks only for the number of tokens
    OTHER = auto()  # a title, a router's choice, a history held by the provider: passed on untouched


class Weight(IntEnum):
    """How much a text that an agent injects matters once its moment has passed. From `HOOK` up, it is kept whole."""

    PASSING = -4  # not at all: a token count, a prod to report progress
    NEWS = -3  # it reports something, and asks for nothing
    HOOK = -2  # what a hook said about one tool call
    UNKNOWN = -1
    RULES = 0  # a skill, a CLAUDE.md
    USER = 1  # what the user typed while the agent was working
    SETTING = 2  # a mode, a permission, a style. It needs a subject, so that only the latest is kept.


@dataclass(frozen=True)
class Phrase:
    """One kind of text that an agent injects. The patterns are regular expressions."""

    opening: str
    weight: Weight
    subject: str = ""  # a later text on this subject replaces this one
    scope: str = ""  # its matches in the text narrow the subject, as a file's name does
    ends: tuple[str, ...] = ()  # the other subjects that it puts out of force
    # What may follow the opening, where the agent joins several texts with only a blank line between them. It stops
    # at the next known opening. Without it, the text has a part of a message to itself.
    extent: str = ""


class Wrapper(NamedTuple):
    """The marks around what an agent adds to a prompt or to the end of a tool's result."""

    opens: str
    closes: str


CONVERSATION_IN_TAGS = r"(?:.*\n\n)?<conversation>\n((?s:.*))\n</conversation>"
SYSTEM_REMINDER = Wrapper("<system-reminder>", "</system-reminder>")


class Session(NamedTuple):
    """An agent's own ids for a conversation."""

    id: str = ""
    parent: str = ""  # for a subagent, that of the conversation that started it


@dataclass(frozen=True)
class Profile:
    name: str  # as in `bili claude`
    wire: str = ""  # the API that it speaks; empty if it speaks them all

    # What it injects. A text with none of these openings is kept as an instruction.
    wrappers: tuple[Wrapper, ...] = ()
    phrases: tuple[Phrase, ...] = ()

    # Its tools, by their whole names.
    skill_tools: tuple[str, ...] = ()  # the result is a skill's instructions
    question_tools: tuple[str, ...] = ()  # the result is the user's answer
    plan_tools: tuple[str, ...] = ()  # ask the user to approve a plan
    todo_tools: tuple[str, ...] = ()  # write the whole todo list

    # How its results open, as regular expressions.
    refusal: str = ""  # the user refused the call, and their reason follows
    plan_refusal: str = ""
    pointer: str = ""  # the result only refers to an earlier one

    # Its requests.
    session: Callable[[Headers], Session] = lambda _: Session()
    purpose: Callable[[Headers], Purpose | None] = lambda _: None  # where its headers tell
    side_requests: tuple[tuple[str, Purpose], ...] = ()  # by how their system prompts open
    transcripts: tuple[str, ...] = ()  # patterns of a `Purpose.TRANSCRIPT` message, with the history as group 1
    transcript_notation: tuple[str, ...] = ()  # how those of its lines open that quote nothing
    moves_files: bool = False  # at each prompt it takes its files out of the history, and adds them anew at the end
    compacts_at: Callable[[int, Headers], int] = lambda *_: 0  # by the usage, in a window; 0 if that is not known
