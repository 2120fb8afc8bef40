"""Masks the credentials that can be recognised in a text.

The patterns are those of detect-secrets. Only its regular expressions are used, never its scanner, which would test
what it finds against the services. Some of them backtrack, so each sees a bounded window of the text at a time.
"""

import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

MASK = "[masked]"
WINDOW, OVERLAP = 1024, 256  # characters; a credential is recognised by its first 256
LONGEST = 8200  # characters of a credential, such as a private key
NEAR = 120  # how far from the word that names it a password is looked for
LONG_OPENINGS = ("BEGIN ", "Cookie", "cookie")  # of credentials that can have spaces within them
NAMING_WORD = re.compile(r"key|pw|pass|token|secret|contrase|xox|http|bearer|authorization", re.I)
TOKEN_REST = re.compile(r"(?:[\w+/=~-]|\.(?=\w))*+", re.A)
DELIMITERS = ' \t\r\n=:"'
# The library recognises a private key by its first line alone. Its other lines may be numbered, or escaped as JSON.
KEY_BODY = re.compile(r"(?:(?!-{4,5} ?END ).){0,8000}-{4,5} ?END [A-Z0-9 ]{,40}|(?:.{0,80}?[\w+/=]{40,}+)*+", re.S)
# The providers' own keys and a few common tokens, which the library lacks.
MORE_TOKENS = re.compile(
    r"(?:\b|(?<=\\[nt]))(?:sk-(?:ant|or|proj|svcacct|admin)-[\w-]{20}|sk-[A-Za-z0-9]{32}|AIza[\w-]{35}|ya29\.[\w-]{20}"
    r"|github_pat_\w{22}|(?:hf|gsk|npm)_[A-Za-z0-9]{30}|xai-[A-Za-z0-9]{40}|ABSK[A-Za-z0-9+/]{40}"
    r"|(?:[sr]k_test|whsec)_[A-Za-z0-9]{24}|GOCSPX-[\w-]{20})",
    re.A,
)
URL_PASSWORD = re.compile(r"://:([^\s@/$<{]+)@")  # with no user name, as for Redis
# All the pairs of a Cookie or Set-Cookie header, whose names do not tell which is the session's.
COOKIES = re.compile(r"""[Cc]ookie\\?["']?: \\?["']?([\w.-]{1,80}=(?![$<{])[^\s"'\\]++(?:(?<=;) [^\s"'\\]++)*+)""")
PRIVATE_KEY = re.compile(r"BEGIN ENCRYPTED PRIVATE KEY")

type Span = tuple[int, int]


class Patterns(NamedTuple):
    tokens: list[re.Pattern[str]]  # credentials that show by their own form
    private_keys: list[re.Pattern[str]]
    named: dict[re.Pattern[str], int | None]  # those that a word beside them names, each with the group of the value


def mask(text: str) -> str:
    """The text with a mask for each credential. Time is linear in its length."""
    return excerpt(text, range(len(text)))


def excerpt(whole: str, span: range) -> str:
    """A part of a text, masked even where it holds only a piece of a credential."""
    earliest, first = max(0, span.start - LONGEST), max(0, span.start - NEAR)
    first = max(earliest, *(whole.rfind(space, earliest, first) for space in " \n"))  # not within a long token
    openings = [whole.rfind(opening, earliest, first + len(opening)) for opening in LONG_OPENINGS]
    first = min([first, *(at for at in openings if at >= 0)])
    text, shown, last = whole[first : span.stop + OVERLAP], span.start - first, span.stop - first
    pieces, end = list[str](), 0
    for start, stop in sorted(_credentials(text)):
        if stop > end and start < last:
            is_new, end = start >= end, _end_of(TOKEN_REST, text, stop)  # many patterns match only a token's beginning
            if end > shown:
                pieces += [text[shown:start], MASK] if is_new or not pieces else []
                shown = end
    return "".join([*pieces, text[shown:last]])


def load_in_background() -> None:
    """The library takes a fifth of a second to import, which no request should wait for."""
    threading.Thread(target=_patterns, daemon=True).start()


def _credentials(text: str) -> Iterator[Span]:
    patterns = _patterns()
    for start in range(0, len(text), WINDOW - OVERLAP):
        for pattern in patterns.tokens:
            yield from map(_value, pattern.finditer(text, start, start + WINDOW))
    yield from (found.span(1) for found in COOKIES.finditer(text))
    for pattern in patterns.private_keys:
        end = 0
        while found := pattern.search(text, end):
            end = _end_of(KEY_BODY, text, found.end())
            yield found.start(), end
    for start, end in _beside_naming_words(text):
        for pattern, group in patterns.named.items():
            yield from (found.span(group) if group else _value(found) for found in pattern.finditer(text, start, end))


def _beside_naming_words(text: str) -> Iterator[Span]:
    """Overlapping stretches of single lines, which is what the library's patterns are written for."""
    covered = 0
    while word := NAMING_WORD.search(text, covered):
        earliest = max(0, word.start() - NEAR)
        start = max(earliest, text.rfind("\n", earliest, word.start()) + 1)
        line_end = text.find("\n", word.end(), word.end() + OVERLAP + NEAR)
        yield start, line_end if line_end >= 0 else word.end() + OVERLAP + NEAR
        covered = line_end if line_end >= 0 else word.end() + NEAR


def _value(found: re.Match[str]) -> Span:
    """A pattern's first group is the credential if it ends the match. Otherwise all of the match is."""
    if found.re.groups and found[1] and found.end() - found.end(1) <= 1:
        return found.span(1)
    whole = found[0]
    return found.end() - len(whole.lstrip(DELIMITERS)), found.start() + len(whole.rstrip(DELIMITERS))


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


@cache
def _patterns() -> Patterns:
    # Imported here, as the library brings `requests` with it.
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins import ip_public, keyword, private_key
    from detect_secrets.plugins.base import RegexBasedDetector

    apart = (ip_public.IPPublicDetector, private_key.PrivateKeyDetector)
    detectors: list[type] = list(get_mapping_from_secret_type_to_class().values())
    known = [
        pattern
        for detector in detectors
        if issubclass(detector, RegexBasedDetector) and detector not in apart
        for pattern in detector().denylist
    ]
    quoted = dict(keyword.QUOTES_REQUIRED_DENYLIST_REGEX_TO_GROUP)
    del quoted[keyword.FOLLOWED_BY_QUOTES_AND_SEMICOLON_REGEX]  # it takes minutes over a megabyte of long words
    # The library takes a value without quotes only in a config file, and a transcript does not say what a text is.
    words = "|".join([*keyword.DENYLIST, "token", "access_?key", "api-key"])
    unquoted = [
        rf"""(?:{words.upper()})[A-Z0-9_]{{,40}}=\\?["']?(?![$<{{])([^\s"'\\()]{{4,}}+)(?!\()""",
        rf"""(?i)(?:{words})\\?["']? ?[:=] ?\\?["']?(?=[a-z_.+/-]{{,40}}\d)([^\s"'\\()\[\],;]{{8,}}+)(?![(\[])""",
        r"(?i)(?:bearer|authorization: basic) (?=[a-z_.+/-]{,40}[\d=])([\w.~+/=-]{16,})",
        r"(?i)secret_?access_?key\W{1,9}([a-z\d+/]{40})",
    ]
    return Patterns(
        tokens=[MORE_TOKENS, URL_PASSWORD, *(pattern for pattern in known if not pattern.flags & re.I)],
        private_keys=[PRIVATE_KEY, *private_key.PrivateKeyDetector().denylist],
        named=dict.fromkeys(pattern for pattern in known if pattern.flags & re.I)
        | quoted
        | dict.fromkeys(map(re.compile, unquoted), 1),
    )
