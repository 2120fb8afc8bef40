"""An archived conversation as a capsule, and a capsule as an archived conversation.

The capsule is an ordinary one, so the library can search it. Its first message describes the branches, and each
of the others is an original or a block. What only bili needs is in their field `bili`, under the Merkle root too.
"""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import structs
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError

from bili_mitm import printable
from bili_mitm.archive import Archive
from bili_mitm.archive.bundle import Branch, Bundle, Conversation, Original, as_bytes, as_text, gather
from bili_mitm.archive.merge import Merge, Merged
from bili_mitm.archive.store import About
from bili_mitm.capsule import Capsule, Message, compress_context, unpack_capsule
from bili_mitm.capsule.messages import text_of
from bili_mitm.conversations.branches import chains
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.errors import ArchiveError, CapsuleError
from bili_mitm.items import Outline
from bili_mitm.models import counting
from bili_mitm.wires import WIRES, parts, rawjson

VERSION = 1
PLAIN_WIRE = "chat"
# Any other role is taken for a tool's, whose words are only ever data.
ROLES = {"user": "user", "human": "user", "assistant": "assistant", "model": "assistant", "system": "system"}
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, SQLAlchemyError)


def export_capsule(archive: Archive, conversation: str, *, full: bool = False) -> Capsule:
    """`full` adds what rewinds have abandoned, and side requests."""
    with archive.database.reading():
        bundle = gather(archive, conversation, full=full)
    return compress_context(_messages(bundle), session_id=conversation)


def import_capsule(archive: Archive, capsule: Capsule, max_bytes: int) -> Merged:
    """A malformed capsule adds nothing. An import that is cut short leaves a beginning, which another completes.

    A capsule that bili did not export becomes a conversation with no folds.
    """
    messages = unpack_capsule(capsule, max_bytes=max_bytes)
    try:
        bundle = _carried(messages) if "bili" in messages[0] else _plain(capsule, messages)
        return Merge(archive, bundle, _outlines(bundle), lambda outline, before: chains([outline], before)[0]).run()
    except OperationalError as error:
        raise ArchiveError(f"cannot write to the archive {archive.name}: {error.orig}") from error
    except MALFORMED as error:
        reason = error.orig if isinstance(error, DBAPIError) else error
        raise CapsuleError(
            f"the conversation in the capsule is malformed ({type(reason).__name__}: {reason}). Export it again."
        ) from error


def _wires(bundle: Bundle) -> dict[int, str]:
    """By branch."""
    wires = {conversation.id: conversation.about.wire for conversation in bundle.conversations}
    return {branch.id: wires[branch.conversation] for branch in bundle.branches}


def _messages(bundle: Bundle) -> Iterator[Message]:
    def message(role: str, content: str, **fields: object) -> Message:
        return {"role": role, "content": content, "bili": msgspec.to_builtins(fields)}

    wires = _wires(bundle)
    yield message("bili", "", version=VERSION, bundle=structs.replace(bundle, originals=[], blocks=[]))
    for original in bundle.originals:
        item = WIRES[wires[original.branch]].item(as_bytes(original.data))
        yield message(item.speaker, item.text, original=original)
    for folded in bundle.blocks:
        yield message("block", folded.block.text, block=folded)


def _carried(messages: list[Message]) -> Bundle:
    head, *rest = (message["bili"] for message in messages)
    if head["version"] > VERSION:
        raise CapsuleError("the capsule was exported by a newer bili. Upgrade bili to import it.")
    originals, blocks = ([fields[name] for fields in rest if name in fields] for name in ("original", "block"))
    bundle = msgspec.convert(head["bundle"] | {"originals": originals, "blocks": blocks}, Bundle)
    if {branch.conversation for branch in bundle.branches} != {each.id for each in bundle.conversations}:
        raise ValueError("its branches are not those of its conversations")
    return bundle


def _plain(capsule: Capsule, messages: list[Message]) -> Bundle:
    """Named for its session, so that a later capsule of that session extends it."""
    session = parts.clean(capsule.session_id)
    name = sha256(session.encode()).hexdigest()[:8]
    items: list[dict[str, Any]] = [
        {"role": ROLES.get(message["role"].lower(), "tool"), "content": text_of(message)} for message in messages
    ]
    first = next((item["content"] for item in items if item["role"] == "user"), "")
    about = About(PLAIN_WIRE, session, "", "capsule", "", printable.title(first))
    originals = [
        Original(0, ref, capsule.created_at / 1000, as_text(rawjson.dump(item))) for ref, item in enumerate(items, 1)
    ]
    return Bundle([Conversation(name, about)], [Branch(0, name)], originals)


def _outlines(bundle: Bundle) -> dict[tuple[int, int], Outline]:
    """Every item is read before any is stored, as one that its wire cannot read would stop the search index."""
    outliner, wires = Outliner(counting.Counter()), _wires(bundle)
    for conversation in bundle.conversations:
        hidden = [as_bytes(data) for rounds in conversation.rounds for data in rounds.originals]
        outliner.outlines(WIRES[conversation.about.wire], hidden)
    outlines = {
        (original.branch, original.ref): outliner.outlines(WIRES[wires[original.branch]], [as_bytes(original.data)])[0]
        for original in bundle.originals
    }
    if len(outlines) < len(bundle.originals):
        raise ValueError("a ref is used twice")
    return outlines
