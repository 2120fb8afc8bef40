"""What requests have cost, and how that compares with the agent alone."""

from enum import IntEnum
from typing import Any

from msgspec import Struct, field, structs

ASSUMED_OUTPUT_PRICE = 5  # in input tokens. It only ever weighs a share, where no price is known.


class Kind(IntEnum):
    """What a bill is for. The archive stores these numbers."""

    AGENT = 0  # rounds that answered the agent
    OWN = 1  # rounds in which the model only called bili's tools, and bili's summary requests
    BASELINE = 2  # the estimate for the agent alone
    SIDE = 3  # the agent's requests beside its conversation, such as for a title
    CLASSIFIER = 4  # those in which Claude Code's auto mode has a call checked


class Bill(Struct):
    requests: int = 0
    input_tokens: int = 0  # cached or not
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    peak_tokens: int = 0  # the largest request
    dollars: float = 0
    # What went to models with no known price, and so is missing from `dollars`: in tokens at the uncached price.
    unpriced_input: float = 0
    unpriced_output: float = 0

    def __add__(self, other: "Bill") -> "Bill":
        total = Bill(*(a + b for a, b in zip(structs.astuple(self), structs.astuple(other), strict=True)))
        total.peak_tokens = max(self.peak_tokens, other.peak_tokens)
        return total

    def at(self, prices: tuple[float, float] | None) -> "Bill":
        """The bill with what was unpriced at these dollars for a million tokens of input and of output."""
        if prices is None:
            return self
        more = (self.unpriced_input * prices[0] + self.unpriced_output * prices[1]) / 1e6
        return structs.replace(self, dollars=self.dollars + more, unpriced_input=0, unpriced_output=0)

    @property
    def money(self) -> float | None:
        """None when nothing on the bill has a known price."""
        return None if self.unpriced_input and not self.dollars else self.dollars

    def public(self) -> dict[str, Any]:
        counts = {name: value for name, value in structs.asdict(self).items() if not name.startswith("unpriced")}
        return counts | {"dollars": rounded(self.money)}


class Comparison(Struct):
    with_bili: Bill = field(default_factory=Bill)
    without_bili: Bill = field(default_factory=Bill)

    def __add__(self, other: "Comparison") -> "Comparison":
        return Comparison(self.with_bili + other.with_bili, self.without_bili + other.without_bili)

    @property
    def saved_share(self) -> float | None:
        """Of the bill without bili; negative for a loss."""
        bills = (self.with_bili, self.without_bili)
        if self.without_bili.dollars:
            paid, alone = (bill.dollars for bill in bills)
        else:
            paid, alone = (bill.unpriced_input + bill.unpriced_output * ASSUMED_OUTPUT_PRICE for bill in bills)
        return 1 - paid / alone if alone else None

    @property
    def saved_dollars(self) -> float | None:
        paid, alone = self.with_bili.money, self.without_bili.money
        return None if paid is None or alone is None else alone - paid

    def savings(self) -> dict[str, float | None]:
        return {"saved_dollars": rounded(self.saved_dollars), "saved_share": rounded(self.saved_share)}


class Line(Struct):
    """All the figures of one conversation, day or launch, or of all time."""

    compared: Comparison = field(default_factory=Comparison)
    own: Bill = field(default_factory=Bill)  # part of the bill with bili
    side: Bill = field(default_factory=Bill)  # these two are the same without bili, and part of neither bill
    classifier: Bill = field(default_factory=Bill)
    models: set[str] = field(default_factory=set)
    unpriced: set[str] = field(default_factory=set)

    def add(self, kind: Kind, model: str, bill: Bill) -> None:
        if kind is Kind.SIDE:
            self.side += bill
        elif kind is Kind.CLASSIFIER:
            self.classifier += bill
        else:
            self.compared += Comparison(without_bili=bill) if kind is Kind.BASELINE else Comparison(bill)
            self.own += bill if kind is Kind.OWN else Bill()
            self.models.add(model)
            self.unpriced |= {model} if bill.unpriced_input else set()

    def public(self) -> dict[str, Any]:
        return {
            "models": sorted(self.models),
            "unpriced_models": sorted(self.unpriced),
            "with_bili": self.compared.with_bili.public(),
            "of_which_bilis_own": self.own.public(),
            "estimate_without_bili": self.compared.without_bili.public(),
            **{f"estimated_{name}": value for name, value in self.compared.savings().items()},
            "side_requests": self.side.public(),
            "classifier_calls": self.classifier.public(),
        }


def rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 6)
