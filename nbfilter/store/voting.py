"""What a report does to the ledger. No I/O: a draft is worked out here, then committed whole or not at all.

Saying the same thing twice changes nothing, which is what makes every retry safe.
"""

import math
import time
from typing import Literal, NamedTuple

from nbfilter.model import probability
from nbfilter.policy import Example
from nbfilter.store.ledger import Change, Entry, Rank, Reporter, Vote

Outcome = Literal["learned", "relabelled", "unchanged", "forgotten", "personal", "capped", "outranked"]

_MAX_VOTES = 200  # on one message; every change carries them all
_MAX_COST = 100


class Lesson(NamedTuple):
    example: Example
    spam: bool | None  # None withdraws the reporter's vote; an admin's None forgets the message
    log_odds: float | None


class Draft:
    """The changes of one commit, over the entries as they were read."""

    def __init__(self, entries: dict[bytes, Entry], order: int, allowance: float = math.inf) -> None:
        self.entries = entries
        self.changes: list[Change] = []
        self.spent = 0
        self._order = order
        self._allowance = allowance

    def teach(self, lesson: Lesson, reporter: Reporter) -> Outcome:
        identity = lesson.example.identity
        entry = self.entries.get(identity, Entry())
        others = tuple(vote for vote in entry.votes if not vote.is_by(reporter))
        if lesson.spam is None:
            kept = () if reporter.rank == Rank.ADMIN else others
            return "forgotten" if self.keep(identity, kept) else "unchanged"

        own = next((vote for vote in entry.votes if vote.is_by(reporter)), None)
        overruled = (winner := entry.winner) and winner.spam != lesson.spam and winner.rank <= reporter.rank
        repeated = own if own and own.spam == lesson.spam else None
        if repeated and repeated.shared and not overruled:
            return "unchanged"

        vote = self._vote(lesson, reporter, free=entry.label == lesson.spam)
        if repeated and not vote.shared:
            return "unchanged" if repeated.shared else "personal"
        if not vote.shared and reporter.rank == Rank.AUTOMATIC:
            return "capped"
        if len(others) >= _MAX_VOTES:
            weakest = min(others, key=lambda other: (other.rank, other.order))
            others = tuple(other for other in others if other is not weakest)
        # Copies of a message differ in their headers: the highest rank says which copy is learned.
        outranks = all(reporter.rank > other.rank for other in entry.votes)
        after = Entry((*others, vote), lesson.example.bag.to_bytes() if outranks else entry.bag)
        self._put(identity, after)
        if not vote.shared:
            return "personal"
        if after.label != lesson.spam:
            return "outranked"
        if entry.label is None:
            return "learned"
        return "unchanged" if entry.label == lesson.spam else "relabelled"

    def keep(self, identity: bytes, votes: tuple[Vote, ...]) -> bool:
        """Leave an entry with only these of its votes. Returns whether that changed it."""
        entry = self.entries.get(identity, Entry())
        if votes != entry.votes:
            self._put(identity, Entry(votes, entry.bag) if votes else Entry())
        return votes != entry.votes

    def _put(self, identity: bytes, after: Entry) -> None:
        self.changes.append(Change(identity, self.entries.get(identity, Entry()), after))
        self.entries[identity] = after

    def _vote(self, lesson: Lesson, reporter: Reporter, free: bool) -> Vote:
        cost = 0 if free or math.isinf(self._allowance) else _cost(lesson)
        shared = cost == 0 or self.spent + cost <= self._allowance
        self.spent += cost if shared else 0
        return Vote(
            reporter=reporter.name,
            rank=int(reporter.rank),
            spam=bool(lesson.spam),
            time=round(time.time(), 3),
            order=self._order + len(self.changes),
            log_odds=lesson.log_odds,
            sample=reporter.sample,
            shared=shared,
        )


def _cost(lesson: Lesson) -> int:
    """A report moves the model as far as the model disagrees with it, so that is what the cap counts."""
    if lesson.log_odds is None:
        return 1
    doubt = probability(-lesson.log_odds if lesson.spam else lesson.log_odds)
    return 1 + round((_MAX_COST - 1) * doubt**4)
