"""`bili token stats`."""

from collections.abc import Iterator, Sequence

from bili_mitm import access_tokens, config, paths
from bili_mitm.access_tokens.token import Token
from bili_mitm.accounting import figures, stats
from bili_mitm.accounting.bills import Bill, Line
from bili_mitm.archive import Archive, tenants
from bili_mitm.archive.selection import Selection
from bili_mitm.archive.spending import Total
from bili_mitm.cli import tables
from bili_mitm.cli.stats import COLUMNS, ESTIMATE, SPARE, cells
from bili_mitm.cli.terminal import print_json
from bili_mitm.errors import ArchiveError, ArchiveUnavailable
from bili_mitm.location import database_url

SPENT = '"spent" is the bill, and the side requests and classifier calls that bili passes on untouched.'


def run(selection: Selection, *, as_json: bool) -> None:
    tokens, problems, settings = access_tokens.every(), dict[str, str](), config.load()
    totals = list(_totals(tokens, selection, problems))
    lines = stats.lines([*totals, *(total._replace(key="") for total in totals)], settings)
    tokens.sort(key=lambda token: -_spent(lines[token.name]).dollars)
    if as_json:
        rows = [{"name": token.name, "revoked": token.revoked} | _public(lines[token.name]) for token in tokens]
        print_json({"total": _public(lines[""]), "tokens": rows})
    elif tokens:
        _print(tokens, lines, problems)
    else:
        print("No tokens. `bili token add NAME` makes one.")
    if problems:
        raise ArchiveError(f"these figures are incomplete: {'; '.join(problems.values())}")


def _totals(tokens: Sequence[Token], selection: Selection, problems: dict[str, str]) -> Iterator[Total]:
    """Each under its token's name. One archive that cannot be read does not hide the others."""
    archives = tenants.in_database(url) if (url := database_url()) else tenants.in_folder(paths.data_dir())
    for name in (token.name for token in tokens if token.name in archives):
        try:
            with Archive(archives[name]) as archive:
                yield from (total._replace(key=name) for total in archive.spending.totals(selection=selection))
        except ArchiveUnavailable:
            raise
        except ArchiveError as error:
            problems[name] = str(error)


def _spent(line: Line) -> Bill:
    return line.compared.with_bili + line.side + line.classifier


def _public(line: Line) -> dict[str, object]:
    return {"spent": _spent(line).public()} | line.public()


def _print(tokens: Sequence[Token], lines: dict[str, Line], problems: dict[str, str]) -> None:
    notes = {token.name: "revoked" for token in tokens if token.revoked} | dict.fromkeys(problems, "unreadable")
    rows = [
        (name or "in all", figures.cost(_spent(lines[name])), *cells(lines[name]), notes.get(name, ""))
        for name in [*(token.name for token in tokens), ""]
    ]
    tables.table(["token"], ["spent", *COLUMNS], rows, "note" if notes else "", SPARE)
    print()
    tables.say(SPENT)
    if lines[""].unpriced:
        tables.say(figures.unpriced_note(lines[""].unpriced))
    tables.say(ESTIMATE)
