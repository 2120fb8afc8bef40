"""The commands that work on the archive, whether or not a proxy runs."""

import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from bili_mitm.archive import Archive
from bili_mitm.archive.ledger import Summary
from bili_mitm.archive.selection import Selection
from bili_mitm.cli import enclosing, tables, terminal
from bili_mitm.cli.opening import open_archive
from bili_mitm.errors import BiliError

PROJECT_WIDTH = 20


def sessions(limit: int, selection: Selection, *, as_json: bool) -> None:
    with open_archive() as archive:
        found = archive.ledger.conversations(limit + 1, selection=selection)
    found, more = found[:limit], len(found) > limit
    if as_json:
        listed = [asdict(row) | {"updated": terminal.timestamp(row.updated)} for row in found]
        terminal.print_json({"conversations": listed, "more": more})
        return
    if not found and selection:
        print("No conversation matches. `bili sessions` with no filter lists them all.")
        return
    if not found:
        print("No conversations yet. Put `bili` before your agent's command to start one: `bili claude`.")
        return
    names, figures = ("id", "last used", "agent", "project"), ("items", "blocks", "history", "view")
    spare = ("items", "blocks", "view", "history", "agent", "last used")
    tables.table(names, figures, map(_row, found), "title", spare)
    if more:
        sys.stdout.flush()
        print("There are older ones. --limit lists more.", file=sys.stderr)


def _row(row: Summary) -> tuple[object, ...]:
    agent = f"{row.agent} (sub)" if row.subagent else row.agent
    project = tables.cut(terminal.folder(row.repository), PROJECT_WIDTH)
    title = f"(fork of {row.fork_of}) {row.title}" if row.fork_of and not row.subagent else row.title
    # An imported conversation has made no request here.
    sizes = (terminal.tokens(size) if size else "-" for size in (row.history_tokens, row.view_tokens))
    return row.id, terminal.moment(row.updated), agent, project, row.items, row.blocks, *sizes, title


def compact(named: str | None, instructions: str) -> None:
    with open_archive() as archive:
        row = chosen(archive, named, "compact")
        archive.views.place_order(row.id, instructions.encode(errors="replace").decode())
    print(f"Conversation {row.id} ({terminal.plain(row.title)}) will be compacted on its next request.")


def chosen(archive: Archive, named: str | None, verb: str) -> Summary:
    """The conversation with this id, or else the enclosing agent's, this folder's newest or the newest of all."""
    if not named and (agent := enclosing.agent()):
        return _of_agent(archive, agent, verb)
    only = archive.store.branch(archive.ledger.head(named)).conversation if named else None
    known = archive.ledger.conversations(only=only)
    if not known:
        raise BiliError(f"there is no conversation to {verb} yet.")
    return min(known, key=lambda row: (row.subagent, row.project != str(Path.cwd())))


def _of_agent(archive: Archive, agent: enclosing.Enclosing, verb: str) -> Summary:
    known = []
    for name in agent.ids:
        with suppress(BiliError):  # the agent does not go through bili, or the conversation was forgotten
            known.append(chosen(archive, name, verb))
    if not known:
        raise BiliError(
            terminal.plain(f"this command runs inside {agent.agent}, whose conversation bili has not seen yet. ")
            + f"To {verb} another, give its id, which `bili sessions` lists."
        )
    return max(known, key=lambda row: (row.project == str(Path.cwd()), row.updated))
