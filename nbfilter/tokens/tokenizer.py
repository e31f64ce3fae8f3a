"""Turn a message into token ids, with no per-word Python. Never raises on any message."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from nbfilter.mail import Message
from nbfilter.model.bag import MAX_OCCURRENCES, PLACES, STRETCH, TEXT, Bag
from nbfilter.tokens.alphabet import INVISIBLE, LETTER, SOLO, Alphabet, plain
from nbfilter.tokens.fields import HEADERS, passages

_PLACES = {"subject": 1, "markup": 2, "body": TEXT}


class Tokenizer:
    def __init__(self, key: bytes, fields: Sequence[str], ngram: int) -> None:
        self._fields, self._ngram = frozenset(fields), ngram
        self._alphabet = Alphabet(key)
        base = self._alphabet.secret("base") & ~7 | 5
        self._powers = np.full(1 << 15, base, np.uint64).cumprod()
        self._inverses = np.full(1 << 15, pow(base, -1, 1 << 64), np.uint64).cumprod()
        self._link = np.uint64(self._alphabet.secret("link") | 1)
        self._salts = {n: self._alphabet.secret("label " + n) for n in [*HEADERS.values(), *_PLACES]}

    def bag(self, message: Message) -> Bag:
        bag = Bag.collect(self._scan(message)[0])
        np.minimum(bag.occurrences, MAX_OCCURRENCES, out=bag.occurrences)
        return bag

    def readable(self, message: Message) -> list[tuple[int, str]]:
        keys, names = self._scan(message, True)
        return list(dict(zip((keys >> 32).tolist(), names, strict=True)).items())

    def _scan(self, message: Message, name: bool = False) -> tuple[NDArray[np.uint64], list[str]]:
        labels, texts = zip(*passages(message, self._fields), strict=True)
        text = " ".join(("", *texts, ""))
        offsets = np.array([0, *accumulate(len(t) + 1 for t in texts)])
        values, roles = self._alphabet.look_up(text)
        kept = (roles != INVISIBLE).nonzero()[0]
        values, roles, offsets = values[kept], roles[kept], kept.searchsorted(offsets)
        letter, solo = roles == LETTER, roles == SOLO
        starts = ((letter[1:] > letter[:-1]) | solo[1:]).nonzero()[0]
        ends = np.minimum(((letter[:-1] > letter[1:]) | solo[:-1]).nonzero()[0], starts + 32)
        sums = (values * self._powers[: len(values)]).cumsum()
        words = (sums[ends] - sums[starts]) * self._inverses[starts]
        sizes = np.diff(starts.searchsorted(offsets))
        passage = np.arange(len(labels)).repeat(sizes)
        salts = np.array([self._salts[n] for n in labels], np.uint64)[passage]
        places = np.array([_PLACES.get(n, 0) for n in labels], np.uint64)[passage]
        places[len(places) - sizes[-1] :] += np.arange(sizes[-1], dtype=np.uint64) // STRETCH
        places = np.minimum(places, PLACES - 1)
        keys, names, grams = [], [], salts
        spelled = []
        if name:
            spelled = [
                "".join(map(plain, text[kept[s + 1] : kept[e] + 1]))
                for s, e in zip(starts, ends, strict=True)
            ]
        for n in range(self._ngram):
            grams = (grams[: len(words[n:])] + words[n:]) * self._link
            at = (passage[n:] == passage[: len(grams)]).nonzero()[0]
            keys.append(grams[at] >> 32 << 32 | places[at])
            if name:
                names += [
                    f"{labels[passage[i]]}:".removeprefix("body:") + " ".join(spelled[i : i + n + 1])
                    for i in at
                ]
        return np.concatenate(keys), names


def content_ids(bag: Bag) -> NDArray[np.uint32]:
    """The ascending ids of the subject's and the body's tokens."""
    return bag.ids[(bag.places == _PLACES["subject"]) | (bag.places >= TEXT)]
