"""Which examples leave when the ledger is full. No I/O.

Entries stand in queues, oldest first. The larger class gives way, its automatic examples before people's,
so neither class can starve. Reports over the daily cap have a queue and a limit of their own.
"""

from collections import Counter
from collections.abc import Iterable

from nbfilter.store.budget import allocated
from nbfilter.store.ledger import Change, Entry, Rank
from nbfilter.store.personal import SKETCH_BYTES

QUEUES = ("ham", "spam", "ham-automatic", "spam-automatic", "personal")
_OVERHEAD = 300  # two hash fields and a sorted-set member
_PERSONAL_SHARE = 0.1


def place(entry: Entry) -> tuple[str, int]:
    """The queue an entry stands in ("" for none) and its order there."""
    winner = entry.winner
    if winner is None:
        return ("personal", entry.votes[-1].order) if entry.votes else ("", 0)
    return QUEUES[winner.spam + 2 * (winner.rank == Rank.AUTOMATIC)], winner.order


def size(entry: Entry) -> int:
    """The memory an entry takes in Redis, with its users' sketches in two copies of the table."""
    votes = sum(100 + len(v.reporter) + (2 * SKETCH_BYTES if v.rank == Rank.USER else 0) for v in entry.votes)
    return _OVERHEAD + votes + allocated(len(entry.bag))


def account(usage: Counter[str], changes: Iterable[Change]) -> None:
    for _, before, after in changes:
        for entry, sign in ((before, -1), (after, 1)):
            if entry.votes:
                usage[place(entry)[0]] += sign * size(entry)


def next_to_give(usage: Counter[str], share: int) -> str | None:
    """The queue whose oldest entry must go, or None if the ledger fits."""
    if usage.total() <= share:
        return None
    if usage["personal"] > share * _PERSONAL_SHARE:
        return "personal"
    larger = max(("ham", "spam"), key=lambda label: usage[label] + usage[f"{label}-automatic"])
    return f"{larger}-automatic" if usage[f"{larger}-automatic"] else larger
