"""Each user's own reports, kept as sketches so that near-copies get that user's verdict. No I/O.

A sketch is the smallest token ids of the subject and body. Ids are hashes, so it is a random sample that
two texts draw alike, and it estimates the share of tokens they have in common (bottom-k MinHash).
"""

import itertools
import json
import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.model import Bag, Model
from nbfilter.store.ledger import Change, Rank
from nbfilter.tokens import content_ids

_SKETCH = 128
SKETCH_BYTES = 4 * _SKETCH + 100
_NEAR, _SAME = 0.6, 0.9  # tokens in common, of all in either text
_HEAD = 16  # the ids compared first, across all of a user's reports at once
_RECENT = 1000  # reports consulted per user
_CANDIDATES = 20


class _Mark(NamedTuple):
    order: int
    spam: bool
    sketch: bytes


class Personal:
    def __init__(self) -> None:
        self._marks: dict[str, dict[bytes, _Mark]] = {}
        self._recent: dict[str, tuple[list[_Mark], NDArray[np.uint32]]] = {}

    def __bool__(self) -> bool:
        return bool(self._marks)

    def apply(self, change: Change) -> None:
        identity, before, after = change
        for vote in before.votes:
            if vote.rank == Rank.USER and (marks := self._marks.get(vote.reporter)):
                self._recent.pop(vote.reporter, None)
                marks.pop(identity, None)
                if not marks:
                    del self._marks[vote.reporter]
        if votes := [vote for vote in after.votes if vote.rank == Rank.USER]:
            sketch = _sketch(Bag.from_bytes(after.bag)).astype("<u4").tobytes()
            for vote in votes if sketch else ():
                self._recent.pop(vote.reporter, None)
                self._marks.setdefault(vote.reporter, {})[identity] = _Mark(vote.order, vote.spam, sketch)

    def label(self, names: tuple[str, ...], bag: Bag, model: Model) -> bool | None:
        """How the user with these names last reported a near-copy of this message, or None."""
        known = [name for name in names if name in self._marks]
        if not known or not len(sketch := _sketch(bag)):
            return None
        for mark in sorted((mark for name in known for mark in self._likeliest(name, sketch)), reverse=True):
            if _near(sketch, np.frombuffer(mark.sketch, "<u4"), model):
                return mark.spam
        return None

    def _likeliest(self, user: str, sketch: NDArray[np.uint32]) -> list[_Mark]:
        marks, heads = self._recent.get(user) or self._index(user)
        shared = (sketch.take(sketch.searchsorted(heads), mode="clip") == heads).sum(axis=1)
        rows = np.argsort(-shared, kind="stable")[:_CANDIDATES]
        return [marks[row] for row in rows[shared[rows] >= _HEAD // 4]]

    def _index(self, user: str) -> tuple[list[_Mark], NDArray[np.uint32]]:
        marks = sorted(self._marks[user].values(), reverse=True)[:_RECENT]
        heads = b"".join(
            (mark.sketch[: 4 * _HEAD] * _HEAD)[: 4 * _HEAD] for mark in marks
        )  # short ones repeat
        self._recent[user] = marks, np.frombuffer(heads, "<u4").reshape(-1, _HEAD)
        return self._recent[user]

    def dump(self) -> bytes:
        index = {
            user: [(identity.hex(), m.order, m.spam, len(m.sketch)) for identity, m in marks.items()]
            for user, marks in self._marks.items()
        }
        text = json.dumps(index, separators=(",", ":")).encode()
        every = itertools.chain.from_iterable(marks.values() for marks in self._marks.values())
        return b"".join((struct.pack("<I", len(text)), text, *(mark.sketch for mark in every)))

    def load(self, data: bytes) -> None:
        at = 4 + struct.unpack_from("<I", data)[0]
        for user, rows in json.loads(data[4:at]).items():
            marks = self._marks[user] = {}
            for identity, order, spam, size in rows:
                marks[bytes.fromhex(identity)] = _Mark(order, spam, data[at : at + size])
                at += size


def _sketch(bag: Bag) -> NDArray[np.uint32]:
    return content_ids(bag)[:_SKETCH]


def _near(one: NDArray[np.uint32], other: NDArray[np.uint32], model: Model) -> bool:
    ids, seen = np.unique(np.concatenate((one, other)), return_counts=True)
    ids, in_both = ids[:_SKETCH], seen[:_SKETCH] > 1
    if not _NEAR <= (resemblance := float(in_both.mean())) < _SAME:
        return resemblance >= _SAME
    # Two short notes above the same disclaimer are alike only in what much good mail has.
    rare = model.counts()[model.slots(ids), 0] < max(5, model.examples[0] / 20)
    return bool(in_both[rare].sum() >= _NEAR / 3 * rare.sum())
