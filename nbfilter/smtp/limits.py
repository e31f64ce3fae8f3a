"""What one listener allows, and the count of what its sessions hold.

At a limit the session that has dawdled longest makes way, so idle or trickling clients cannot shut out
mail. If none has dawdled, the newcomer is deferred.
"""

import ipaddress
import ssl
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

DAWDLING = 10.0  # seconds without finishing a message


@dataclass(frozen=True, slots=True)
class Options:
    hostname: str
    trusted: Callable[[str], bool]  # by IP: who may use XFORWARD, XCLIENT and PROXY
    public: bool = False  # serve untrusted peers too
    queued: bool = False  # the client has accepted this mail, so a 5xx of ours would make it bounce
    proxy_protocol: bool = False  # trusted peers begin with a PROXY header
    tls: ssl.SSLContext | None = None
    timeout: float = 300
    max_size: int = 64 << 20
    max_buffered: int = 256 << 20
    max_recipients: int = 1000
    max_connections: int = 4000
    max_client_connections: int = 20  # from one untrusted address


class Occupant(Protocol):
    held: int  # bytes of the message in hand

    @property
    def waiting(self) -> bool:
        """Whether the next move is the client's."""

    def dismiss(self, reason: str) -> None: ...


class Load:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.sessions: dict[Occupant, float] = {}  # when each began or last finished a message, oldest first
        self.buffered = 0
        self.draining = False
        self._clock = clock
        self._networks: dict[Occupant, str] = {}
        self._per_network: Counter[str] = Counter()

    def enter(self, session: Occupant, limit: int) -> bool:
        if len(self.sessions) >= limit and not self._make_way(session, holding=0):
            return False
        self.sessions[session] = self._clock()
        return True

    def count_client(self, session: Occupant, address: str, limit: int) -> bool:
        """Count an untrusted client. An IPv6 host usually commands a whole /64."""
        network = ipaddress.IPv6Address(address).exploded[:19] if ":" in address else address
        self._networks[session] = network
        self._per_network[network] += 1
        return self._per_network[network] <= limit

    def progress(self, session: Occupant) -> None:
        if self.sessions.pop(session, None) is not None:
            self.sessions[session] = self._clock()

    def hold(self, session: Occupant, size: int, limit: int) -> bool:
        """Account for more of a message, unless there is no room."""
        while self.buffered + size > limit:
            if not self._make_way(session, holding=1):
                return False
        self.buffered += size
        session.held += size
        return True

    def release(self, session: Occupant) -> None:
        self.buffered -= session.held
        session.held = 0

    def leave(self, session: Occupant) -> None:
        self.release(session)
        self.sessions.pop(session, None)
        if (network := self._networks.pop(session, None)) is not None:
            self._per_network[network] -= 1
            if not self._per_network[network]:
                del self._per_network[network]

    def _make_way(self, newcomer: Occupant, holding: int) -> bool:
        cutoff = self._clock() - DAWDLING
        for session, since in self.sessions.items():
            if since > cutoff:
                break
            if session.waiting and session.held >= holding and session is not newcomer:
                session.dismiss("4.3.2 Too busy for a slow client, try again later")
                self.leave(session)
                return True
        return False
