"""Naive Bayes evidence plus a learned weight per token that corrects for tokens that occur together."""

from __future__ import annotations

import numpy as np

from nbfilter.model.bag import Bag
from nbfilter.model.base import Arrays, Explanation, Floats, Model, Origin

SLOPE = 7.0


class SemiNaive(Model):
    kind = "semi-naive"
    default_smoothing = 0.05
    _columns = 3

    def _terms(self, bag: Bag) -> tuple[Floats, Floats]:
        rows = self._table.take(self._slots(bag), axis=0)
        ham, spam = rows[:, 0] / max(self.examples[0], 1), rows[:, 1] / max(self.examples[1], 1)
        prior = (self.smoothing + 1e-6) * (ham + spam + 1e-9) / (rows[:, 0] + rows[:, 1] + 1e-9)
        evidence = np.log((spam + prior) / (ham + prior))
        x = np.abs(evidence) + 0.5
        x /= np.sqrt(x @ x)
        return x, x * (0.03 * evidence + rows.view(np.float32)[:, 2])

    def log_odds(self, bag: Bag) -> float:
        return SLOPE * float(self._terms(bag)[1].sum())

    def explain(self, bag: Bag) -> Explanation:
        rows = self._table.take(self._slots(bag), axis=0)
        return Explanation(self.log_odds(bag), 0.0, SLOPE * self._terms(bag)[1], rows[:, 0], rows[:, 1])

    def learn(self, bag: Bag, spam: bool, origin: Origin) -> None:
        x, terms = self._terms(bag)
        sign, slots = 1 if spam else -1, self._slots(bag)
        if (loss := 1 - sign * terms.sum()) > 0 and origin != Origin.AUTOMATIC:
            self._table.view(np.float32)[slots, 2] += sign * min(loss, 1) * x
        self._table[slots, int(spam)] += 1
        self.examples[spam] += 1

    def forget(self, bag: Bag, spam: bool) -> None:
        self._table[self._slots(bag), int(spam)] -= 1
        self.examples[spam] -= 1

    def _state(self) -> Arrays:
        return []

    def _restore(self, state: Arrays) -> None:
        pass
