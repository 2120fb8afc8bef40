"""Commands for the PostgreSQL database that several proxies share."""

from pathlib import Path
from typing import Annotated

import typer

from bili_mitm.errors import BiliError

app = typer.Typer(no_args_is_help=True, help="Move to PostgreSQL, and look after it.\n\nBILI_DATABASE_URL names it.")


@app.command()
def copy(
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="A data folder. Default: this machine's.")
    ] = None,
) -> None:
    """Copy the SQLite archives and the tokens into PostgreSQL.

    Each archive is verified, and goes in whole or not at all. The folder is not changed. It is safe to run again, and
    brings a copy that has not been used yet up to date.

    With BILI_TENANT, FOLDER's own archive becomes that token's.
    """
    _require_database()
    from bili_mitm.cli import db

    db.copy(folder)


@app.command()
def rewrite(yes: Annotated[bool, typer.Option("--yes", "-y", help="Rewrite without being asked.")] = False) -> None:
    """Clear PostgreSQL's data files of what was forgotten.

    It rewrites one archive, yours or BILI_TENANT's, and locks each of its tables meanwhile.
    """
    _require_database()
    from bili_mitm.cli import db

    db.rewrite(agreed=yes)


def _require_database() -> None:
    from bili_mitm.archive import require_driver
    from bili_mitm.location import database_url

    if not database_url():
        raise BiliError("this needs BILI_DATABASE_URL, like postgresql://USER:PASSWORD@HOST/DATABASE.")
    require_driver()
