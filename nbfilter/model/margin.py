"""The semi-naive kind's score: from a bag and its rows of the table to a margin, positive for spam.

Pure arithmetic, finite for any bag and any counts. docs/models.md gives the formulas and their reasons.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.model.bag import STRETCH, Bag, Place

Vector = NDArray[np.float32]

NAIVE = 0.04  # the weight of the naive Bayes evidence; the learned weights correct it
FLOOR, RARITY = 0.7, 2.7  # a token's size is |evidence| + FLOOR + RARITY * rarity, times its prominence
DAMPING, SHORT = 0.19, 25.0  # a field counts (energy + SHORT) ** -DAMPING, so long ones do not drown the rest
# A window's margin counts less DOUBT + NARROW / its stretches + NEAR_WHOLE / the stretches left out.
HEAD_DOUBT, TAIL_DOUBT, NARROW, NEAR_WHOLE, STEEPNESS = 0.25, 0.8, 0.2, 6.0, 3.5

_PROMINENCE = np.ones(256, np.float32)
_PROMINENCE[: Place.TEXT] = 1.2, 1.2, 0.35, 0.6
_PROMINENCE[Place.TEXT :] = (1 + np.arange(256 - Place.TEXT) * STRETCH / 60) ** -0.5


class View(NamedTuple):
    """One way to read a bag: the short fields, and the stretches of text from `start` up to `stop`."""

    margin: float
    start: int
    stop: int
    scale: float  # makes the vector of sizes a unit vector
    damping: float  # of the text


class Assessment:
    """A bag as the model sees it now. `whole` reads all the text; `best` is the view that is most like spam.

    Innocent text added to spam dilutes the whole, so the beginning and the end are also read on their own.
    """

    __slots__ = ("_damping", "_places", "_sizes", "_terms", "best", "seen", "whole")

    def __init__(
        self,
        bag: Bag,
        counts: Vector,
        weights: Vector,
        examples: Sequence[int],
        smoothing: float,
        bias: float,
    ) -> None:
        """`counts` has a row for ham and one for spam, and is overwritten."""
        ham, spam = counts[0], counts[1]
        self.seen = ham + spam + 1
        # Each class's counts are scaled to the geometric mean of the class sizes.
        balance = math.sqrt(max(examples[0], 1) / max(examples[1], 1))
        evidence = np.log((spam * balance**2 + smoothing * balance) / (ham + smoothing * balance))
        sizes = np.log(self.seen)
        sizes *= -RARITY / math.log(examples[0] + examples[1] + 2)
        sizes += FLOOR + RARITY
        sizes += np.abs(evidence)
        self._places = places = bag.places.astype(np.intp)
        sizes *= _PROMINENCE.take(places)
        self._sizes, self._terms = sizes, sizes * (evidence * NAIVE + weights)

        sums = np.bincount(places, self._terms, Place.TEXT).tolist()
        energies = np.bincount(places, sizes * sizes, Place.TEXT).tolist()
        self._choose(sums, energies, bias)

    def _choose(self, sums: list[float], energies: list[float], bias: float) -> None:
        meta, route, markup, title = energies[: Place.TEXT]
        a, b, c = (
            (meta + route + SHORT) ** -DAMPING,
            (markup + SHORT) ** -DAMPING,
            (title + SHORT) ** -DAMPING,
        )
        self._damping = a, a, b, c
        fixed_sum = (
            a * (sums[Place.META] + sums[Place.ROUTE]) + b * sums[Place.MARKUP] + c * sums[Place.TITLE]
        )
        fixed_energy = a * a * (meta + route) + b * b * markup + c * c * title + 1
        sums, energies = [0, *accumulate(sums[Place.TEXT :])], [0, *accumulate(energies[Place.TEXT :])]

        def view(start: int, stop: int) -> tuple[float, int, int, float, float]:
            energy = energies[stop] - energies[start]
            damping = (energy + SHORT) ** -DAMPING
            scale = (fixed_energy + damping * damping * energy) ** -0.5
            return (
                (fixed_sum + damping * (sums[stop] - sums[start])) * scale + bias,
                start,
                stop,
                scale,
                damping,
            )

        length = len(sums) - 1
        self.whole = self.best = View(*view(0, length))
        width = 1
        while width < length:
            doubt = NARROW / width + NEAR_WHOLE / (length - width)
            self._consider(view(0, width), doubt + HEAD_DOUBT)
            if width >= 4:  # the last lines of good mail are often an advertisement
                self._consider(view(length - width, length), doubt + TAIL_DOUBT)
            width *= 2

    def _consider(self, view: tuple[float, int, int, float, float], doubt: float) -> None:
        margin = min(view[0], STEEPNESS * (view[0] - doubt))
        if margin > self.best.margin:
            self.best = View(margin, *view[1:])

    def features(self, view: View) -> Vector:
        """How much each token's weight adds to the view's margin."""
        return self._sizes * self._shares(view)

    def terms(self, view: View) -> Vector:
        """What each token adds to the view's margin."""
        return self._terms * self._shares(view)

    def _shares(self, view: View) -> Vector:
        shares = np.zeros(256, np.float32)
        shares[: Place.TEXT] = [damping * view.scale for damping in self._damping]
        shares[Place.TEXT + view.start : Place.TEXT + view.stop] = view.damping * view.scale
        return shares.take(self._places)
