"""Turn a margin into log-odds that can be taken at their word.

The map always rises and passes through zero, so no sequence of examples can invert it or move a verdict to
the other side.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from nbfilter.model.base import probability

_LEAST_SLOPE, _MOST_SLOPE = 2.0, 12.0
_MOST_PRECISION = 10.0  # so that the fit keeps following the mail
_FEW = 10  # examples of the smaller class at which the slope is halved
_SORTED = 25  # samples in a row with one label


@dataclass(slots=True)
class Calibration:
    """An online logistic fit of one slope, on scores taken before learning."""

    slope: float = 6.0
    precision: float = 1.0  # of the belief in that slope
    run: float = 0  # the latest samples with one label: positive for spam, negative for ham

    def log_odds(self, margin: float, examples: int) -> float:
        """`examples` is the size of the smaller class. Few of them flatten the map and cap its ends."""
        cap = 1.5 * math.log(2 * examples + 2)
        return cap * math.tanh(self.slope * _discounted(margin, examples) / cap)

    def observe(self, margin: float, examples: int, spam: bool) -> None:
        """One Newton step on an example that was not chosen for being a mistake."""
        sign = 1 if spam else -1
        self.run = self.run + sign if self.run * sign > 0 else sign
        if abs(self.run) > _SORTED or examples < _SORTED:
            return  # one class after the other says nothing of how mixed mail scores
        x = max(-1.0, min(1.0, _discounted(margin, examples)))  # a wrong label must not count for many
        predicted = probability(self.slope * x)
        self.precision = min(self.precision + predicted * (1 - predicted) * x * x, _MOST_PRECISION)
        slope = self.slope + (spam - predicted) * x / self.precision
        self.slope = max(_LEAST_SLOPE, min(_MOST_SLOPE, slope))


def _discounted(margin: float, examples: int) -> float:
    return margin * (examples + 1) / (examples + 1 + _FEW)
