"""What the shell offers when Tab is pressed. Nothing here may fail aloud, or make an archive."""

import re

from bili_mitm.errors import BiliError

MOST_CONVERSATIONS, TITLE_WIDTH = 50, 60
# typer's script for zsh evaluates what it is given, and does not quote all that a prompt or a capsule can hold.
UNSAFE = re.compile(r"[^\w.,/-]+")


def conversations(incomplete: str) -> list[tuple[str, str]]:
    """The newest, each with its first prompt."""
    from bili_mitm.archive import Archive, tenants
    from bili_mitm.location import locate

    try:
        if not tenants.has_archive(location := locate()):
            return []
        with Archive(location) as archive:
            known = archive.ledger.conversations()
    except (BiliError, OSError):
        return []
    matching = [row for row in known if row.id.startswith(incomplete) and not UNSAFE.search(row.id)]
    return [(row.id, UNSAFE.sub(" ", row.title)[:TITLE_WIDTH].strip()) for row in matching[:MOST_CONVERSATIONS]]


def roles() -> list[str]:
    from bili_mitm.ranking.passages import ROLES

    return list(ROLES)


def headless_agents() -> list[str]:
    from launchers import AGENTS

    return [name for name, agent in AGENTS.items() if agent.headless]


def token_names() -> list[str]:
    from bili_mitm import access_tokens

    try:
        return access_tokens.names()
    except (BiliError, OSError):
        return []
