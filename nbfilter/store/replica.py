"""One process's copy of the model, at a known place in the change stream. No I/O.

Replicas that apply the same changes in the same order reach the same state. A dump of one is both the table
in Redis and a node's snapshot.
"""

import hashlib
import heapq
import json
import struct
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from nbfilter import model
from nbfilter.model import Bag
from nbfilter.model.order import spread
from nbfilter.store.ledger import Change, Entry
from nbfilter.store.personal import Personal
from nbfilter.tokens import Tokenizer

FORMAT = 1
_HEADER = struct.Struct("<4I")  # format; checksum of the rest; sizes of the description and the sketches


class Shape(NamedTuple):
    """The settings that a replica is made with. A change of the first three needs only a replay."""

    kind: str
    bits: int
    smoothing: float | None
    ngram: int
    fields: tuple[str, ...]

    @property
    def tokens(self) -> str:
        return f"model.ngram = {self.ngram} and tokens.fields = {json.dumps(self.fields)}"

    def scheme(self, key: bytes) -> bytes:
        """Names everything that token ids depend on."""
        return hashlib.sha256(key + self.tokens.encode()).digest()[:8]

    def __str__(self) -> str:
        return json.dumps(self)


class Position(NamedTuple):
    """A place in the stream. After a restore or failover an offset can recur; with its nonce it cannot."""

    offset: int = 0  # bytes of changes so far
    nonce: str = ""

    def __str__(self) -> str:
        return f"{self.offset}:{self.nonce}"

    @classmethod
    def parse(cls, text: str) -> "Position":
        offset, _, nonce = text.partition(":")
        return cls(int(offset), nonce)


class Replica:
    def __init__(self, shape: Shape, key: bytes, position: Position, generation: str = "") -> None:
        self.shape = shape
        self.key = key
        self.position = position
        self.generation = generation  # changes with every replay, which gives other weights
        self.stale = 0  # examples unlearned since the replay, whose trace is still in the weights
        self.scheme = shape.scheme(key)
        self.tokenizer = Tokenizer(key, shape.fields, shape.ngram)
        self.model = model.create(shape.kind, shape.bits, shape.smoothing)
        self.personal = Personal()
        self.lock = threading.Lock()  # held for one change or one score

    @property
    def needs_replay(self) -> bool:
        """Whether unlearned examples have left too many traces in the weights, or left them for a day."""
        day_old = time.time() - int(self.generation.partition("-")[0]) > 86400
        return self.stale >= (1 if day_old else max(50, sum(self.model.examples) // 10))

    def apply(self, change: Change) -> None:
        _, before, after = change
        old, new = before.winner, after.winner
        was = old and (old.spam, before.bag, old.rank > 0)
        now = new and (new.spam, after.bag, new.rank > 0)
        with self.lock:
            if old and was != now:
                self.model.forget(Bag.from_bytes(before.bag), old.spam)
                self.stale += 1
            if new and was != now:
                self.model.learn(Bag.from_bytes(after.bag), new.spam, new.origin)
            self.personal.apply(change)

    def replay(self, entries: Mapping[bytes, Entry], tick: Callable[[int, int], None]) -> None:
        """Learn a whole ledger into a new replica. This order defines the weights and the calibration."""
        queues: dict[bool | None, list[tuple[int, bytes]]] = {None: [], False: [], True: []}
        for identity, entry in entries.items():
            queues[entry.label].append(((entry.winner or entry.votes[-1]).order, identity))
        classes = (spread(sorted(queue), len(queue)) for queue in queues.values())
        for done, (_, (_, identity)) in enumerate(heapq.merge(*classes), 1):
            self.apply(Change(identity, Entry(), entries[identity]))
            tick(done, len(entries))

    def dump(self) -> bytes:
        """The caller keeps changes out meanwhile; scoring may go on."""
        about = [str(self.shape), self.key.hex(), str(self.position), self.generation, self.stale]
        parts = (json.dumps(about).encode(), self.personal.dump(), self.model.dump())
        return b"".join((_HEADER.pack(FORMAT, _checksum(parts), len(parts[0]), len(parts[1])), *parts))

    @classmethod
    def load(cls, shape: Shape, data: bytes | bytearray) -> "Replica | None":
        """None if the dump is damaged or was made with other settings."""
        rest = memoryview(data)[_HEADER.size :]
        if not rest:
            return None
        version, checksum, about_size, personal_size = _HEADER.unpack_from(data)
        if version != FORMAT or checksum != _checksum([rest]):
            return None
        made_with, key, position, generation, stale = json.loads(bytes(rest[:about_size]))
        if made_with != str(shape):
            return None
        replica = cls(shape, bytes.fromhex(key), Position.parse(position), generation)
        replica.stale = stale
        replica.personal.load(bytes(rest[about_size : about_size + personal_size]))
        replica.model.load(rest[about_size + personal_size :])
        return replica


def _checksum(parts: Iterable[bytes | memoryview]) -> int:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum
