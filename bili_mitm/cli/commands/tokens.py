"""`bili token add`, `list` and `revoke`."""

import sys
from typing import Annotated

import typer

from bili_mitm.cli import terminal
from bili_mitm.cli.commands import completions
from bili_mitm.cli.commands.options import Json
from bili_mitm.daemon import access_tokens

app = typer.Typer(
    no_args_is_help=True, help="Let other machines or users use the proxy.\n\nEach token has an archive of its own."
)
Name = Annotated[str, typer.Argument(help="Whose token it is: small letters, digits and hyphens.")]


@app.command()
def add(name: Name) -> None:
    """Print a new token. It is shown only this once."""
    print(access_tokens.add(name), flush=True)
    print(
        "As a base URL:  http://HOST:PORT/bili/~TOKEN/https://api.anthropic.com, or in the header x-bili-token\n"
        "As a proxy:     HTTPS_PROXY=http://bili:TOKEN@HOST:PORT\n"
        f"Its archive:    {access_tokens.folder(name)}",
        file=sys.stderr,
    )


@app.command("list")
def list_(as_json: Json = False) -> None:
    """List the valid tokens' names, each with its archive."""
    if as_json:
        terminal.print_json(
            {"tokens": [{"name": name, "folder": access_tokens.folder(name)} for name in access_tokens.names()]}
        )
        return
    rows = [f"{name}  {access_tokens.folder(name)}" for name in access_tokens.names()]
    print("\n".join(rows) or "No tokens. `bili token add NAME` makes one.")


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(help="From `bili token list`.", autocompletion=completions.token_names)],
) -> None:
    """Refuse a token from its next request on.

    Its conversations are not deleted.
    """
    access_tokens.revoke(name)
    print(f"Revoked the token of {name}. Its conversations are still in {access_tokens.folder(name)}.")
