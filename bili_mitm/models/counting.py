"""Estimates tokens. The provider's reported usage corrects the estimate, so it need only be steady."""

import logging
import os
import threading
from pathlib import Path

import tiktoken

from bili_mitm.items import estimate_tokens

log = logging.getLogger(__name__)
LONG = 12_000  # characters. An error in a shorter text is too small to matter before the provider corrects it.
SAMPLE, SAMPLES = 250, 3  # characters; also keeps tiktoken from long runs of one character, on which it is slow
LOADER = "vocabulary"  # the name of its thread


def vocabulary_folder(data_dir: Path) -> Path:
    return Path(os.environ.get("TIKTOKEN_CACHE_DIR") or data_dir / "vocabulary")


def is_loading() -> bool:
    return any(thread.name == LOADER for thread in threading.enumerate())


rough = estimate_tokens


class Counter:
    """Counts a long text from samples with tiktoken, once its vocabulary has loaded, and all else by length."""

    def __init__(self) -> None:
        self.encoding: tiktoken.Encoding | None = None

    def load_in_background(self, data_dir: Path) -> None:
        if not os.environ.get("BILI_OFFLINE"):
            os.environ["TIKTOKEN_CACHE_DIR"] = str(vocabulary_folder(data_dir))
            threading.Thread(target=self._load, name=LOADER, daemon=True).start()

    def _load(self) -> None:
        try:
            self.encoding = tiktoken.get_encoding("o200k_base")
        except (OSError, ValueError) as error:
            log.info(
                "tiktoken's vocabulary is not available (%s), so tokens are estimated by length", type(error).__name__
            )

    def __call__(self, text: str) -> int:
        if not self.encoding or len(text) < LONG:
            return estimate_tokens(text)
        sample = "".join(text[at : at + SAMPLE] for at in range(0, len(text), len(text) // SAMPLES + 1))
        return len(self.encoding.encode_ordinary(sample)) * len(text) // len(sample)
