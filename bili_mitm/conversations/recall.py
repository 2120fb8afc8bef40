"""Tells a new session that its project has a memory, and what the last few conversations were about."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from bili_mitm import config, masking, printable, wording
from bili_mitm.archive.memory import Recent
from bili_mitm.errors import ConfigError
from bili_mitm.folding.quoting import one_line
from bili_mitm.ranking.passages import estimated_tokens

LISTED = 3
ROW = re.compile(r"\n\| \S+ \S+ (.*)")
NOTICE_TOKENS = 150
TITLE_CHARS = (60, 45, 30)  # tried in turn, before a conversation is left out


def is_on_by_default() -> bool:
    """By the user's config file. A request goes by its own launch's settings."""
    with suppress(ConfigError):
        return config.read().config.memory == "project"
    return False


def notice(recent: list[Recent], search_call: str) -> str:
    """It is stored with the conversation's first request, so it never changes as the project goes on."""
    titles = [title(one.title) for one in recent]
    for count in range(len(recent), 0, -1):
        for chars in TITLE_CHARS:
            rows = (
                f"| {printable.moment(one.updated)[5:10]} {re.sub(r'\W', '_', one.agent[:12])} {one_line(said, chars)}"
                for one, said in zip(recent[:count], titles, strict=False)
            )
            text = wording.text("memory", search=search_call, recent="\n".join([" The latest:", *rows]))
            if estimated_tokens(text) <= NOTICE_TOKENS:
                return text
    return wording.text("memory", search=search_call, recent="")


def as_listed(titles: Iterable[str]) -> set[str]:
    """Each form in which a notice may show one of these stored titles."""
    return {one_line(said, chars) for said in map(title, set(titles)) for chars in TITLE_CHARS}


def listing_only(notice: str, listed: Collection[str]) -> str:
    """A notice without the rows that show any other title."""
    return ROW.sub(lambda row: row[0] if row[1] in listed else "", notice)


def title(stored: str) -> str:
    """As another conversation may see it. A title's last word may be the start of a credential, too short to tell."""
    whole_words = re.sub(r"(?<= )[!-~]+$", "", stored) if len(stored) >= printable.TITLE else stored
    return masking.mask(whole_words).strip()
