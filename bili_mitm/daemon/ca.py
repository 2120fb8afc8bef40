"""The CA that the proxy signs with, in the data folder, and whether the one in the trust stores still does."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bili_mitm import paths
from bili_mitm.errors import BiliError

if TYPE_CHECKING:
    from certs import Authority


def folder() -> Path:
    return paths.data_dir() / "certs"


def authority(hosts: Sequence[str]) -> "Authority":
    """The CA of a proxy that is about to start. The user is told if the installed one no longer does."""
    current = quiet_authority(hosts)
    if warning := reinstall_warning(current):
        print(f"bili: {warning}", file=sys.stderr)
    return current


def quiet_authority(hosts: Sequence[str]) -> "Authority":
    import certs  # a launch that finds a proxy running should not wait for this import

    try:
        return certs.ensure_ca(folder(), hosts)
    except OSError as error:
        raise BiliError(f"cannot keep the CA in {folder()}: {error.strerror}. BILI_DATA_DIR moves it.") from error


def reinstall_warning(current: "Authority") -> str | None:
    """Goes by what `bili ca` last saw in the stores."""
    installed = [other for other in current.others() if other.stores_file.exists()]
    if installed and not current.stores_file.exists() and (why := shortfall(current, installed)):
        return f"{why}. A reinstall is needed: run `bili ca install`. Launchers work without it."
    return None


def shortfall(current: "Authority", installed: Sequence["Authority"]) -> str | None:
    """Why a program that trusts only these other CAs would refuse a proxy that signs with the current one."""
    sponsor = current.sponsor()
    if sponsor is None or sponsor not in installed:
        return "the installed CA has been replaced, and no longer works"
    if lacking := sponsor.facts().lacks(current.facts().hosts):
        return f"the installed CA cannot sign for {', '.join(lacking)}, though it still serves its own hosts"
    return None
