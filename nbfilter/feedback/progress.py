"""What a watcher has already dealt with, kept in SQLite so that a restart neither repeats nor skips.

It holds no mail: only each message's key in its folder, and a digest by which it is known
again after a move or a rebuilt folder. A note is written after the lesson, so a crash between the two
repeats a report, which changes nothing.
"""

import hashlib
import sqlite3
import time
from collections.abc import Collection, Mapping
from pathlib import Path

_REMEMBER = 30 * 86400  # seconds that a message is known after it was last in a watched folder
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS seen (folder, key, mark, digest, PRIMARY KEY (folder, key)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS seen_digests ON seen (digest) WHERE digest IS NOT NULL;
CREATE TABLE IF NOT EXISTS known (digest PRIMARY KEY, state, time) WITHOUT ROWID;
"""


def digest(raw: bytes) -> bytes:
    """Unlike a message's identity, this covers the trace lines, which tell two deliveries apart."""
    return hashlib.blake2b(raw.translate(None, b"\r\n"), digest_size=16).digest()


class Progress:
    def __init__(self, state_dir: Path, name: str) -> None:
        folder = state_dir / "watch"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._db = sqlite3.connect(folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.sqlite")
        self._db.executescript(_SCHEMA)

    @property
    def started(self) -> bool:
        """Whether the whole mailbox has been looked at once."""
        return bool(self._db.execute("PRAGMA user_version").fetchone()[0])

    def start(self) -> None:
        self._db.execute("PRAGMA user_version = 1")

    def seen(self, folder: str) -> dict[str, bool | None]:
        rows = self._db.execute("SELECT key, mark FROM seen WHERE folder = ?", (folder,))
        return {key: None if mark is None else bool(mark) for key, mark in rows}

    def state(self, digest: bytes) -> str:
        row = self._db.execute("SELECT state FROM known WHERE digest = ?", (digest,)).fetchone()
        return row[0] if row else ""

    def note(self, folder: str, key: str, mark: bool | None, digest: bytes, state: str) -> None:
        with self._db:
            self._db.execute("REPLACE INTO seen VALUES (?, ?, ?, ?)", (folder, key, mark, digest))
            if state:
                self._db.execute("REPLACE INTO known VALUES (?, ?, ?)", (digest, state, time.time()))

    def note_unread(self, folder: str, marks: Mapping[str, bool | None]) -> None:
        with self._db:
            rows = ((folder, key, mark) for key, mark in marks.items())
            self._db.executemany("REPLACE INTO seen VALUES (?, ?, ?, NULL)", rows)

    def drop(self, folder: str, keys: Collection[str]) -> None:
        """Forget that messages were in a folder, and altogether those that left long ago."""
        if not keys:
            return
        now, rows = time.time(), [(folder, key) for key in keys]
        with self._db:
            leaving = "SELECT digest FROM seen WHERE folder = ? AND key = ?"
            self._db.executemany(f"UPDATE known SET time = {now} WHERE digest = ({leaving})", rows)
            self._db.executemany("DELETE FROM seen WHERE folder = ? AND key = ?", rows)
            self._db.execute(
                "DELETE FROM known WHERE time < ? AND NOT EXISTS "
                "(SELECT 1 FROM seen WHERE seen.digest = known.digest)",
                (now - _REMEMBER,),
            )

    def close(self) -> None:
        self._db.close()
