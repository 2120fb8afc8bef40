"""Commands that show what bili saves, and that it loses nothing."""

from pathlib import Path
from typing import Annotated

import typer

from bili_mitm.cli.commands import completions
from bili_mitm.cli.commands.options import AgentName, ConfigFile, Json, Project, Since, Until

app = typer.Typer()


@app.command()
def stats(
    days: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="How many days to list.")] = 14,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="How many conversations to list.")] = 15,
    project: Project = "",
    agent: AgentName = "",
    since: Since = "",
    until: Until = "",
    as_json: Json = False,
) -> None:
    """Show what bili has saved you.

    Tokens, cache hits and money by conversation and by day, beside an estimate for the agent alone.
    """
    from bili_mitm.archive.selection import Selection
    from bili_mitm.cli import stats

    stats.run(days, limit, Selection.parse(project, agent, since, until), as_json=as_json)


@app.command()
def replay(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH", help="Logs, or folders of them. Default: your own.")
    ] = None,
    config: ConfigFile = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many conversations to list, dearest first.")] = 15,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every conversation.")] = False,
) -> None:
    """Show what it would have saved on your agents' past logs.

    It reads the logs of Claude Code, Codex, Gemini CLI and Pi, and sends nothing anywhere.
    """
    from bili_mitm.cli import replay

    replay.run(paths or [], config, limit, as_json=as_json)


@app.command()
def canary(
    agent: Annotated[
        str,
        typer.Argument(
            help="Run it through this agent, against its real provider.", autocompletion=completions.headless_agents
        ),
    ] = "",
    base_url: Annotated[str, typer.Option(metavar="URL", help="Run it against this provider, with --model.")] = "",
    model: Annotated[str, typer.Option(help="The model to ask.")] = "",
    api: Annotated[str, typer.Option(help="anthropic or chat. Default: by the URL.")] = "",
    key_env: Annotated[
        str, typer.Option(metavar="NAME", help="The environment variable that holds the provider's key.")
    ] = "",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept the cost without being asked.")] = False,
    as_json: Json = False,
) -> None:
    """Check that your model gets folded facts back.

    It plants four facts, buries them under folds and asks for them. The agent is claude, codex, gemini, opencode or
    pi. With no agent and no --base-url, the provider is simulated.
    """
    from bili_mitm.cli import canary

    canary.run(agent, base_url, model, api, key_env, agreed=yes, as_json=as_json)


@app.command()
def demo(as_json: Json = False) -> None:
    """See folding at work, with no key and no agent.

    It carries a long conversation to a simulated provider, with and without bili.
    """
    from bili_mitm.cli import demo

    demo.run(as_json=as_json)
