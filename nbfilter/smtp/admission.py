"""Find out who has connected, from the socket or a load balancer's PROXY header, and whether to serve them.

A missing or malformed header ends the connection: without it every client would pass for the balancer.
"""

from ipaddress import IPv4Address, IPv6Address

from aiosmtpd.proxy_protocol import V2_CMD, get_proxy

from nbfilter.smtp.arguments import UNKNOWN, plain_ip
from nbfilter.smtp.handler import Client, Reply
from nbfilter.smtp.limits import Load, Occupant, Options
from nbfilter.smtp.wire import Wire

PROXY_TIMEOUT = 5


class TurnedAway(Exception):
    def __init__(self, client: Client, reason: str) -> None:
        super().__init__(f"turning away {client.address or 'a local client'}: {reason}")
        self.reply = Reply(421, reason)


async def admit(wire: Wire, occupant: Occupant, options: Options, load: Load) -> Client:
    peer, port = _endpoint(wire.socket.get_extra_info("peername"))
    client = Client(peer, peer=peer, port=port, server=_endpoint(wire.socket.get_extra_info("sockname")))
    if options.proxy_protocol and options.trusted(peer):
        client = await _read_proxy_header(wire, client)
    if not options.trusted(client.address):
        if not options.public:
            raise TurnedAway(client, "4.7.0 Your address is not in trusted_networks")
        if not load.count_client(occupant, client.address, options.max_client_connections):
            raise TurnedAway(client, "4.7.0 Too many connections from your address")
    if not load.enter(occupant, options.max_connections):
        raise TurnedAway(client, "4.3.2 Too many connections, try again later")
    return client


def _endpoint(name: object) -> tuple[str, int]:
    if isinstance(name, tuple):
        return plain_ip(name[0]), name[1]
    return "" if isinstance(name, str | bytes) else UNKNOWN, 0  # None: the peer has already left


async def _read_proxy_header(wire: Wire, client: Client) -> Client:
    header = await get_proxy(_Reader(wire))
    if not header:
        raise TurnedAway(client, "4.5.1 A PROXY header must come first")
    if header.command == V2_CMD.LOCAL or not isinstance(header.src_addr, IPv4Address | IPv6Address):
        return client._replace(address=UNKNOWN, port=0)
    source, server = (
        str(getattr(ip, "ipv4_mapped", None) or ip) for ip in (header.src_addr, header.dst_addr)
    )
    return client._replace(address=source, port=header.src_port or 0, server=(server, header.dst_port or 0))


class _Reader:
    """The three calls of a stream reader that aiosmtpd's parser makes."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.deadline = wire.loop.time() + PROXY_TIMEOUT

    async def readexactly(self, n: int = 0) -> bytes:
        while len(self.wire.incoming) < n:
            await self.wire.receive(self.deadline)
        data = bytes(self.wire.incoming[:n])
        del self.wire.incoming[:n]
        return data

    read = readexactly

    async def readuntil(self, separator: bytes = b"\n") -> bytes:
        return await self.wire.read_line(PROXY_TIMEOUT)
