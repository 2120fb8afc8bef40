"""Packs messages into a capsule, and takes them out again only if they are what was packed."""

import base64
import time
import zlib
from collections.abc import Callable, Iterable
from hashlib import sha256
from math import ceil

from bili_mitm.capsule.document import Capsule
from bili_mitm.capsule.merkle import merkle_root
from bili_mitm.capsule.messages import Message, lines_of, parsed, text_of
from bili_mitm.capsule.topics import topics_of
from bili_mitm.errors import CapsuleError
from bili_mitm.items import estimate_tokens

type Count = Callable[[str], int]

MAX_BYTES = 256 * 2**20
BYTES_PER_MESSAGE = 256  # of the limit, since a short line takes far more memory than its bytes
RAISE_LIMIT = "If you trust it, raise the limit with `max_bytes` or `bili import --max-mib`."


def compress_context(
    messages: Iterable[Message], *, session_id: str | None = None, count: Count = estimate_tokens
) -> Capsule:
    """Pack the messages, losing nothing. `count` gives the tokens of a text."""
    messages = list(messages)
    if not messages:
        raise CapsuleError("a capsule needs at least one message.")
    lines = lines_of(messages)
    whole, root = b"\n".join(lines), merkle_root(lines)
    packed = zlib.compress(whole, 9)
    created = time.time_ns() // 1_000_000
    session = f"session_{created}" if session_id is None else session_id
    return Capsule(
        session_id=session,
        capsule_id=_capsule_id(session, created, root),
        original_token_estimate=count(whole.decode()),
        compressed_bytes=len(packed),
        compression_ratio=f"{len(whole) / len(packed):.1f}x",
        topics=topics_of([text_of(message) for message in messages]),
        merkle_root=root,
        created_at=created,
        compressed_base64=base64.b64encode(packed).decode(),
    )


def unpack_capsule(capsule: Capsule, *, root: str | None = None, max_bytes: int = MAX_BYTES) -> list[Message]:
    """The messages, verified. Whoever can edit a capsule can also edit its hashes, so pass the `root` that you kept."""
    whole = _inflated(capsule, max_bytes)
    if whole.count(b"\n") > max(max_bytes, MAX_BYTES) // BYTES_PER_MESSAGE:
        raise CapsuleError(f"the capsule holds more messages than the limit on its size allows. {RAISE_LIMIT}")
    lines = whole.removesuffix(b"\n").split(b"\n")
    named = (capsule.session_id, capsule.created_at, capsule.merkle_root)
    from_node = capsule.capsule_id == _capsule_id(*named, between=":")  # as context-capsule joins them
    if not from_node and capsule.capsule_id != _capsule_id(*named):
        raise CapsuleError("the capsule was altered: its id does not match its sessionId, createdAt and merkleRoot.")
    if not (_intact_from_node(capsule, whole, lines) if from_node else merkle_root(lines) == capsule.merkle_root):
        raise CapsuleError("the capsule was altered: a message was changed, dropped, added or moved.")
    if root is not None and root != merkle_root(lines):
        raise CapsuleError("the capsule's messages are not those of the given root.")
    return [parsed(line, number) for number, line in enumerate(lines)]


def verify_capsule(capsule: Capsule, *, root: str | None = None, max_bytes: int = MAX_BYTES) -> bool:
    """Whether `unpack_capsule` would succeed. Its error gives the reason when it would not."""
    try:
        unpack_capsule(capsule, root=root, max_bytes=max_bytes)
    except CapsuleError:
        return False
    return True


def _capsule_id(session: str, created: int, root: str, between: str = "") -> str:
    return sha256(between.join((session, str(created), root)).encode(errors="replace")).hexdigest()[:32]


def _inflated(capsule: Capsule, max_bytes: int) -> bytes:
    stream = zlib.decompressobj()
    try:
        whole = stream.decompress(base64.b64decode(capsule.compressed_base64), max(max_bytes, 0) + 1)
    except (ValueError, zlib.error) as error:
        raise CapsuleError(f"the capsule is damaged: its compressedBase64 does not unpack ({error}).") from error
    if len(whole) > max_bytes:
        raise CapsuleError(f"the capsule unpacks to more than the limit of {max_bytes:,} bytes. {RAISE_LIMIT}")
    if not stream.eof or stream.unused_data:
        raise CapsuleError("the capsule is damaged: its compressedBase64 is cut short or runs on.")
    return whole


def _intact_from_node(capsule: Capsule, whole: bytes, lines: list[bytes]) -> bool:
    """context-capsule's root cannot tell a repeated ending from none. Its estimate, a quarter of the length, can."""
    length = len(whole.decode(errors="replace").encode("utf-16-le")) // 2
    return merkle_root(lines, twins=b"") == capsule.merkle_root and ceil(length / 4) == capsule.original_token_estimate
