"""Commands that make an agent's plain command use bili, and the one that takes bili off the machine."""

from enum import StrEnum, auto
from typing import Annotated

import typer

from bili_mitm.cli.commands.options import Json

app = typer.Typer()
plugin = typer.Typer(help="Make an agent's plain command use bili.", no_args_is_help=True)
service = typer.Typer(help="Keep the proxy running, under systemd or launchd.", no_args_is_help=True)
app.add_typer(plugin, name="plugin")
app.add_typer(service, name="service")


class Name(StrEnum):
    claude = auto()
    codex = auto()
    gemini = auto()
    opencode = auto()


AgentName = Annotated[Name, typer.Argument(metavar="AGENT", help="claude, codex, gemini or opencode.")]
Agreed = Annotated[bool, typer.Option("--yes", "-y", help="Make the change without being asked.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show the change.")]


@plugin.command("install")
def install_plugin(agent: AgentName, yes: Agreed = False, dry_run: DryRun = False) -> None:
    """Add bili to an agent's config.

    It shows the change and asks first. Run it again after changing your gateway, or moving bili.
    """
    from bili_mitm.cli import plugins

    plugins.install(agent.value, agreed=yes, dry_run=dry_run)


@plugin.command("remove")
def remove_plugin(agent: AgentName, yes: Agreed = False, dry_run: DryRun = False) -> None:
    """Take bili out of an agent's config, and keep your edits."""
    from bili_mitm.cli import plugins

    plugins.remove(agent.value, agreed=yes, dry_run=dry_run)


@plugin.command("list")
def list_plugins(json: Json = False) -> None:
    """Show which plugins are installed, and any problems."""
    from bili_mitm.cli import plugins, terminal
    from bili_mitm.plugins import health

    findings = [health.of_plugin(name.value) for name in Name]
    if json:
        terminal.print_json({"plugins": findings})
    else:
        plugins.report(findings)


@service.command("install")
def install_service() -> None:
    """Start the proxy now, and whenever you log in."""
    from bili_mitm.cli import service

    service.install()


@service.command("remove")
def remove_service() -> None:
    """Stop the service, and delete it."""
    from bili_mitm.cli import service

    service.remove()


@service.command("status")
def service_status(json: Json = False) -> None:
    """Show whether the service is installed and running."""
    from bili_mitm.cli import plugins, terminal
    from bili_mitm.plugins import health

    if json:
        terminal.print_json(health.of_service())
    else:
        plugins.report([health.of_service()])


@app.command()
def uninstall(
    data: Annotated[
        bool | None, typer.Option("--data/--keep-data", help="Delete every conversation too. Default: ask.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Without --data, the data stays.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Take bili out of agents, services and trust stores.

    It says what will go, and asks first.
    """
    from bili_mitm.cli import uninstall

    uninstall.run(agreed=yes, data=data, dry_run=dry_run)
