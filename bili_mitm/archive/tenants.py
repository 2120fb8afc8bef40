"""Finds the archives that exist. Opening one would make it."""

from pathlib import Path

from bili_mitm import paths
from bili_mitm.archive import require_driver
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.location import TOKEN_NAME, USER, Location, Schema


def in_folder(data_dir: Path) -> dict[str, Path]:
    """The folder of each tenant that has an archive, the user's first."""
    tokens = sorted(folder for folder in paths.tokens_dir(data_dir).glob("*") if TOKEN_NAME.fullmatch(folder.name))
    folders = {USER: data_dir} | {folder.name: folder for folder in tokens}
    return {tenant: folder for tenant, folder in folders.items() if has_archive(folder)}


def in_database(url: str) -> dict[str, Schema]:
    """The schema of each tenant that has an archive, the user's first."""
    require_driver()
    from bili_mitm.archive.postgres import inspection

    return {tenant: Schema(url, tenant) for tenant in inspection.tenants(url)}


def has_archive(location: Location) -> bool:
    return (location / FILE).exists() if isinstance(location, Path) else location.tenant in in_database(location.url)
