"""`bili stats`."""

from bili_mitm import config
from bili_mitm.accounting import figures, stats
from bili_mitm.accounting.bills import Line
from bili_mitm.archive.selection import Selection
from bili_mitm.cli import tables
from bili_mitm.cli.opening import open_archive
from bili_mitm.cli.terminal import count, print_json, tokens

COLUMNS = ("requests", "input", "cached", "output", "bill", "alone*", "estimate*")
SPARE = ("output", "input", "requests", "cached", "alone*")
ESTIMATE = (
    "* An estimate for the agent alone, compacting by itself near its window. The other figures are the provider's "
    "reported usage, at list prices for an API key; a subscription is not billed by the token. A request counts "
    "if the provider reported its usage, so one that failed or only counted tokens does not."
)
QUOTA = "A quota is the whole account's, as the provider last reported it. What bili saves of it is not measured."


def run(days: int, conversations: int, selection: Selection, *, as_json: bool) -> None:
    with open_archive() as archive:
        found = stats.read(archive, config.load(), days, conversations, selection)
        titles = {} if as_json else archive.ledger.titles(list(found.conversations))
    if as_json:
        print_json(found.public())
        return
    if not found.days and selection:
        print("No usage matches these filters. `bili sessions` lists the projects and agents.")
        return
    if not found.days:
        print("No usage yet. Put `bili` before your agent's command to start a conversation: `bili claude`.")
        print("`bili replay` estimates what it would have saved on your past ones.")
        return
    rows = [(name, *cells(line), titles.get(name, "")) for name, line in found.conversations.items()]
    tables.table(["id"], COLUMNS, rows, "first prompt", SPARE)
    print()
    rows = [
        (day, *cells(line)) for day, line in (found.days | {"in all" if selection else "all time": found.total}).items()
    ]
    tables.table(["day"], COLUMNS, rows, spare=SPARE)
    print()
    _print_notes(found)


def _print_notes(found: stats.Stats) -> None:
    if (own := found.total.own).requests:
        requests = count(own.requests, "request")
        tables.say(f"The bill includes {requests} for bili's tools and summaries: {figures.cost(own)}.")
    for other in figures.beside_the_bill(found.total):
        tables.say(f"Not in the bill, and the same without bili: {other}.")
    if found.total.unpriced:
        tables.say(figures.unpriced_note(found.total.unpriced))
    for line in [*figures.quota_in_full(found.quota), QUOTA] if found.quota else ():
        tables.say(line)
    tables.say(ESTIMATE)


def cells(line: Line) -> tuple[object, ...]:
    paid = line.compared.with_bili
    usage = (paid.requests, tokens(paid.input_tokens), figures.hits(paid), tokens(paid.output_tokens))
    return *usage, figures.cost(paid), figures.cost(line.compared.without_bili), figures.outcome(line.compared)
