"""The engine. Scoring reads only the replica; learning returns once Redis has it, or raises `Unavailable`.

Every method is safe in any thread. Those that are not async may block.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from nbfilter import mail
from nbfilter.engine import history, status
from nbfilter.engine.journal import AUTOMATIC, Journal
from nbfilter.errors import Unavailable
from nbfilter.mail import Message
from nbfilter.model import Explanation, probability
from nbfilter.policy import Envelope, Example, Verdict
from nbfilter.settings import Settings
from nbfilter.store import MemoryStore, Rank, Record, RedisStore, Reporter, Store, connect
from nbfilter.store.follower import PATIENCE, Tick, no_tick
from nbfilter.store.ledger import Vote
from nbfilter.store.replica import Replica
from nbfilter.store.voting import Lesson, Outcome
from nbfilter.telemetry import metrics
from nbfilter.telemetry.log import event
from nbfilter.tokens import Tokenizer

log = logging.getLogger(__name__)

_INLINE_LIMIT = 128 << 10  # bytes; a smaller message is scored sooner than another session would notice
_NO_ENVELOPE = Envelope()
_OUTCOMES = {
    "learned": "learned as {label}",
    "relabelled": "relabelled as {label}",
    "unchanged": "already known, nothing changed",
    "forgotten": "forgotten",
    "personal": "noted as {label} for your own mail only (over the daily cap)",
    "capped": "not learned (over the daily cap)",
    "outranked": "noted as {label}, but a label of higher rank stands in the shared model",
}


class Learned(NamedTuple):
    outcome: Outcome
    spam: bool | None
    before: float  # the shared model's spam probability
    after: float | None = None  # only `report` works it out

    @property
    def label(self) -> str:
        return {True: "spam", False: "ham", None: "none"}[self.spam]

    def __str__(self) -> str:
        change = "" if self.after is None else f" -> {self.after:.4f}"
        return f"{_OUTCOMES[self.outcome].format(label=self.label)}; probability {self.before:.4f}{change}"


class Engine:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings = settings
        self.journal = Journal()
        self._store = store
        # Two pools, so that reports waiting for a stalled Redis cannot hold up mail.
        self._scanners = ThreadPoolExecutor(2, "scan")
        self._learners = ThreadPoolExecutor(16, "learn")

    @classmethod
    def in_memory(cls, settings: Settings) -> "Engine":
        return cls(settings, MemoryStore(settings))

    @classmethod
    @contextmanager
    def open(cls, settings: Settings) -> Iterator["Engine"]:
        """On the configured Redis, with the model as it is now."""
        with connect(settings) as store:
            store.follower.catch_up()
            yield cls(settings, store)

    @property
    def store(self) -> RedisStore:
        if not isinstance(self._store, RedisStore):
            raise Unavailable("a model in memory keeps no records or history")
        return self._store

    # Scoring

    @property
    def replica(self) -> Replica:
        """It may be swapped for another at any time, so read this once for things that must agree."""
        return self._store.replica

    @property
    def tokenizer(self) -> Tokenizer:
        return self.replica.tokenizer

    @property
    def examples(self) -> tuple[int, int]:
        """How many are learned of ham and of spam."""
        ham, spam = self.replica.model.examples
        return ham, spam

    @property
    def missing(self) -> str:
        """The examples still needed before verdicts count, such as "1 more ham"; "" when ready."""
        return status.missing(self.examples, self.settings.model.min_examples)

    def example(self, message: Message) -> Example:
        replica = self.replica
        return Example(mail.identity(message), replica.tokenizer.bag(message), replica.scheme)

    def log_odds(self, example: Example) -> float:
        replica = self.replica
        with replica.lock:
            return replica.model.log_odds(example.bag)

    def explain(self, subject: Message | Example) -> Explanation:
        example = self.example(subject) if isinstance(subject, Message) else subject
        replica = self.replica
        with replica.lock:
            return replica.model.explain(example.bag)

    def classify(
        self, message: Message, envelope: Envelope = _NO_ENVELOPE, can_reject: bool = True
    ) -> Verdict:
        settings, replica = self.settings, self.replica
        bag = replica.tokenizer.bag(message)
        with replica.lock:
            missing = status.missing(replica.model.examples, settings.model.min_examples)
            log_odds = None if missing else replica.model.log_odds(bag)
            recipients = envelope.recipients if replica.personal else ()
            personal = [
                replica.personal.label(settings.users_of(to), bag, replica.model) for to in recipients
            ]
        verdict = settings.rules.judge(message, envelope, log_odds, personal, can_reject)
        verdict.missing, verdict.example = missing, Example(b"", bag, replica.scheme)  # `scan` identifies it
        return verdict

    async def scan(self, message: Message, envelope: Envelope, can_reject: bool) -> Verdict:
        """The verdict on mail in transit. Never raises: a failure is an unscored pass, or a deferral."""
        started = time.perf_counter()
        policy = self.settings.policy
        try:
            if envelope.login and not policy.score_authenticated:
                verdict = Verdict(reasons=("authenticated",))
            elif len(message.raw) <= _INLINE_LIMIT:
                verdict = self.classify(message, envelope, can_reject)
            else:
                work = self._scanners.submit(self.classify, message, envelope, can_reject)
                verdict = await asyncio.wait_for(asyncio.wrap_future(work), policy.scan_timeout)
            if verdict.example:
                for identity in mail.identity_in_steps(message):
                    verdict.example = verdict.example._replace(identity=identity)
                    if not identity:
                        await asyncio.sleep(0)  # in a thread it would fight mail for the interpreter
        except Exception as error:
            expected = isinstance(error, Unavailable | TimeoutError)
            log.error("scoring failed: %s", str(error) or type(error).__name__, exc_info=not expected)
            verdict = self.settings.rules.failed()
        verdict.message, verdict.envelope, verdict.seconds = message, envelope, time.perf_counter() - started
        return verdict

    def conclude(self, verdict: Verdict, via: str, outcome: str, delivered: bool) -> None:
        """Note a scan's end, after the client has its reply."""
        self.journal.note(verdict, via, outcome, delivered, self.settings)

    # Learning

    def learn(self, lessons: Sequence[tuple[Example, bool | None]], reporter: Reporter) -> list[Learned]:
        """A label of None withdraws the reporter's vote; from an admin it forgets the message."""
        uncapped = reporter.rank == Rank.ADMIN or reporter == AUTOMATIC
        cap = math.inf if uncapped else self.settings.learning.daily_cap
        results: list[Learned] = []
        while len(results) < len(lessons):
            # A batch is scored before any of it is learned, so it stays small beside what is known.
            size = max(1, min(sum(self.examples) // 10, self._store.batch_limit))
            batch = lessons[len(results) : len(results) + size]
            scores = [self.log_odds(example) for example, _ in batch]
            ready = not self.missing
            taught = [Lesson(*pair, s if ready else None) for pair, s in zip(batch, scores, strict=True)]
            outcomes = self._store.teach(taught, reporter, cap)
            results += map(Learned, outcomes, (spam for _, spam in batch), map(probability, scores))
        return results

    async def report(
        self, original: Message | Example, spam: bool | None, reporter: Reporter, via: str
    ) -> Learned:
        """Learn one person's report, and log it."""

        def work() -> Learned:
            example = self.example(original) if isinstance(original, Message) else original
            [learned] = self.learn([(example, spam)], reporter)
            learned = learned._replace(after=probability(self.log_odds(example)))
            metrics.reported(via, learned.label, learned.outcome)
            event(
                "report",
                via=via,
                reporter=reporter.name,
                label=learned.label,
                outcome=learned.outcome,
                identity=example.identity.hex(),
                before=f"{learned.before:.4f}",
                after=f"{learned.after:.4f}",
            )
            return learned

        return await asyncio.wrap_future(self._learners.submit(work))

    def rebuild(self, tick: Tick = no_tick, patience: float = PATIENCE) -> None:
        """Replay the ledger, for every node."""
        self.store.follower.rebuild(tick, patience)
        self.store.writer.nudge()

    def undo(
        self,
        reporter: str,
        since: float | None = None,
        identity: bytes | None = None,
        dry_run: bool = False,
        tick: Tick = no_tick,
    ) -> list[history.HistoryRow]:
        """Remove a reporter's votes as if they had never been cast. Returns them."""
        rows = self.history(reporter, since=since, identities=None if identity is None else [identity])
        if not dry_run:
            self._withdraw(rows, tick)
        return rows

    def erase(self, user: str, tick: Tick = no_tick) -> tuple[int, int]:
        """Remove a user's reports, and the records of mail to or from them. Returns the two numbers."""
        records = self.records()
        names = self.settings.users_of(user)
        ids = [
            r.id for r in records if self._involves(names, (*r.recipients, r.sender, mail.address(r.author)))
        ]
        self.store.records.erase(ids)
        self.store.database.forget_spent(names)
        reports = [row for row in self.history(user) if row.rank == Rank.USER]
        self._withdraw(reports, tick)
        return len(reports), len(ids)

    def _withdraw(self, rows: Sequence[history.HistoryRow], tick: Tick) -> None:
        if rows:
            history.withdraw(self.store, rows)
            self.rebuild(tick)

    # What is stored

    def status(self) -> status.Status:
        return status.read(self.store, self.settings)

    def history(
        self,
        reporter: str | None = None,
        spam: bool | None = None,
        since: float | None = None,
        limit: int | None = None,
        identities: Sequence[bytes] | None = None,
    ) -> list[history.HistoryRow]:
        """The ledger's votes, newest first."""
        aliases = self.settings.users_of(reporter or "")

        def wanted(vote: Vote) -> bool:
            # Only a user goes by other names: admin@example.org is not the admin who ran `train`.
            named = reporter in (None, vote.reporter) or (vote.rank == Rank.USER and vote.reporter in aliases)
            return named and spam in (None, vote.spam) and vote.time >= (since or 0)

        return history.rows(self.store, wanted, identities)[:limit]

    def vote(self, identity: bytes, reporter: str) -> bool | None:
        """The label that a user has given a message, if any."""
        rows = self.history(reporter, identities=[identity])
        return next((row.spam for row in rows if row.rank == Rank.USER), None)

    def record(self, id: str) -> Record | None:
        return self.store.records.get(id)

    def recorded_example(self, id: str) -> Example | None:
        record = self.record(id)
        return self.store.records.example(record, self.replica.scheme) if record else None

    def records(self, limit: int | None = None, user: str | None = None) -> list[Record]:
        """Recently scanned mail, newest first; with `user`, only what that user received."""
        if user is None:
            return list(self.store.records.newest(limit))
        return [r for r in self.store.records.newest(None) if self._involves((user,), r.recipients)][:limit]

    def traffic(self) -> dict[int, Counter[str]]:
        return self.store.records.traffic()

    def _involves(self, names: Sequence[str], addresses: Sequence[str]) -> bool:
        return any(name in names for address in addresses for name in self.settings.users_of(address))
