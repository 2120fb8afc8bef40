"""Where each tenant's archive is: in a folder, or in a schema of the database that `BILI_DATABASE_URL` names.

The tenants are the user who runs bili, and each token. No two share a file or a schema, so no query can cross.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from bili_mitm import paths
from bili_mitm.errors import ConfigError

USER = ""  # the tenant that has no token's name
TOKEN_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,31}")
SCHEMES = ("postgresql://", "postgres://", "postgresql+psycopg://")


@dataclass(frozen=True)
class Schema:
    """One tenant's part of a PostgreSQL database."""

    url: str = field(repr=False)  # it may hold a password
    tenant: str = USER

    @property
    def name(self) -> str:
        return f"bili_{self.tenant}" if self.tenant else "bili"


type Location = Path | Schema


def database_url() -> str:
    """Empty where the archives are SQLite files."""
    url = os.environ.get("BILI_DATABASE_URL", "").strip()
    if url and not url.startswith(SCHEMES):
        raise ConfigError("BILI_DATABASE_URL must be like postgresql://USER:PASSWORD@HOST/DATABASE, or else unset.")
    return url and f"postgresql://{url.partition('://')[2]}"


def chosen_tenant() -> str:
    """The one that commands work on: `BILI_TENANT`, or else the user."""
    return os.environ.get("BILI_TENANT", USER).strip()


def locate(tenant: str | None = None) -> Location:
    """A tenant's archive. By default it is the one that commands work on."""
    if tenant is None:
        tenant = chosen_tenant()
    if tenant and not TOKEN_NAME.fullmatch(tenant):
        raise ConfigError(f"no token has the name {tenant!r}. `bili token list` lists them.")
    if url := database_url():
        return Schema(url, tenant)
    return folder_of(tenant)


def folder_of(tenant: str) -> Path:
    """A tenant's own folder on this machine, which holds its archive unless a database does."""
    return paths.tokens_dir() / tenant if tenant else paths.data_dir()


def belongs_to_token(location: Location) -> bool:
    if isinstance(location, Schema):
        return location.tenant != USER
    return location.parent.name == paths.TOKENS and location == folder_of(location.name)
