"""The CAs that the proxy signs with, and what a program needs in order to trust them."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from bili_mitm import paths
from bili_mitm.errors import BiliError

if TYPE_CHECKING:
    from certs import Authority

LOOPBACK = "localhost"  # a name, since Claude Code and OpenCode refuse a CA that is constrained to an IP address


def folder() -> Path:
    return paths.data_dir() / "certs"


def authority(hosts: Sequence[str]) -> "Authority":
    """The CA of a proxy that is about to start. The user is told if the installed one no longer does."""
    current = quiet_authority(hosts)
    if warning := reinstall_warning(current):
        print(f"bili: {warning}", file=sys.stderr)
    return current


def quiet_authority(hosts: Sequence[str]) -> "Authority":
    return _ensure(folder(), hosts)


def shared_authority(place: Path, hosts: Sequence[str]) -> "Authority":
    """The CA in a folder that the operator gives to several proxies. It is made if need be, and never replaced."""
    import certs

    anew = "Name an empty folder to make a new CA, and give that to every proxy and client."
    try:
        shared = certs.ensure_shared_ca(place, hosts)
        if not shared.is_sound(margin=0):
            raise BiliError(f"the CA in {place} is damaged or has expired, or its key.pem cannot be read. {anew}")
        if lacking := shared.facts().lacks(hosts):
            raise BiliError(f"the CA in {place} cannot sign for {', '.join(lacking)}. {anew}")
    except OSError as error:
        raise BiliError(f"cannot keep a CA in {place}: {error.strerror}.") from error
    except ValueError as error:
        raise BiliError(f"the CA in {place} is not one that bili has made. {anew}") from error
    return shared


def loopback_authority() -> "Authority":
    """The CA that proves the proxy's own port to be bili's. It is kept apart, so that no trust store ever gets it."""
    return _ensure(folder() / "loopback", [LOOPBACK])


def _ensure(place: Path, hosts: Sequence[str]) -> "Authority":
    import certs  # a launch that finds a proxy running should not wait for this import

    try:
        place.parent.mkdir(mode=0o700, exist_ok=True)
        return certs.ensure_ca(place, hosts)
    except OSError as error:
        raise BiliError(f"cannot keep the CA in {place}: {error.strerror}. BILI_DATA_DIR moves it.") from error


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


def bundle_sources(own: Sequence[str]) -> list[str]:
    """The user's CA files that can be read. Beside the default roots go those of macOS's keychains."""
    files = [file for file in own if os.access(file, os.R_OK) and Path(file).is_file()]
    if not files:
        return []
    import certifi  # most launches have no file, and should not wait for this import

    return [*files, *_keychain()] if certifi.where() in files else files


@cache
def _keychain() -> list[str]:
    from certs.stores import macos

    return macos.added_roots(folder())
