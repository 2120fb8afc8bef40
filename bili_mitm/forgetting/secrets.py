"""Says what counts as a secret in stored text, given the secret itself or the messages that hold it."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.denylist import PLACEHOLDER, Denylist, Fingerprint, between, with_json_strings
from bili_mitm.errors import BiliError
from bili_mitm.items import Item, Kind
from bili_mitm.wires import WIRES
from bili_mitm.wording import names

SHORTEST = 6  # characters; a shorter text would be found all over the archive
TELLING_LINE = 16  # a line of a longer secret that is looked for by itself, since tools number the lines that they show
TELLING_ARGUMENT = 40  # a shorter argument of a call, such as a path, is likely to be used again
SECRET_RUN, MESSAGE_RUN = 8, 24  # so many characters in a row are taken for a quotation
WORDS = (re.compile(r"\w{4,}"), re.compile(r"""[^\s"'`=:]{3,}[^\s"'`=:.,;)]"""))
MARKUP = re.compile(r"(</?bili-[^<>]*>)")
TITLE = re.compile(r'(?<= title=")[^"]+')  # in markup, the only words that are not bili's own
ESCAPED_LETTER = re.compile(rb"\\u00[3-7]")
CLIENTS_WORDS = (Kind.CONTEXT, Kind.INSTRUCTION, Kind.REMINDER, Kind.FIXTURE)

# The ways in which encoders write a string that is JSON inside JSON, such as a call's arguments or a program's output.
ESCAPES: list[Callable[[str], str]] = [
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", r"\/"),
    lambda text: re.sub("[<>&]", lambda found: rf"\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False)[1:-1]),
]


@dataclass
class Secret:
    """What to remove. A fold or a title may hold only a piece of it, so pieces count in what bili has written."""

    denylist: Denylist
    texts: Collection[str]
    run: int  # the length of the shortest piece
    words: Collection[str]  # pieces that count however short they are
    blanked: dict[int, bytes] = field(default_factory=dict)  # the new bytes of originals that go as a whole

    def __post_init__(self) -> None:
        self._runs = {text[at : at + self.run] for text in self.texts for at in range(len(text) - self.run + 1)}
        self._clues = [max(re.findall("[A-Za-z0-9]*", text), key=len).encode() for text in self.texts]

    def cleaned(self, raw: bytes) -> bytes:
        """An original without the secret. Most cannot hold it, and are not even parsed."""
        possible = any(clue in raw for clue in self._clues) or ESCAPED_LETTER.search(raw)
        return bytes(self.denylist.clean_json(raw)) if possible else raw

    def without_pieces(self, text: str) -> str:
        sections = MARKUP.split(self.denylist.clean_text(text))
        sections[::2] = map(self._cut, sections[::2])
        sections[1::2] = (TITLE.sub(lambda title: self._cut(title[0]), tag) for tag in sections[1::2])
        return "".join(sections)

    def _cut(self, text: str) -> str:
        runs, run, kept = self._runs, self.run, []
        for section in text.split(PLACEHOLDER):
            spans = [(at, at + run) for at in range(len(section) - run + 1) if section[at : at + run] in runs]
            spans += [found.span() for word in WORDS for found in word.finditer(section) if found[0] in self.words]
            kept += [section[gap] for gap in between(spans)]
        return PLACEHOLDER.join(kept)


def of_text(text: str) -> Secret:
    text = text.strip()
    if len(text) < SHORTEST:
        raise BiliError(f"the text must have at least {SHORTEST} characters. Add some that stand beside it.")
    if text in PLACEHOLDER:
        raise BiliError(f"{PLACEHOLDER} is what stands where a secret was, and cannot be removed.")
    texts = {text, *(line for line in map(str.strip, text.splitlines()) if len(line) >= TELLING_LINE)}
    unspaced = "".join(text.split())  # as the end of a relayed summary is stored
    spellings = texts | ({unspaced} if len(unspaced) >= SHORTEST else set())
    for _ in range(2):
        spellings |= {escape(spelling) for escape in ESCAPES for spelling in spellings}
    words = {word for word in _words(text) if len(word) >= SHORTEST and not word.isalpha()}
    return Secret(Denylist(map(Fingerprint.of, spellings)), texts, SECRET_RUN, words)


def of_messages(archive: Archive, conversation: str, originals: Collection[int]) -> Secret:
    """All that these messages say. Of their words, those that no other message has are taken out of the folds too."""
    texts: set[str] = set()
    words: set[str] = set()
    blanked = {}
    for original in originals:
        wire, raw = archive.store.original(original)
        item = WIRES[wire].item(raw)
        blanked[original] = bytes(with_json_strings(raw, partial(_blank, item, texts)))
        words.update(word for word in _words(item.text) if len(word) >= SHORTEST or not word.isalpha())
    for branch in bundle.branches_of(archive, conversation):
        for entry, wire, raw in bundle.with_originals(archive, bundle.entries_of(archive, branch.id)):
            item = WIRES[wire].item(raw)
            if not (entry.original in blanked or repeats_archive(item) or any(p.text in texts for p in item.parts)):
                words.difference_update(_words(item.text))
    fingerprints = (Fingerprint.of(text, whole=True) for text in texts if len(text) >= SHORTEST)
    return Secret(Denylist(fingerprints), texts, MESSAGE_RUN, words, blanked)


def repeats_archive(item: Item) -> bool:
    """Whether an item is a call to one of bili's tools, or an answer of one."""
    return any(
        names.own(part.name) or "<bili-" in part.text or names.IN_SCRIPT.search(part.text) for part in item.parts
    )


def _blank(item: Item, said: set[str], string: str) -> str:
    """What stands for one string of a message. What ties a call to its result stays, as do the client's own words."""
    own = [part for part in item.parts if part.kind not in CLIENTS_WORDS] or item.parts
    kept = (part.text.strip() for part in item.parts if part not in own)
    if string.strip() in ("", PLACEHOLDER, *kept) or any(string in (part.name, part.call_id) for part in item.parts):
        return string
    prose = (part.text for part in own if part.kind is not Kind.CALL)
    if len(string) >= TELLING_ARGUMENT or any(string.strip() == text.strip() for text in prose):
        said.update((string, string.strip()))
    return PLACEHOLDER


def _words(text: str) -> Iterator[str]:
    return (word for pattern in WORDS for word in pattern.findall(text))
