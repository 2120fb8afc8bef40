"""Reads a PDF page by page, since one that was too large for the request would be too large as an answer too."""

import base64
import io
from functools import lru_cache
from typing import Any, NamedTuple

from bili_mitm.items import Image
from bili_mitm.wires.parts import clean

LARGEST_SCAN = 3_000_000  # bytes; providers take images of up to 5 MB as base64


class Page(NamedTuple):
    text: str
    scan: Image | None = None  # of a page that has no text


class Pdf:
    """pypdf raises errors of many kinds for a file that is damaged or locked. What it cannot read counts as empty."""

    def __init__(self, data: str) -> None:
        import pypdf  # it takes a tenth of a second to load

        self._read: dict[int, Page] = {}
        try:
            self._pages = list(pypdf.PdfReader(io.BytesIO(base64.b64decode(data))).pages)
        except Exception:
            self._pages = []

    def __len__(self) -> int:
        return len(self._pages)

    def page(self, number: int) -> Page:
        """The first is number 1."""
        if number not in self._read:
            page = self._pages[number - 1]
            try:
                text = clean(page.extract_text()).strip()
                self._read[number] = Page(text, None if text else _scan(page))
            except Exception:
                self._read[number] = Page("")
        return self._read[number]


@lru_cache(1)  # the model reads on in the same file
def opened(data: str) -> Pdf:
    return Pdf(data)


def _scan(page: Any) -> Image | None:
    """The largest JPEG on the page."""
    objects = (one.get_object() for one in page["/Resources"]["/XObject"].values())
    jpegs = [one.get_data() for one in objects if "/DCTDecode" in one.get("/Filter", "")]
    largest = max((jpeg for jpeg in jpegs if len(jpeg) <= LARGEST_SCAN), key=len, default=None)
    return Image("image/jpeg", base64.b64encode(largest).decode()) if largest else None
