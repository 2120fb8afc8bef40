"""What goes into a prompt in place of the messages: a pointer, and the answers to a search."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache

from bili_mitm import wording
from bili_mitm.capsule.document import Capsule
from bili_mitm.capsule.messages import Message, lines_of, text_of
from bili_mitm.capsule.packing import MAX_BYTES, Count, unpack_capsule
from bili_mitm.capsule.topics import LONGEST_TOPIC, MOST_TOPICS
from bili_mitm.items import estimate_tokens, message_ref
from bili_mitm.ranking import search_texts
from bili_mitm.ranking.corpus import Texts

LIMIT = 5
WHOLE_CHARS = 2000  # a longer message is shown by its matching passages
PASSAGES_PER_MESSAGE = 3
USD_PER_MILLION = 15.0


@dataclass(frozen=True)
class Match:
    index: int  # of the message in the capsule, from 0
    message: Message
    text: str  # all of the message's or, if that is long, the passages that match


@dataclass(frozen=True)
class Savings:
    """For one request that carries the pointer in place of the messages."""

    original_tokens: int
    compressed_tokens: int  # of the pointer
    retrieved_tokens: int
    saved_tokens: int
    saved_percent: float
    saved_usd: float


def inject_capsule(capsule: Capsule) -> str:
    """A short pointer to the capsule. It names the subjects, and holds none of the facts."""
    return wording.text(
        "capsule",
        session=_label(capsule.session_id, 40),
        id=_label(capsule.capsule_id, 12),
        ratio=_label(capsule.compression_ratio, 8),
        root=_label(capsule.merkle_root, 12),
        topics=", ".join(_label(topic, LONGEST_TOPIC) for topic in capsule.topics[:MOST_TOPICS]) or "none",
    )


def find_messages(capsule: Capsule, query: str, *, limit: int = LIMIT, max_bytes: int = MAX_BYTES) -> list[Match]:
    """The messages that match best, best first. Any text is a valid query."""
    messages, texts, corpus = _indexed(capsule, max_bytes)
    best_passages = search_texts(corpus, query, limit=limit)
    if len({found.index for found in best_passages}) < len(best_passages):  # one message has taken several places
        best_passages = search_texts(corpus, query, limit=limit * PASSAGES_PER_MESSAGE)
    passages: dict[int, dict[int, str]] = {}
    for found in best_passages:
        passages.setdefault(found.index, {})[found.offset] = found.text

    def shown(index: int) -> str:
        best = list(passages[index].items())[:PASSAGES_PER_MESSAGE]
        return texts[index] if len(texts[index]) <= WHOLE_CHARS else "\n…\n".join(text for _, text in sorted(best))

    return [Match(index, deepcopy(messages[index]), shown(index)) for index in list(passages)[:limit]]


def search_capsule(capsule: Capsule, query: str, *, limit: int = LIMIT, max_bytes: int = MAX_BYTES) -> str:
    """What `find_messages` finds, quoted for a prompt, oldest first so that a correction follows what it corrects."""
    matches = sorted(find_messages(capsule, query, limit=limit, max_bytes=max_bytes), key=lambda match: match.index)
    quoted = [wording.quotation(message_ref(m.index + 1), _label(m.message["role"], 20), m.text) for m in matches]
    return "\n".join(["<bili-results>", *(quoted or ["Nothing matches."]), "</bili-results>"])


def estimate_savings(
    messages: Iterable[Message],
    capsule: Capsule,
    *,
    retrieved: Sequence[str] = (),
    usd_per_million: float = USD_PER_MILLION,
    count: Count = estimate_tokens,
) -> Savings:
    """What the pointer saves, less the results of `search_capsule` that are sent with it."""
    original, pointer = count(b"\n".join(lines_of(messages)).decode()), count(inject_capsule(capsule))
    fetched = sum(map(count, [retrieved] if isinstance(retrieved, str) else retrieved))
    saved = max(0, original - pointer - fetched)
    return Savings(original, pointer, fetched, saved, 100 * saved / max(original, 1), saved * usd_per_million / 1e6)


@lru_cache(maxsize=1)  # indexing is most of a search, and a capsule is usually asked more than one thing
def _indexed(capsule: Capsule, max_bytes: int) -> tuple[list[Message], list[str], Texts]:
    messages = unpack_capsule(capsule, max_bytes=max_bytes)
    texts = [text_of(message) for message in messages]
    return messages, texts, Texts(texts, [message["role"] for message in messages])


def _label(text: str, most: int) -> str:
    """A field of a capsule from elsewhere, unable to pass for anything but a short name."""
    return "".join(char if char.isalnum() or char in "_.-:/@" else " " for char in text[:most]).strip()
