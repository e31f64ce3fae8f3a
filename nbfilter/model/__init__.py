"""Online two-class models over bags of token ids. No I/O, and no knowledge of mail."""

from nbfilter.model.bag import Bag
from nbfilter.model.base import MAX_BITS, MIN_BITS, Explanation, Model, Origin, Working, probability
from nbfilter.model.classifier import Classifier
from nbfilter.model.kinds import KINDS, create

__all__ = [
    "KINDS",
    "MAX_BITS",
    "MIN_BITS",
    "Bag",
    "Classifier",
    "Explanation",
    "Model",
    "Origin",
    "Working",
    "create",
    "probability",
]
