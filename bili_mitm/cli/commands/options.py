"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from bili_mitm.cli.commands import completions

Port = Annotated[int | None, typer.Option(min=0, max=65535, help="The port to listen on. Default: 8787.")]
Host = Annotated[str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1. Others need tokens.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The config file to use.")]
Passthrough = Annotated[bool, typer.Option("--passthrough", help="Forward every request unchanged.")]
Domains = Annotated[
    list[str] | None, typer.Option("--mitm-domain", metavar="HOST", help="One more host to open. May be repeated.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Delete without being asked.")]
Conversation = Annotated[
    str | None,
    typer.Argument(
        metavar="ID",
        help="From `bili sessions`. Default: the agent's that runs this, or this folder's newest.",
        autocompletion=completions.conversations,
    ),
]
Project = Annotated[
    str,
    typer.Option(metavar="PATH|NAME", help="Only this project, with all its worktrees: a folder such as . or a name."),
]
AgentName = Annotated[str, typer.Option("--agent", metavar="NAME", help="Only this agent, such as claude.")]
Since = Annotated[str, typer.Option(metavar="WHEN", help="From this date (2026-12-31) or age (12h, 30d, 8w).")]
Until = Annotated[str, typer.Option(metavar="WHEN", help="Up to this date or age.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
