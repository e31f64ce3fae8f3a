"""The semi-naive kind's score: from a bag and its rows of the table to a margin, positive for spam.

Pure arithmetic, finite for any bag and any counts. docs/models.md gives the formulas and their reasons.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.model.bag import STRETCH, Bag, Place

Vector = NDArray[np.float32]

NAIVE, FADING = 0.06, 0.2  # the naive evidence counts NAIVE * (examples / 1000) ** -FADING
FLOOR, RARITY = 1.0, 2.5  # a token's size is |evidence| + FLOOR + RARITY * rarity, times its prominence
DAMPING, SHORT = 0.2, 60.0  # a field counts (energy + SHORT) ** -DAMPING, so long ones do not drown the rest
# A part of the text counts STEEPNESS * (its margin - DOUBT - NEAR_WHOLE / the stretches left out), at most
# its margin. The end is doubted more: the last lines of good mail are often an advertisement.
HEAD_DOUBT, TAIL_DOUBT, NEAR_WHOLE, STEEPNESS = 0.3, 1.0, 5.0, 4.0

HEADS, TAILS = (1, 2, 4, 8, 16, 32), (4, 8, 16, 32)  # widths, in stretches

# By place. The opening of a text says the most about it.
_PROMINENCE = np.ones(256, np.float32)
_PROMINENCE[: Place.TEXT] = 1.5, 1.0, 0.25, 1.3
_PROMINENCE[Place.TEXT :] = (1 + np.arange(256 - Place.TEXT) * STRETCH / 40) ** -0.5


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
        """`counts` has a row for ham and one for spam."""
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
        evidence *= NAIVE * ((examples[0] + examples[1] + 20) / 1000) ** -FADING
        self._sizes, self._terms = sizes, sizes * (evidence + weights)

        sums = np.bincount(places, self._terms, Place.TEXT).tolist()
        energies = np.bincount(places, sizes * sizes, Place.TEXT).tolist()
        self._choose(sums, energies, bias)

    def _choose(self, sums: list[float], energies: list[float], bias: float) -> None:
        meta, route, markup, title = energies[: Place.TEXT]
        meta += markup  # one field: on their own, the few tokens of plain mail's markup would count for much
        a, b, c = (meta + SHORT) ** -DAMPING, (route + SHORT) ** -DAMPING, (title + SHORT) ** -DAMPING
        self._damping = a, b, a, c
        fixed_sum = (
            a * (sums[Place.META] + sums[Place.MARKUP]) + b * sums[Place.ROUTE] + c * sums[Place.TITLE]
        )
        fixed_energy = a * a * meta + b * b * route + c * c * title + 1
        sums, energies = [0, *accumulate(sums[Place.TEXT :])], [0, *accumulate(energies[Place.TEXT :])]

        length = len(sums) - 1
        for start, stop, doubt in _windows(length):
            energy = energies[stop] - energies[start]
            damping = (energy + SHORT) ** -DAMPING
            scale = (fixed_energy + damping * damping * energy) ** -0.5
            margin = (fixed_sum + damping * (sums[stop] - sums[start])) * scale + bias
            if not doubt:
                self.whole = self.best = View(margin, start, stop, scale, damping)
            elif margin > self.best.margin < (doubted := STEEPNESS * (margin - doubt)):
                self.best = View(min(margin, doubted), start, stop, scale, damping)

    def features(self, view: View) -> Vector:
        """How much each token's weight adds to the view's margin."""
        return self._scaled(self._sizes, view)

    def terms(self, view: View) -> Vector:
        """What each token adds to the view's margin."""
        return self._scaled(self._terms, view)

    def _scaled(self, values: Vector, view: View) -> Vector:
        shares = np.zeros(256, np.float32)
        shares[: Place.TEXT] = [damping * view.scale for damping in self._damping]
        shares[Place.TEXT + view.start : Place.TEXT + view.stop] = view.damping * view.scale
        return values * shares.take(self._places)


@cache
def _windows(length: int) -> list[tuple[int, int, float]]:
    """(start, stop, doubt): the whole text, then its beginnings and its ends."""
    parts = [(0, width, HEAD_DOUBT) for width in HEADS if width < length]
    parts += [(length - width, length, TAIL_DOUBT) for width in TAILS if width < length]
    doubted = [(start, stop, doubt + NEAR_WHOLE / (length - stop + start)) for start, stop, doubt in parts]
    return [(0, length, 0.0), *doubted]
