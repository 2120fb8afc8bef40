"""Cuts prose into sentences that can stand alone, and says how much each is worth to one who takes over the work."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from bili_mitm.folding.quoting import GAP

MOST_CHARS = 40_000  # of one text. What follows is left to search.
LONGEST = 1200  # characters: a longer table or listing is cut at its lines
LINE = re.compile(r"[^\n]*\n*")
FENCE = re.compile(r"\s*(```|~~~)")
# After its closing mark and any emphasis, before what can open a sentence. "1." numbers an item, and ends nothing.
SENTENCE_END = re.compile(r"(?<=[^\s\d][^\s])(?<!e\.g)(?<!i\.e)(?<! vs)[.!?][*_\"')]* +(?=[^a-z ])|[。\uff01\uff1f] *")
# A sentence that opens so needs the one before it.
FOLLOWS_ON = re.compile(r"(?:That|This|These|Those|It|They|So|But|Which|Instead|Otherwise)\b")
OPENS_A_LINE = ("#", "|", "-", "* ", "```", *"123456789")
ITEM = re.compile(r"^ *(?:[-*]|\*{0,2}\d{1,3}[.)]) ", re.M)
SHORT_ITEM, SHORT_LIST = 80, 400  # characters
FILE_LINK = re.compile(r"\[`?([^][`\n]{1,200})`?]\((/[^():\s]{1,400})(:\d+)?\)")
# A heading, or a line that announces what follows, means nothing without that.
LEADS_IN = re.compile(r"#+ .*|\*\*[^*]{1,80}\*\*|.*[:\uff1a]\**|[-*_=]{3,}")


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b", re.I)


CAUSE = _words(
    r"because|causes?|caused|reason|why|due to|turns? out|so that|which means|means|therefore|otherwise|culprit"
    r"|explains?|since|the (?:real |actual |underlying )?(?:problem|issue|bug|catch)|that's"
    r"|so (?:the|it|we|this|a)"
)
DECISION = _words(
    r"instead|rather than|decided?|decision|recommend\w*|chose|agreed?|prefer\w*|trade-?offs?|deliberate\w*|must|never"
    r"|intentional\w*|only|on purpose|reverted|dropp(?:ed|ing)|skipp(?:ed|ing)|left|kept|keep|out of scope|deferred"
)
RESULT = _words(
    r"pass(?:ed|es|ing)?|fail(?:s|ed|ing|ures?)?|fixed|works?|green|merged|committed|pushed|created|opened|added|removed"
    r"|renamed|replaced|found|confirm(?:s|ed)|shows?|reject(?:s|ed)|missing|broken|blocked"
    r"|remain(?:s|ing)|already|now \w+s"
)
CONTRAST = _words(r"not|no|but|however|still|cannot|\w+n['\u2019]t|without|unrelated|pre-?existing|stale|wrong")
VALUE = re.compile(r"https?://|#\d+|\b(?=[a-f]*\d)[0-9a-f]{7,40}\b|\b\d+\.\d+|\b\d{2,}")  # of things made, or measured
NAME = re.compile(r"`[^`\n]+`")
CUES = ((CAUSE, 14), (DECISION, 10), (RESULT, 7), (CONTRAST, 7), (VALUE, 8), (NAME, 4))
NARRATION = re.compile(
    r"\W*(?:(?:ok(?:ay)?|good|great|perfect|now|next|first|then|also)\W+)*"
    r"(?:let me|let['\u2019]s|I['\u2019]ll|I will|I['\u2019]m \w+ing|I['\u2019]m (?:now|also)|I need to|next\b|now\b)",
    re.I,
)
WAITING = _words(r"still (?:running|pending|waiting|in progress|going)|waiting (?:for|on)|poll(?:ing)?|no new output")
NARRATION_WORTH, WAITING_WORTH, LISTING_WORTH, FRAGMENT_WORTH = -18, -30, -12, -10
FRAGMENT = 25  # characters


class Sentence(NamedTuple):
    """Or a list item, a table or a listing. Each ends where the next starts, so a run of them is the text itself."""

    start: int
    text: str
    worth: int


def plain(text: str) -> str:
    """Without the targets of links to files that they name anyway."""
    return FILE_LINK.sub(lambda link: link[1] + (link[3] or "") if link[2].endswith(link[1]) else link[0], text)


def sentences(text: str) -> list[Sentence]:
    found: list[str] = []
    held = ""
    for piece in _pieces(text[:MOST_CHARS]):
        if not held and found and _continues_list(found[-1], piece):
            held = found.pop()
        held += piece
        leads_in = piece.endswith("\n") and len(held) < LONGEST and LEADS_IN.fullmatch(piece.strip())
        if piece.strip() and not leads_in:
            found.append(held)
            held = ""
    found += [held] * bool(held.strip())
    starts = accumulate(map(len, found), initial=0)
    return _with_topics([Sentence(start, said, worth(said)) for start, said in zip(starts, found, strict=False)])


def _continues_list(before: str, piece: str) -> bool:
    """Short items mean little one by one."""
    is_short = len(piece) <= SHORT_ITEM and len(before) + len(piece) <= SHORT_LIST
    return is_short and bool(ITEM.match(piece)) and before.endswith("\n") and not before.endswith("\n\n")


def _with_topics(found: list[Sentence]) -> list[Sentence]:
    """A list item's first sentence says what the rest is about, so it is worth as much as any of that."""
    topic = None
    for at, sentence in enumerate(found):
        opens_line = at == 0 or found[at - 1].text.endswith("\n")
        if opens_line and not sentence.text[:1].isspace():
            topic = at if ITEM.search(sentence.text) else None
        elif topic is not None and sentence.worth >= found[topic].worth:
            found[topic] = found[topic]._replace(worth=sentence.worth + 1)
    return found


def _pieces(text: str) -> Iterator[str]:
    """Sentences within lines. A listing between fences stays together, and so do the rows of a table."""
    held, fenced = "", False
    for line in LINE.findall(text):
        fence, was_fenced = bool(FENCE.match(line)), fenced
        fenced ^= fence
        belongs = fenced or fence or line.lstrip().startswith("|")
        if held and (not belongs or len(held) + len(line) > LONGEST or (fence and not was_fenced)):
            yield held
            held = ""
        if belongs:
            held += line
            continue
        start = 0
        for end in SENTENCE_END.finditer(line):
            length, rest = end.end() - start, line[end.end() : end.end() + FRAGMENT]
            if length >= FRAGMENT and rest.strip() and not (FOLLOWS_ON.match(rest) and length < LONGEST // 4):
                yield line[start : end.end()]
                start = end.end()
        yield line[start:]
    yield held


def worth(sentence: str) -> int:
    """Causes, decisions and results count, and narration counts against. Other languages than English score evenly."""
    said = sentence[:LONGEST]
    if "```" in said:
        return LISTING_WORTH + worth(said.partition("```")[0]) // 2
    score = sum(points for cue, points in CUES if cue.search(said))
    score += NARRATION_WORTH * bool(NARRATION.match(said)) + WAITING_WORTH * bool(WAITING.search(said))
    # A long one has more cues by chance, and takes more room.
    return score + FRAGMENT_WORTH * (len(said.strip()) < FRAGMENT) - len(said) // 50


def joined(kept: Iterable[tuple[int, str]], length: int) -> str:
    """Some sentences of a text of this length, each given with its start, and a mark wherever others are left out."""
    pieces, end = [], 0
    for start, text in kept:
        pieces += [text] if start == end else [GAP, "\n" if text.lstrip().startswith(OPENS_A_LINE) else " ", text]
        end = start + len(text)
    return "".join([*pieces, GAP * (end < length)]).rstrip()


def abridged(text: str, most: int) -> str:
    """The sentences of most worth that come to so many characters."""
    kept, room, text = [], most, plain(text)
    for sentence in sorted(sentences(text), key=lambda sentence: -sentence.worth + sentence.start / most):
        if len(sentence.text) <= room:
            kept.append(sentence[:2])
            room -= len(sentence.text)
    return joined(sorted(kept), len(text))
