"""Follows the user's instructions through their corrections, to tell which still stand."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256

from bili_mitm import wording
from bili_mitm.capsule.document import Capsule
from bili_mitm.capsule.intents import RECENT, Intent, subjects, tag_message_intent
from bili_mitm.capsule.merkle import merkle_root
from bili_mitm.capsule.messages import Message, lines_of, text_of
from bili_mitm.capsule.packing import Count, compress_context
from bili_mitm.capsule.prompting import inject_capsule
from bili_mitm.items import estimate_tokens

DIRECTING = (Intent.INSTRUCTION, Intent.ADDITIVE, Intent.CORRECTION)
# With no subject in common, only these words show that a correction is aimed at the instruction just before it.
POINTS_BACK = re.compile(r"^(?:no|nope|wait|wrong|actually)\b|\b(?:instead|scratch that|i meant)\b|不对|算了", re.I)


@dataclass(frozen=True)
class Correction:
    index: int  # of the message that corrects
    overrides: int | None  # the index of the instruction that it replaces, if one was found
    before: str
    after: str
    topic: str  # a word that the two share, or ""
    hash: str  # SHA-256 of the two messages' lines


@dataclass(frozen=True)
class EnrichedCapsule:
    capsule: Capsule
    intents: tuple[Intent, ...]  # one for each message
    corrections: tuple[Correction, ...]
    active_instructions: tuple[str, ...]  # the user's own words, oldest first, less those that were replaced


def tagged_compress_context(
    messages: Iterable[Message], *, session_id: str | None = None, count: Count = estimate_tokens
) -> EnrichedCapsule:
    messages = list(messages)
    capsule = compress_context(messages, session_id=session_id, count=count)
    intents, corrections, standing = _followed(messages)
    return EnrichedCapsule(capsule, tuple(intents), tuple(corrections), tuple(text_of(messages[at]) for at in standing))


def build_correction_chain(messages: Iterable[Message]) -> list[Correction]:
    return _followed(list(messages))[1]


def correction_root(corrections: Iterable[Correction]) -> str:
    """One hash that commits to the corrections and their order, to be kept wherever it cannot be changed."""
    return merkle_root(correction.hash.encode() for correction in corrections)


def inject_enriched_capsule(enriched: EnrichedCapsule) -> str:
    """The pointer, with counts. The instructions themselves can be long, so sending them is left to the caller."""
    counts = {"active": len(enriched.active_instructions), "corrected": len(enriched.corrections)}
    return f"{inject_capsule(enriched.capsule)} {wording.text('corrected', **counts)}"


def _followed(messages: Sequence[Message]) -> tuple[list[Intent], list[Correction], list[int]]:
    lines = lines_of(messages)
    intents = [tag_message_intent(message, messages[max(0, at - RECENT) : at]) for at, message in enumerate(messages)]
    corrections: list[Correction] = []
    standing: dict[int, set[str]] = {}
    for at, message in enumerate(messages):
        if not _is_from_the_user(message) or intents[at] not in DIRECTING:
            continue
        text = text_of(message)
        about = subjects(text)
        if intents[at] is Intent.CORRECTION:
            old = _overridden(standing, about, text)
            before, line, was = "", b"", set[str]()
            if old is not None:
                before, line, was = text_of(messages[old]), lines[old], standing.pop(old)
            topic = max(sorted(about & was), key=len, default="")
            corrections.append(Correction(at, old, before, text, topic, sha256(line + b"\n" + lines[at]).hexdigest()))
            about |= was  # a second change of mind may name only the first subject
        standing[at] = about
    return intents, corrections, list(standing)


def _is_from_the_user(message: Message) -> bool:
    """Anthropic and Gemini send tool results under the user's role."""
    parts = message.get("content") or message.get("parts")
    results = (part for part in parts if isinstance(part, dict)) if isinstance(parts, list) else ()
    return message["role"] == "user" and not any("tool_use_id" in p or "functionResponse" in p for p in results)


def _overridden(standing: dict[int, set[str]], about: set[str], text: str) -> int | None:
    """The instruction with most subjects in common and, among equals, the newest."""
    best = max(standing, key=lambda at: (len(standing[at] & about), at), default=None)
    return best if best is not None and (standing[best] & about or POINTS_BACK.search(text)) else None
