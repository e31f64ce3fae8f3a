"""Commit drafts to the ledger, within the budget.

Read, draft, commit; if another node committed in between, start over. After a timeout the caller may call
again: a vote that did arrive is found in the ledger and changes nothing.
"""

import math
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from nbfilter.errors import Unavailable
from nbfilter.store import ageing
from nbfilter.store.budget import Budget
from nbfilter.store.database import Database, stream_cost
from nbfilter.store.follower import Follower
from nbfilter.store.ledger import Reporter, Vote
from nbfilter.store.voting import Draft, Lesson, Outcome

T = TypeVar("T")
_ATTEMPTS = 100
_PAGE = 32


class Writer:
    def __init__(self, database: Database, follower: Follower, budget: Budget, timeout: float) -> None:
        self._database = database
        self._follower = follower
        self._budget = budget
        self._timeout = timeout
        self._turn = threading.Lock()  # threads of one process would only spoil each other's drafts

    def teach(self, lessons: Sequence[Lesson], reporter: Reporter, cap: float) -> list[Outcome]:
        def draft_lessons(draft: Draft) -> list[Outcome]:
            return [draft.teach(lesson, reporter) for lesson in lessons]

        identities = [lesson.example.identity for lesson in lessons]
        schemes = {lesson.example.scheme for lesson in lessons if lesson.spam is not None}
        return self._commit(identities, draft_lessons, schemes, reporter.name, cap)

    def withdraw(self, identities: Sequence[bytes], unwanted: Callable[[Vote], bool]) -> None:
        def draft_withdrawal(draft: Draft) -> None:
            for identity, entry in list(draft.entries.items()):
                draft.keep(identity, tuple(vote for vote in entry.votes if not unwanted(vote)))

        for start in range(0, len(identities), self.batch_limit):
            self._commit(identities[start : start + self.batch_limit], draft_withdrawal)

    def shrink(self) -> None:
        """Age examples out until the ledger fits, as it may not after the budget was lowered."""
        while self._commit([], lambda draft: draft).changes:
            pass

    def nudge(self) -> None:
        """An empty commit, which wakes every follower."""
        self._database.commit(self._follower.meta(), [], b"", "", 0)

    @property
    def batch_limit(self) -> int:
        """Examples in one commit: few enough that the largest, with those they age out, fit the stream."""
        return max(1, min(self._budget.stream >> 16, 250))

    def _commit(
        self,
        identities: Sequence[bytes],
        fill: Callable[[Draft], T],
        schemes: set[bytes] | None = None,
        reporter: str = "",
        cap: float = math.inf,
    ) -> T:
        if not self._turn.acquire(timeout=self._timeout):
            raise Unavailable("Redis is too slow to take this now")
        try:
            for attempt in range(_ATTEMPTS):
                meta = self._follower.meta()
                if schemes and schemes != {self._follower.shape.scheme(meta.key)}:
                    raise Unavailable("the model in Redis was replaced just now; try again")
                allowance = cap if math.isinf(cap) else cap - self._database.spent(reporter)
                draft = Draft(self._database.entries(identities), meta.head.offset, allowance)
                result = fill(draft)
                ageing.account(meta.usage, draft.changes)
                self._make_room(draft, meta.usage)
                payload = b"".join(change.encode() for change in draft.changes)
                if not payload:
                    return result
                if meta.stream_size and meta.stream_size + stream_cost(payload) > self._budget.stream:
                    self._follower.checkpoint()
                elif self._database.commit(meta, draft.changes, payload, reporter, draft.spent):
                    return result
                else:
                    time.sleep(random.uniform(0, 0.001 * attempt))
            raise Unavailable("too many nodes are training at once; try again")
        finally:
            self._turn.release()

    def _make_room(self, draft: Draft, usage: Counter[str]) -> None:
        oldest = {queue: self._oldest(queue, draft) for queue in ageing.QUEUES}
        freed = 0
        while freed < self._budget.stream // 2 and (queue := ageing.next_to_give(usage, self._budget.ledger)):
            identity = next(oldest[queue], None)
            if identity is None:
                return
            freed += ageing.size(draft.entries[identity])
            draft.keep(identity, ())
            ageing.account(usage, draft.changes[-1:])

    def _oldest(self, queue: str, draft: Draft) -> Iterator[bytes]:
        """A queue as the draft leaves it, oldest first; each entry is added to the draft as it is named."""
        fresh = deque(dict.fromkeys(change.identity for change in draft.changes))
        start = 0
        while page := self._database.oldest(queue, start, _PAGE):
            for identity, entry in self._database.entries(page).items():
                if identity not in fresh and draft.entries.setdefault(identity, entry).votes:
                    yield identity
            start += _PAGE
        yield from (identity for identity in fresh if ageing.place(draft.entries[identity])[0] == queue)
