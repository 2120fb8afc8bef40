"""The command that turns project memory on and off."""

from enum import StrEnum, auto
from typing import Annotated

import typer

from bili_mitm.cli.commands.options import Json

app = typer.Typer()


class Action(StrEnum):
    ON = auto()
    OFF = auto()
    STATUS = auto()


@app.command()
def memory(
    action: Annotated[Action, typer.Argument(help="What to do for the project.")] = Action.STATUS,
    project: Annotated[
        str, typer.Option(metavar="PATH|NAME", help="A folder such as ./app, or a name from x-bili-project.")
    ] = ".",
    as_json: Json = False,
) -> None:
    """Let a project's conversations search one another.

    A project is a git repository with all its worktrees, or else the folder. It is off until you turn it on, since
    it can send one provider what was said to another. "memory": "project" in the config turns it on for all.
    """
    from bili_mitm.cli import memory

    memory.run(action, project, as_json=as_json)
