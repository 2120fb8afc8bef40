"""What a provider's answers have taught bili about one model, for all conversations. A restart forgets it."""

from dataclasses import dataclass

PLAUSIBLE_SCALE = (0.3, 2.0)  # a report outside this sums several passes, as when the provider ran a search
TELLING_SIZE = 2000  # in a smaller request, what the provider adds of its own distorts the scale


@dataclass
class Calibration:
    window: int | None = None  # as an overflow error named it
    scale: float = 1  # the provider's tokens for each that bili estimates, as last reported


def scale_shown(reported: int, estimated: int) -> float | None:
    least, most = PLAUSIBLE_SCALE
    return reported / estimated if estimated > TELLING_SIZE and least < reported / estimated < most else None
