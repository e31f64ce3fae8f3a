"""The connections of the milter and spamd: who may connect, how many, for how long, holding how much.

Whatever goes wrong costs one connection. Its peer gets a refusal in its own protocol, which a mail server
takes as "try later" or "pass unscored", and the log gets the cause.
"""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Coroutine
from typing import Any, Generic, Protocol, TypeVar, cast

from nbfilter.errors import NbfilterError, Unavailable
from nbfilter.settings import trusted
from nbfilter.settings.adapters import Adapter

logger = logging.getLogger(__name__)

_ORDINARY_MAIL = 256 << 10  # exempt from max_buffered, so that a few huge messages cannot stop the rest
_LINGER = 10  # seconds a refused peer has to finish sending; closing earlier would destroy the refusal

Event = TypeVar("Event", covariant=True)


class Parser(Protocol[Event]):
    """A framing, free of I/O: bytes in, events out, NbfilterError for bad input."""

    @property
    def held(self) -> int:
        """Bytes kept in memory; 0 between messages."""

    def feed(self, data: bytes) -> None:
        """Take bytes from the peer, or b"" for the end of its input."""

    def next_event(self) -> Event | None:
        """None until more bytes come."""


class Listener:
    """Serves one socket. `connect` makes the Connection for each peer."""

    def __init__(self, name: str, limits: Callable[[], Adapter]) -> None:
        self.name = name
        self.limits = limits
        self.loop = asyncio.get_running_loop()
        self.connections: set[Connection[Any]] = set()
        self.tasks: set[asyncio.Task[None]] = set()
        self.buffered = 0

    async def start(self, sock: socket.socket, connect: Callable[[], asyncio.Protocol]) -> None:
        self._server = await self.loop.create_server(connect, sock=sock, backlog=socket.SOMAXCONN)
        self._sweep()

    async def drain(self, timeout: float) -> None:
        """Stop accepting, finish the messages in hand, and close."""
        self._server.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.connections or self.tasks:
                    await asyncio.sleep(0.05)  # first, so that a peer just accepted can begin its message
                    for connection in list(self.connections):
                        connection.close_if_idle()
        self._sweeper.cancel()
        for connection in list(self.connections):
            connection.transport.abort()

    def _sweep(self) -> None:
        """One timer for all connections costs less than one reset at every read."""
        now = self.loop.time()
        for connection in [connection for connection in self.connections if connection.deadline < now]:
            connection.expire()
        self._sweeper = self.loop.call_later(min(1, self.limits().timeout), self._sweep)


class Connection(asyncio.Protocol, Generic[Event]):
    """Hands one peer's events to `handle`, in order and one at a time."""

    transport: asyncio.Transport
    peer: str  # an IP, or "" on a unix socket

    def __init__(self, listener: Listener, parser: Parser[Event]) -> None:
        self.listener = listener
        self.limits = listener.limits()
        self.parser: Parser[Event] | None = parser  # None once refused: the rest of the input is dropped
        self.deadline = listener.loop.time() + self.limits.timeout
        self._held = 0
        self._working = self._clogged = self._ended = False

    def handle(self, event: Event) -> Coroutine[Any, Any, None] | None:  # type: ignore[misc]
        """Answer an event now, or return the work that will."""
        raise NotImplementedError

    def refusal(self, error: NbfilterError) -> bytes:
        """The error as this protocol says it."""
        raise NotImplementedError

    def send(self, *chunks: bytes | memoryview) -> bool:
        """Write, unless the peer has left."""
        if self.transport.is_closing() or self.parser is None:
            return False
        self.transport.writelines(chunks)
        return True

    def drop_input(self) -> None:
        self.parser = None
        self._account(0)

    def close_if_idle(self) -> None:
        if not self._working and not self._held:
            self.transport.close()

    def expire(self) -> None:
        if self._working:  # the peer is waiting for us, and the work has its own time limits
            return
        self._refuse(Unavailable(f"timed out: nothing came for {self.limits.timeout:g} seconds"))
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        name = transport.get_extra_info("peername", None)
        self.peer = name[0] if isinstance(name, tuple) else "unknown" if name is None else ""
        if not trusted(self.peer, self.limits.trusted_networks):
            self._refuse(NbfilterError(f"{self.peer} is not in {self.listener.name}.trusted_networks"))
            self.transport.close()
        elif len(self.listener.connections) >= self.limits.max_connections:
            self._refuse(Unavailable(f"too many connections; see {self.listener.name}.max_connections"))
            self.transport.close()
        else:
            self.listener.connections.add(self)

    def data_received(self, data: bytes) -> None:
        if self.parser:
            self.deadline = self.listener.loop.time() + self.limits.timeout
            self.parser.feed(data)
            if data and (self._working or self._clogged):
                self.transport.pause_reading()  # not sooner: it takes system calls, and few peers run ahead
        self._advance()

    def eof_received(self) -> bool:
        self._ended = True
        self.data_received(b"")
        return True  # spamc and Exim close their half, then wait for the answer

    def pause_writing(self) -> None:
        self._clogged = True

    def resume_writing(self) -> None:
        self._clogged = False
        self._resume()

    def connection_lost(self, exc: Exception | None) -> None:
        self.listener.connections.discard(self)
        self.drop_input()

    def _advance(self) -> None:
        try:
            while self.parser and not (self._working or self._clogged or self.transport.is_closing()):
                event = self.parser.next_event()
                self._account(self.parser.held)
                if event is None:
                    break
                if work := self.handle(event):
                    self._working = True
                    self.listener.tasks.add(self.listener.loop.create_task(self._work(work)))
        except Exception as error:
            self._refuse(error)
        if self._ended and not (self._working or self._clogged):
            self.transport.close()

    async def _work(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            self._refuse(error)
        finally:
            self.listener.tasks.discard(cast(asyncio.Task[None], asyncio.current_task()))
        self._working = False
        self._resume()

    def _resume(self) -> None:
        if self.parser:
            self.deadline = self.listener.loop.time() + self.limits.timeout
        if not self.transport.is_closing():
            if not self._ended:
                self.transport.resume_reading()
            self._advance()

    def _account(self, held: int) -> None:
        growth, self._held = held - self._held, held
        self.listener.buffered += growth
        if growth > 0 and held > _ORDINARY_MAIL:
            others = self.listener.buffered - held  # alone, a message of the greatest size always fits
            if others and self.listener.buffered > self.limits.max_buffered:
                raise Unavailable(f"too much mail in progress; see {self.listener.name}.max_buffered")

    def _refuse(self, error: Exception) -> None:
        expected = isinstance(error, NbfilterError)
        if self.parser or not expected:
            logger.warning(
                "%s: closing the connection from %s: %s",
                self.listener.name,
                self.peer or "the unix socket",
                error,
                exc_info=None if expected else error,
            )
        if self.send(
            self.refusal(error if isinstance(error, NbfilterError) else Unavailable("internal error"))
        ):
            self.transport.write_eof()
        self.drop_input()
        self.deadline = self.listener.loop.time() + _LINGER
