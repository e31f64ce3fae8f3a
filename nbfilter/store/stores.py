"""The store as the engine sees it: in Redis, or in memory for `evaluate`. Both run the same voting rules."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Protocol

from nbfilter.errors import Unavailable
from nbfilter.settings import Settings
from nbfilter.store.budget import Budget
from nbfilter.store.connection import Connection
from nbfilter.store.database import Database
from nbfilter.store.embedded import Embedded
from nbfilter.store.files import replacing
from nbfilter.store.follower import Follower
from nbfilter.store.ledger import Entry, Reporter
from nbfilter.store.records import Records
from nbfilter.store.replica import Position, Replica, Shape
from nbfilter.store.voting import Draft, Lesson, Outcome
from nbfilter.store.writer import Writer


class Store(Protocol):
    @property
    def replica(self) -> Replica: ...

    @property
    def batch_limit(self) -> int: ...

    def teach(self, lessons: Sequence[Lesson], reporter: Reporter, cap: float) -> list[Outcome]:
        """Commit the lessons as one change. `cap` is the reporter's daily allowance."""


class MemoryStore:
    """A fresh model under a fixed key. It has no budget, so nothing ages out."""

    batch_limit = 1

    def __init__(self, settings: Settings) -> None:
        self.replica = Replica(shape_of(settings), bytes(16), Position())
        self._entries: dict[bytes, Entry] = {}
        self._spent: Counter[tuple[str, float]] = Counter()
        self._order = 0

    def teach(self, lessons: Sequence[Lesson], reporter: Reporter, cap: float) -> list[Outcome]:
        today = reporter.name, time.time() // 86400
        draft = Draft(self._entries, self._order, cap - self._spent[today])
        outcomes = [draft.teach(lesson, reporter) for lesson in lessons]
        self._spent[today] += draft.spent
        self._order += len(draft.changes)
        for change in draft.changes:
            self.replica.apply(change)
        return outcomes


class RedisStore:
    def __init__(self, settings: Settings, url: str) -> None:
        self.budget = Budget.of(settings.redis.budget)
        self.connection = Connection(settings.redis, url)
        self.database = Database(self.connection)
        self.follower = Follower(self.database, shape_of(settings))
        self.writer = Writer(self.database, self.follower, self.budget, settings.redis.timeout)
        self.records = Records(self.connection, self.budget.records)
        self.batch_limit = self.writer.batch_limit
        # Named for its source, so that pointing a node at another Redis never revives the old model.
        source = f"{settings.redis.url and self.connection.name} {settings.redis.prefix}"
        self._snapshot = settings.state_dir / f"snapshot-{hashlib.sha256(source.encode()).hexdigest()[:8]}"

    @property
    def replica(self) -> Replica:
        if self.follower.replica is None:
            raise Unavailable("there is no model yet: Redis has not answered, and there is no snapshot")
        return self.follower.replica

    def teach(self, lessons: Sequence[Lesson], reporter: Reporter, cap: float) -> list[Outcome]:
        outcomes = self.writer.teach(lessons, reporter, cap)
        self.follower.catch_up()
        return outcomes

    def save_snapshot(self) -> int:
        """Returns its size."""
        dump = self.follower.dump()
        with replacing(self._snapshot) as file:
            return file.write(dump)

    def load_snapshot(self) -> bool:
        if self._snapshot.is_file():
            self.follower.replica = Replica.load(self.follower.shape, self._snapshot.read_bytes())
        return self.follower.replica is not None


@contextmanager
def connect(settings: Settings) -> Iterator[RedisStore]:
    """The configured store, with the embedded server running meanwhile if that is the one. Loads nothing."""
    with nullcontext() if settings.redis.url else Embedded(settings.state_dir) as embedded:
        store = RedisStore(settings, embedded.url if embedded else str(settings.redis.url))
        try:
            yield store
        finally:
            store.connection.close()


def shape_of(settings: Settings) -> Shape:
    model, bits = settings.model, Budget.of(settings.redis.budget).bits
    return Shape(model.kind, bits, model.smoothing, model.ngram, tuple(sorted(set(settings.tokens.fields))))
