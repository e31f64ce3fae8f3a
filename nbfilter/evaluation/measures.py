"""Figures from labelled scores. Those that compare the classes need at least one message of each."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WARM_UP = 500  # messages whose scores say more about the model's youth than about its calibration
_BINS = 10


class Bin(NamedTuple):
    """Messages of about the same probability."""

    messages: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class Scores:
    """Each message's true label and its log-odds before learning, in order of arrival."""

    spam: NDArray[np.bool_]
    log_odds: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.spam)

    def __getitem__(self, part: slice) -> "Scores":
        return Scores(self.spam[part], self.log_odds[part])

    @property
    def sizes(self) -> tuple[int, int]:
        """Of ham and of spam."""
        return int((~self.spam).sum()), int(self.spam.sum())

    @property
    def probabilities(self) -> NDArray[np.float64]:
        return np.asarray(np.exp(-np.logaddexp(0, -self.log_odds)))

    def settled(self) -> "Scores":
        """Without the warm-up, which is at most a quarter of the messages."""
        return self[min(WARM_UP, len(self) // 4) :]

    def mistakes(self, threshold: float) -> tuple[int, int]:
        """Ham at or above a probability, and spam below it."""
        flagged = self.probabilities >= threshold
        return int((flagged & ~self.spam).sum()), int((~flagged & self.spam).sum())

    def roc(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """False positives and misses at every threshold, from flagging nothing to flagging everything."""
        values, ranks = np.unique(-self.log_odds, return_inverse=True)
        ham, spam = (
            np.bincount(ranks[side] + 1, minlength=len(values) + 1) for side in (~self.spam, self.spam)
        )
        return ham.cumsum(), spam.sum() - spam.cumsum()

    def area_above_roc(self) -> float:
        """1-ROCA: the chance that a ham outscores a spam, a tie counting half."""
        false_positives, misses = self.roc()
        return float(np.trapezoid(misses, false_positives)) / math.prod(self.sizes)

    def fewest_errors(self) -> int:
        """At the threshold that is best in hindsight."""
        return int(np.add(*self.roc()).min())

    def reliability(self) -> list[Bin]:
        chances = self.probabilities
        bins = np.minimum((chances * _BINS).astype(int), _BINS - 1)
        members = (bins == number for number in np.unique(bins))
        return [Bin(int(m.sum()), float(chances[m].mean()), float(self.spam[m].mean())) for m in members]

    def calibration_error(self) -> float:
        """The mean gap between predicted and observed shares of spam, over ten bins of equal width."""
        return sum(each.messages * abs(each.predicted - each.observed) for each in self.reliability()) / len(
            self
        )


def summary(scores: Scores, tag: float, reject: float | None) -> dict[str, str]:
    """The figures that `evaluate` prints, by name."""
    ham, spam = scores.sizes
    figures = {"(1-ROCA)%": f"{100 * scores.area_above_roc():.4f}"}
    for name, threshold in ("tag", tag), ("reject", reject):
        if threshold is not None:
            false_positives, misses = scores.mistakes(threshold)
            figures[f"false positives at {name} = {threshold}"] = (
                f"{false_positives} ({false_positives / ham:.2%})"
            )
            figures[f"misses at {name} = {threshold}"] = f"{misses} ({misses / spam:.2%})"
    figures["errors at the best threshold"] = str(scores.fewest_errors())
    settled = scores.settled()
    figures[f"calibration error after the first {len(scores) - len(settled)}"] = (
        f"{settled.calibration_error():.4f}"
    )
    return figures
