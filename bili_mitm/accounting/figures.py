"""Puts money and quota into words, for every command, the status line and the closing line alike."""

from collections.abc import Iterable, Iterator

from bili_mitm.accounting import quota
from bili_mitm.accounting.bills import ASSUMED_OUTPUT_PRICE, Bill, Comparison, Line
from bili_mitm.printable import count, moment, plain


def dollars(amount: float) -> str:
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def cost(bill: Bill) -> str:
    """A plus sign stands for what has no known price."""
    return "unknown" if bill.money is None else dollars(bill.dollars) + "+" * bool(bill.unpriced_input)


def hits(bill: Bill) -> str:
    return f"{bill.cache_read_tokens / bill.input_tokens:.0%}" if bill.input_tokens else "-"


def outcome(compared: Comparison) -> str:
    share, amount = compared.saved_share, compared.saved_dollars
    if not share:
        return "no change"
    percent = f"{abs(share):.{0 if abs(share) >= 0.095 else 1}%}"
    return f"{'saved' if share > 0 else 'lost'} {f'{dollars(abs(amount))} ({percent})' if amount else percent}"


def unpriced_note(models: Iterable[str]) -> str:
    return plain(
        f"No price is known for {', '.join(sorted(name or 'an unnamed model' for name in models))}, so sums of dollars "
        f"leave that out, and a share with no dollars counts output at {ASSUMED_OUTPUT_PRICE} times input. "
        "Set inputPrice and outputPrice in the config to fill it in."
    )


def beside_the_bill(line: Line) -> Iterator[str]:
    """The agent's requests that bili passes on untouched, which cost the same without it."""
    for bill, noun in ((line.side, "side request"), (line.classifier, "auto mode classifier call")):
        if bill.requests:
            yield f"{count(bill.requests, noun)} ({cost(bill)})"


def quota_used(windows: Iterable[quota.Window]) -> list[str]:
    return [f"{window.name} {window.used_percent:.0f}%" for window in quota.current(windows)]


def quota_in_full(windows: Iterable[quota.Window]) -> list[str]:
    return [
        f"{window.plan}'s {window.name} quota: {window.used_percent:.0f}% used at {moment(window.reported_at)}, "
        f"resets at {moment(window.resets_at)}"
        for window in quota.current(windows)
    ]
