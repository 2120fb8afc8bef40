"""What goes into a bundle beside bili's CA."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from bili_mitm.daemon import ca


def sources(own: Sequence[str]) -> list[str]:
    """The files that can be read. A bundle that stands for the default roots needs those of macOS's keychains too."""
    files = [file for file in own if os.access(file, os.R_OK) and Path(file).is_file()]
    if not files:
        return []
    import certifi  # most launches have no file, and should not wait for this import

    return [*files, *_keychain()] if certifi.where() in files else files


@cache
def _keychain() -> list[str]:
    from certs.stores import macos

    return macos.added_roots(ca.folder())
