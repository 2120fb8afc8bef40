"""`bili token add`, `list`, `revoke` and `stats`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bili_mitm.cli import terminal
from bili_mitm.cli.commands import completions
from bili_mitm.cli.commands.options import AgentName, Json, Project, Since, Until
from bili_mitm.location import locate

app = typer.Typer(
    no_args_is_help=True, help="Let other machines or users use the proxy.\n\nEach token has an archive of its own."
)
Name = Annotated[str, typer.Argument(help="Whose token it is: small letters, digits and hyphens.")]
FIRST = (
    "Where `bili start` has a database, TLS or workers, your own programs now need a token too, unless `bili` launches "
    "them: a load balancer on this machine would look like one. If there is none, set gateway.trustLoopback."
)


@app.command()
def add(name: Name) -> None:
    """Print a new token. It is shown only this once."""
    from bili_mitm import access_tokens

    is_first = not access_tokens.every()
    print(access_tokens.add(name), flush=True)
    print(
        "As a base URL:  http://HOST:PORT/bili/~TOKEN/https://api.anthropic.com, or in the header x-bili-token\n"
        "As a proxy:     HTTPS_PROXY=http://bili:TOKEN@HOST:PORT\n"
        "With TLS:       https:// in place of http://, in both\n"
        f"Its archive:    {_archive_of(name)}. With BILI_TENANT={name}, commands work on it.",
        *([FIRST] if is_first else []),
        sep="\n",
        file=sys.stderr,
    )


@app.command("list")
def list_(as_json: Json = False) -> None:
    """List the valid tokens' names, each with its archive."""
    from bili_mitm import access_tokens

    names = access_tokens.names()
    if as_json:
        terminal.print_json({"tokens": [{"name": name, **_place_of(name)} for name in names]})
        return
    print("\n".join(f"{name}  {_archive_of(name)}" for name in names) or "No tokens. `bili token add NAME` makes one.")


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(help="From `bili token list`.", autocompletion=completions.token_names)],
) -> None:
    """Refuse a token from its next request on.

    Its conversations are not deleted.
    """
    from bili_mitm import access_tokens

    access_tokens.revoke(name)
    print(f"Revoked the token of {name}. Its conversations are still in {_archive_of(name)}.")


@app.command()
def stats(
    project: Project = "", agent: AgentName = "", since: Since = "", until: Until = "", as_json: Json = False
) -> None:
    """Show what each token has spent, dearest first."""
    from bili_mitm.archive.selection import Selection
    from bili_mitm.cli import token_stats

    token_stats.run(Selection.parse(project, agent, since, until, local=False), as_json=as_json)


def _place_of(name: str) -> dict[str, str]:
    location = locate(name)
    return {"folder": str(location)} if isinstance(location, Path) else {"schema": location.name}


def _archive_of(name: str) -> str:
    location = locate(name)
    return str(location) if isinstance(location, Path) else f"schema {location.name}"
