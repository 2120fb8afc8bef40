"""What a token looks like, and what is kept of it."""

import hashlib
import re
import secrets
from typing import NamedTuple

from bili_mitm.location import TOKEN_NAME

PREFIX = "bili_"
TOKEN = re.compile(rf"{PREFIX}(?P<name>{TOKEN_NAME.pattern})_[0-9a-f]{{48}}")
REVOKE_SECONDS = 1.5  # a proxy that can reach the database never goes by an older reading of its tokens


class Token(NamedTuple):
    name: str
    digest: str
    revoked: bool = False

    def admits(self, text: str) -> bool:
        return not self.revoked and secrets.compare_digest(self.digest.encode(), digest_of(text).encode())


def new_text(name: str) -> str:
    return f"{PREFIX}{name}_{secrets.token_hex(24)}"


def name_in(text: str) -> str | None:
    """None for a text that is not shaped like a token."""
    return match["name"] if (match := TOKEN.fullmatch(text)) else None


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
