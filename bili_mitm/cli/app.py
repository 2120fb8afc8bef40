"""The root of the command tree."""

from typing import Annotated, Any

import typer

from bili_mitm.cli import print_version
from bili_mitm.cli.commands import (
    completions,
    conversations,
    db,
    evidence,
    help,
    memory,
    page,
    plugins,
    proxy,
    support,
    tokens,
    trust,
)
from bili_mitm.cli.commands.options import ConfigFile, Domains, Host, Port
from launchers import AGENTS

PANELS = {
    "Agents": [*AGENTS, "run"],
    "Conversations": ["ui", "sessions", "search", "memory", "show", "export", "import", "compact", "forget", "prune"],
    "Savings and proof": ["demo", "stats", "replay", "canary"],
    "The proxy": ["status", "statusline", "start", "stop", "config", "token", "db"],
    "Set-up": ["plugin", "service", "env", "ca", "completion", "uninstall"],
    "When something is off": ["doctor", "logs"],
}
# What people type who know other tools, or only know what they want.
MEANT = {
    "--help": ["help"],
    "--version": ["version"],
    "sessions": ["list", "ls", "history", "conversations"],
    "forget": ["delete", "rm", "remove"],
    "search": ["find", "grep"],
    "ui": ["dashboard", "web", "open"],
    "start": ["serve", "proxy"],
    "doctor": ["check", "health"],
    "plugin": ["install"],
    "ca": ["cert", "trust"],
}


class Root(help.Group):
    def panels(self, ctx: Any) -> dict[str, list[help.Row]]:
        return {title: self.summaries(names) for title, names in PANELS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        meant = next((name for name, words in MEANT.items() if args[0] in words), None)
        if meant and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean `bili {meant}`?")
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=Root,
    help="A context-compression proxy for coding agents. Put `bili` before your agent's command, "
    "or try `bili demo`, which needs no key.",
    epilog="`bili COMMAND --help` says more. With no command, bili does what `bili start` does.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for group in (proxy, conversations, memory, page, evidence, trust, plugins, support):
    app.add_typer(group.app)
app.add_typer(tokens.app, name="token")
app.add_typer(db.app, name="db")


def misplaced(context: typer.Context) -> None:
    """`main` launches agents before typer loads. Here they only join the help and the completions."""
    context.fail("Only --attach and --passthrough can come before an agent's name. The config file sets the rest.")


UNPARSED = {"ignore_unknown_options": True, "allow_extra_args": True}
for name, agent in AGENTS.items():
    summary = f"Run {agent.title} through bili. All arguments go to it."
    app.command(name, help=summary, add_help_option=False, context_settings=UNPARSED)(misplaced)


@app.command(context_settings=UNPARSED)
def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after `--`.")],
) -> None:
    """Run any other command through bili.

    For example: bili run -- python my_agent.py
    """
    misplaced(context)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    attach: Annotated[
        list[str] | None,
        typer.Option(
            metavar="last|ID|FILE",
            help="Before an agent: hand this conversation over to it. May be repeated.",
            autocompletion=completions.conversations,
        ),
    ] = None,
    passthrough: Annotated[
        bool, typer.Option("--passthrough", help="Before an agent: only observe, and change nothing.")
    ] = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    port: Port = None,
    host: Host = None,
    config: ConfigFile = None,
    mitm_domain: Domains = None,
) -> None:
    if version:
        print_version()
        raise typer.Exit
    if context.invoked_subcommand in PANELS["Agents"]:
        return
    if attach:
        context.fail("--attach comes first, and an agent's name next: `bili --attach ID claude`.")
    if context.invoked_subcommand is None:
        proxy.start(port, host, config, passthrough, mitm_domain)
    elif port is not None or host or config or passthrough or mitm_domain:
        context.fail("The proxy's options go after `start`. Other commands read BILI_CONFIG_FILE.")


help.adopt(app)
