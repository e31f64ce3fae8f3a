"""A Maildir in the place of the next mail server. The 250 follows the fsync; a failed write is a 451."""

import asyncio
import logging
import pathlib
from collections.abc import Iterable, Mapping, Sequence

from nbfilter import mailboxes
from nbfilter.smtp import Client, Handler, Path, Reply
from nbfilter.telemetry import metrics

logger = logging.getLogger(__name__)

_OK = Reply(250, "2.1.0 OK")


class Maildir:
    """Stands in for an smtp.Delivery. One copy is stored, whatever the recipients."""

    size_limit = 0

    def __init__(self, path: str) -> None:
        self._path = pathlib.Path(path)
        self.folder = ""
        self._recipients = 0

    async def extensions(self) -> Mapping[str, str]:
        return await Handler().extensions()

    async def start(self, client: Client, sender: Path, recipients: Sequence[Path]) -> list[Reply]:
        self._recipients = len(recipients)
        return [_OK] * (1 + len(recipients))

    async def add(self, recipient: Path) -> Reply:
        self._recipients += 1
        return _OK

    async def commit(self, chunks: Iterable[bytes | memoryview]) -> list[Reply]:
        return [await self.store(chunks)] * self._recipients

    async def store(self, chunks: Iterable[bytes | memoryview]) -> Reply:
        try:
            await asyncio.to_thread(mailboxes.deliver, self._path, chunks, self.folder)
        except OSError as error:
            logger.error("cannot deliver to %s: %s", self._path, error)
            metrics.upstream_error("maildir")
            return Reply(451, "4.3.0 The message cannot be stored, try again later")
        return Reply(250, f"2.0.0 Delivered to {self.folder[1:] or 'INBOX'}")

    def abort(self) -> None:
        """Nothing is held open."""

    close = abort
