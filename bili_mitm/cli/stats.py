"""`bili stats`."""

from bili_mitm import config, paths
from bili_mitm.accounting import stats
from bili_mitm.archive import Archive
from bili_mitm.cli import money, tables
from bili_mitm.cli.terminal import count, print_json, tokens

FIGURES = ("requests", "input", "cached", "output", "bill", "alone*", "estimate*")
SPARE = ("output", "input", "requests", "cached", "alone*")
ESTIMATE = (
    "* An estimate for the agent alone, compacting by itself near its window. The other figures are the provider's "
    "reported usage, at list prices for an API key; a subscription is not billed by the token."
)


def run(days: int, conversations: int, *, as_json: bool) -> None:
    with Archive(paths.data_dir()) as archive:
        found = stats.read(archive, config.load(), days, conversations)
        titles = {} if as_json else archive.ledger.titles(list(found.conversations))
    if as_json:
        print_json(found.public())
        return
    if not found.days:
        print("No usage yet. Put `bili` before your agent's command to start a conversation: `bili claude`.")
        print("`bili replay` estimates what it would have saved on your past ones.")
        return
    rows = [(name, *figures(line), titles.get(name, "")) for name, line in found.conversations.items()]
    tables.table(["id"], FIGURES, rows, "first prompt", SPARE)
    print()
    rows = [(day, *figures(line)) for day, line in (found.days | {"all time": found.total}).items()]
    tables.table(["day"], FIGURES, rows, spare=SPARE)
    print()
    if (own := found.total.own).requests:
        tables.say(
            f"The bill includes {count(own.requests, 'request')} for bili's tools and summaries: {money.cost(own)}."
        )
    if found.total.unpriced:
        tables.say(money.unpriced_note(found.total.unpriced))
    tables.say(ESTIMATE)


def figures(line: stats.Line) -> tuple[object, ...]:
    paid = line.compared.with_bili
    usage = (paid.requests, tokens(paid.input_tokens), money.hits(paid), tokens(paid.output_tokens))
    return *usage, money.cost(paid), money.cost(line.compared.without_bili), money.outcome(line.compared)
