"""A conversation as the bytes of a file, for `bili export` and for the page."""

from bili_mitm.archive import Archive
from bili_mitm.archive.denylist import with_strings
from bili_mitm.export.capsules import export_capsule
from bili_mitm.export.document import document
from bili_mitm.export.markdown import markdown
from bili_mitm.masking import mask
from bili_mitm.printable import json_text, plain


def exported(archive: Archive, conversation: str, form: str, *, full: bool) -> bytes:
    """A capsule is never masked, since a conversation is resumed by its exact content."""
    if form == "capsule":
        text = export_capsule(archive, conversation, full=full).to_json() + "\n"
    else:
        with archive.database.reading():
            laid_out = document(archive, archive.ledger.head(conversation), full=full)
        laid_out = laid_out if full else with_strings(laid_out, mask)
        text = plain(markdown(laid_out)) if form == "markdown" else json_text(laid_out)
    return text.encode(errors="backslashreplace")
