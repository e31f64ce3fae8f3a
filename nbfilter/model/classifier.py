"""The models as a small Python API on plain lists of tokens.

Tokens are numbered exactly, so none collide; the arithmetic is the daemon's own. Misuse raises ValueError
and changes nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np

from nbfilter.model.bag import STRETCH, Bag, Place
from nbfilter.model.base import MAX_BITS, Floats, Origin, Working, probability
from nbfilter.model.kinds import create

Label = TypeVar("Label", bound=Hashable)

_UNKNOWN = 0  # a slot that is never learned


class Classifier(Generic[Label]):
    """An online classifier of documents into two classes.

    >>> classifier = Classifier("multinomial")
    >>> classifier.learn(["cheap", "offer"], "spam")
    >>> classifier.learn(["meeting", "today"], "ham")
    >>> classifier.predict(["cheap"])
    'spam'
    """

    def __init__(
        self,
        kind: str = "semi-naive",
        smoothing: float | None = None,
        classes: tuple[Label, Label] = ("ham", "spam"),  # type: ignore[assignment]
    ) -> None:
        if len(classes) != 2 or classes[0] == classes[1]:
            raise ValueError(f"classes must be two different labels, not {classes!r}")
        self.classes = tuple(classes)
        self._model = create(kind, MAX_BITS, smoothing)
        self._numbers: dict[Hashable, int] = {}
        self._learned: Counter[tuple[int, bool]] = Counter()

    def learn(self, tokens: Iterable[Hashable], label: Label) -> None:
        second, tokens = self._is_second(label), _listed(tokens)
        new = [token for token in dict.fromkeys(tokens) if token not in self._numbers]
        if len(self._numbers) + len(new) >= 2**MAX_BITS:
            raise ValueError(f"the vocabulary is limited to {2**MAX_BITS - 1:,} tokens")
        self._numbers.update({token: number for number, token in enumerate(new, len(self._numbers) + 1)})
        bag = self._bag(tokens)
        self._model.learn(bag, second, Origin.SAMPLE)
        self._learned[_digest(bag), second] += 1

    def forget(self, tokens: Iterable[Hashable], label: Label) -> None:
        """Undo one `learn` of the same document and label."""
        second, bag = self._is_second(label), self._bag(tokens)
        if not self._learned[_digest(bag), second]:
            raise ValueError(f"this document was not learned as {label!r}")
        self._model.forget(bag, second)
        self._learned[_digest(bag), second] -= 1

    def priors(self) -> dict[Label, float]:
        """P(class): each class's share of the documents learned."""
        examples = self._model.examples if any(self._model.examples) else [1, 1]
        return {label: count / sum(examples) for label, count in zip(self.classes, examples, strict=True)}

    def likelihoods(self, tokens: Iterable[Hashable], log: bool = False) -> dict[Label, float]:
        """P(document | class). Textbook kinds only. A long document needs `log`, or it rounds to zero."""
        return self._by_class(self._working(tokens).likelihood, log)

    def token_likelihoods(self, token: Hashable, log: bool = False) -> dict[Label, float]:
        """P(token | class). Textbook kinds only."""
        return self._by_class(self._working([token]).likelihoods[0], log)

    def joints(self, tokens: Iterable[Hashable], log: bool = False) -> dict[Label, float]:
        """P(class) * P(document | class). Textbook kinds only."""
        return self._by_class(self._working(tokens).joint, log)

    def posteriors(self, tokens: Iterable[Hashable], log: bool = False) -> dict[Label, float]:
        """P(class | document)."""
        odds = self.log_odds(tokens)
        if log:
            return self._by_class(-np.logaddexp(0, [odds, -odds]), log)
        return {self.classes[0]: probability(-odds), self.classes[1]: probability(odds)}

    def log_odds(self, tokens: Iterable[Hashable]) -> float:
        """ln(P(second class | document) / P(first class | document))."""
        return self._model.log_odds(self._bag(tokens))

    def predict(self, tokens: Iterable[Hashable]) -> Label:
        """The more probable class; the first on a tie."""
        return self.classes[self.log_odds(tokens) > 0]

    def _is_second(self, label: Label) -> bool:
        if label not in self.classes:
            raise ValueError(f"the label must be one of {self.classes!r}, not {label!r}")
        return label == self.classes[1]

    def _bag(self, tokens: Iterable[Hashable]) -> Bag:
        numbers = np.array([self._numbers.get(token, _UNKNOWN) for token in _listed(tokens)], np.uint64)
        places = np.minimum(Place.TEXT + np.arange(len(numbers), dtype=np.uint64) // STRETCH, 255)
        return Bag.collect(numbers << (64 - MAX_BITS) | places, most=len(numbers))

    def _working(self, tokens: Iterable[Hashable]) -> Working:
        if (working := self._model.explain(self._bag(tokens)).working) is None:
            raise ValueError(f"{self._model.kind} gives posteriors only: use multinomial or bernoulli")
        return working

    def _by_class(self, logs: Floats, log: bool) -> dict[Label, float]:
        values = logs.tolist()
        return dict(zip(self.classes, values if log else map(math.exp, values), strict=True))


def _listed(tokens: Iterable[Hashable]) -> list[Hashable]:
    if isinstance(tokens, str | bytes):
        raise ValueError("a document is a list of tokens, not a string: try text.split()")
    return list(tokens)


def _digest(bag: Bag) -> int:
    return hash((bag.ids.tobytes(), bag.occurrences.tobytes()))
