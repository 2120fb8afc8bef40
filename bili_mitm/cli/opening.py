"""Opens the archive that a command works on: the user's, or that of the token that `BILI_TENANT` names."""

from bili_mitm.archive import Archive, tenants
from bili_mitm.errors import BiliError
from bili_mitm.location import Location, chosen_tenant, locate


def chosen_location() -> Location:
    """A mistyped name must not become a new archive."""
    location, tenant = locate(), chosen_tenant()
    if tenant and not tenants.has_archive(location):
        raise BiliError(f"BILI_TENANT is {tenant}, but no archive has that name. `bili token list` lists the tokens.")
    return location


def open_archive() -> Archive:
    return Archive(chosen_location())
