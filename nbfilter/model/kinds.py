"""The kinds of model by name. An unknown name or a value out of range raises ValueError."""

from nbfilter.model.base import MAX_BITS, Model
from nbfilter.model.seminaive import SemiNaive
from nbfilter.model.textbook import Bernoulli, Multinomial

KINDS: dict[str, type[Model]] = {kind.kind: kind for kind in (SemiNaive, Multinomial, Bernoulli)}


def create(kind: str, bits: int = MAX_BITS, smoothing: float | None = None) -> Model:
    """An empty model of `2 ** bits` slots. Each kind has its own default smoothing."""
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    return KINDS[kind](bits, smoothing)
