"""The ledger's entries and changes, their stored form, and who outranks whom. No I/O.

An entry is one message with one vote per reporter. The counts of the shared model are the sum of the
entries, each under its winning vote's label.
"""

import json
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from nbfilter.model import Origin

_CHANGE = struct.Struct("<16s4I")  # identity; sizes of the votes and the bag, before and after


class Rank(IntEnum):
    AUTOMATIC = 0
    USER = 1
    ADMIN = 2


class Reporter(NamedTuple):
    name: str
    rank: Rank
    sample: bool = False  # the examples were not chosen for being mistakes


class Vote(NamedTuple):
    reporter: str
    rank: int
    spam: bool
    time: float
    order: int  # its place among all votes; clocks of different nodes cannot give that
    log_odds: float | None  # the score before learning; None if the model was not ready
    sample: bool
    shared: bool  # False: over the daily cap, so it counts for its reporter alone

    @property
    def origin(self) -> Origin:
        if self.rank == Rank.AUTOMATIC:
            return Origin.AUTOMATIC
        return Origin.SAMPLE if self.sample else Origin.REPORT

    def is_by(self, reporter: Reporter) -> bool:
        return self.reporter == reporter.name and self.rank == reporter.rank


class Entry(NamedTuple):
    """A message that is not in the ledger is an entry with no votes."""

    votes: tuple[Vote, ...] = ()
    bag: bytes = b""

    @property
    def winner(self) -> Vote | None:
        """The highest rank, and among equals the latest. Votes are kept oldest first."""
        best = None
        for vote in self.votes:
            if vote.shared and (best is None or vote.rank >= best.rank):
                best = vote
        return best

    @property
    def label(self) -> bool | None:
        return winner.spam if (winner := self.winner) else None

    @property
    def encoded_votes(self) -> bytes:
        return json.dumps(self.votes, separators=(",", ":")).encode() if self.votes else b""

    @classmethod
    def decode(cls, votes: bytes | None, bag: bytes | None) -> "Entry":
        return cls(tuple(Vote(*vote) for vote in json.loads(votes)), bag or b"") if votes else cls()


class Change(NamedTuple):
    """Holds both sides, so that a replica can apply it without the ledger."""

    identity: bytes
    before: Entry
    after: Entry

    def encode(self) -> bytes:
        new_bag = b"" if self.after.bag == self.before.bag else self.after.bag
        parts = (self.before.encoded_votes, self.before.bag, self.after.encoded_votes, new_bag)
        return b"".join((_CHANGE.pack(self.identity, *map(len, parts)), *parts))


def decode_changes(data: bytes) -> Iterator[Change]:
    at = 0
    while at < len(data):
        identity, *sizes = _CHANGE.unpack_from(data, at)
        at += _CHANGE.size
        old_votes, old_bag, new_votes, new_bag = (data[at : (at := at + size)] for size in sizes)
        yield Change(identity, Entry.decode(old_votes, old_bag), Entry.decode(new_votes, new_bag or old_bag))
