"""Reads JSON that may have comments and a comma after the last member, as agents' config files and bili's own do.

It needs the standard library alone, since a plugin keeps a copy with which to remove itself.
"""

import json
import re
from typing import Any

STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
COMMENT = r"//[^\r\n]*|/\*.*?\*/"
# A string is matched first, so that what it holds is left alone.
_EXTRAS = (re.compile(rf"({STRING})|{COMMENT}", re.DOTALL), re.compile(rf"({STRING})|,(?=\s*[]}}])"))


def loads(text: str, **options: Any) -> Any:
    """As `json.loads`, whose errors name the right line and column. A text with no value is an empty object."""
    for extra in _EXTRAS:
        text = extra.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return json.loads(text, **options) if text.strip() else {}
