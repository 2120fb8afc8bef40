"""Commands that read, move and delete archived conversations."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from bili_mitm.cli.commands import completions
from bili_mitm.cli.commands.options import AgentName, Conversation, Json, Project, Since, Until, Yes

app = typer.Typer()

Session = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        help="The ref's conversation. Default: the agent's that runs this, or this folder's newest.",
        autocompletion=completions.conversations,
    ),
]


@app.command()
def sessions(
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10**6, help="How many to list.")] = 30,
    project: Project = "",
    agent: AgentName = "",
    since: Since = "",
    until: Until = "",
    as_json: Json = False,
) -> None:
    """List the archived conversations, newest first."""
    from bili_mitm.archive.selection import Selection
    from bili_mitm.cli import reports

    reports.sessions(limit, Selection.parse(project, agent, since, until), as_json=as_json)


@app.command()
def search(
    query: Annotated[list[str], typer.Argument(help="Words, an identifier, a path or an error line.")],
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=50, help="How many passages to print, up to 50.")] = 5,
    session: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Search only this conversation.", autocompletion=completions.conversations),
    ] = None,
    role: Annotated[
        str,
        typer.Option(
            help="Only the words of: user, assistant, tool, system or digest.", autocompletion=completions.roles
        ),
    ] = "",
    tool: Annotated[str, typer.Option(help="Only calls to this tool, and its results.")] = "",
    project: Project = "",
    agent: AgentName = "",
    since: Since = "",
    until: Until = "",
    as_json: Json = False,
) -> None:
    """Search every original and digest in the archive.

    It finds words, not synonyms. `bili show REF --session ID` prints the whole of a hit.
    """
    from bili_mitm.archive.selection import Selection
    from bili_mitm.cli import search
    from bili_mitm.search.corpus import Filter

    only = Filter(role, tool, selection=Selection.parse(project, agent, since, until))
    search.run(" ".join(query), limit, session, only, as_json=as_json)


class Format(StrEnum):
    MARKDOWN = auto()
    JSON = auto()
    CAPSULE = auto()


@app.command()
def export(
    conversation: Conversation = None,
    full: Annotated[bool, typer.Option("--full", help="Every original, unmasked, and what rewinds abandoned.")] = False,
    form: Annotated[
        Format, typer.Option("--format", help="A capsule holds the originals, and is never masked.")
    ] = Format.MARKDOWN,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a file that only you can read.")
    ] = None,
) -> None:
    """Print a conversation, or pack it into a capsule.

    By default it is printed as the model sees it, with every digest, and with recognisable credentials masked.
    """
    from bili_mitm.cli import export

    export.export(conversation, form, output, full=full)


@app.command("import")
def import_(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH", help="A log, a folder of logs, a capsule, or - for a capsule on standard input."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Read your own logs without being asked.")] = False,
    max_mib: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**16, help="The most MiB that a capsule may unpack to.")
    ] = 256,
) -> None:
    """Add agents' logs, or a capsule, to the archive.

    With no path it reads your own logs of Claude Code, Codex, Gemini CLI and Pi, and asks first. Importing again adds
    only what is new. A session that you then resume through bili goes on as the same conversation.
    """
    from bili_mitm.cli import importing

    importing.run(files or [], max_mib * 2**20, agreed=yes)


@app.command()
def show(
    ref: Annotated[str, typer.Argument(help="A message (m00012), a range (m00012-m00020) or a block (b3).")],
    session: Session = None,
    raw: Annotated[bool, typer.Option("--raw", help="Print only the stored bytes.")] = False,
    as_json: Json = False,
) -> None:
    """Print an original, or a block with its lineage."""
    from bili_mitm.cli import export

    export.show(session, ref, raw=raw, as_json=as_json)


@app.command()
def compact(
    conversation: Conversation = None,
    instructions: Annotated[str, typer.Option(metavar="TEXT", help="What the summary should take care to keep.")] = "",
) -> None:
    """Have a conversation summarised on its next request.

    All but the newest messages are folded into one summary. The originals stay searchable.
    """
    from bili_mitm.cli import reports

    reports.compact(conversation, instructions)


@app.command()
def forget(
    conversations: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID",
            help="From `bili sessions`. Or a message (m00012) or a range, to remove only that.",
            autocompletion=completions.conversations,
        ),
    ] = None,
    match: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Remove only this text, everywhere. With -, type it unseen or pipe it in."),
    ] = None,
    session: Session = None,
    yes: Yes = False,
) -> None:
    """Delete conversations, or one secret in them, for good.

    It says what will go, and asks first. Subagents go too. The agent's own log is not changed.
    """
    from bili_mitm.cli import forget

    forget.forget(conversations or [], match, session, agreed=yes)


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Since the last request: 12h, 30d or 8w.")],
    yes: Yes = False,
) -> None:
    """Delete old conversations for good.

    It says what will go, and asks first.
    """
    from bili_mitm.cli import forget

    forget.prune(older_than, agreed=yes)
