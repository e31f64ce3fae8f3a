"""The ledger as people read it: one row a vote."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbfilter.store import Rank, RedisStore
from nbfilter.store.ledger import Vote


class HistoryRow(NamedTuple):
    order: int
    time: float
    identity: bytes
    reporter: str
    rank: Rank
    spam: bool
    log_odds: float | None  # before learning; None if the model was not ready
    sample: bool  # not chosen for being a mistake
    shared: bool  # within the daily cap
    counted: bool  # the message is in the shared model under this vote


def rows(
    store: RedisStore,
    wanted: Callable[[Vote], bool],
    identities: Sequence[bytes] | None,
) -> list[HistoryRow]:
    database = store.database
    entries = dict(database.scan(with_bags=False)) if identities is None else database.entries(identities)
    found = [
        HistoryRow(
            order=vote.order,
            time=vote.time,
            identity=identity,
            reporter=vote.reporter,
            rank=Rank(vote.rank),
            spam=vote.spam,
            log_odds=vote.log_odds,
            sample=vote.sample,
            shared=vote.shared,
            counted=vote is entry.winner,
        )
        for identity, entry in entries.items()
        for vote in entry.votes
        if wanted(vote)
    ]
    return sorted(found, reverse=True)


def withdraw(store: RedisStore, unwanted: Sequence[HistoryRow]) -> None:
    """Exactly these votes: one cast since they were listed stays."""
    orders = {row.order for row in unwanted}
    identities = list(dict.fromkeys(row.identity for row in unwanted))
    store.writer.withdraw(identities, lambda vote: vote.order in orders)
