"""Read a load balancer's PROXY header, version 1 or 2, with aiosmtpd's parser.

A missing or malformed header raises ConnectionError: without it every client would pass for the balancer.
"""

from ipaddress import IPv4Address, IPv6Address

from aiosmtpd.proxy_protocol import V2_CMD, get_proxy

from nbfilter.smtp.arguments import UNKNOWN
from nbfilter.smtp.handler import Client
from nbfilter.smtp.wire import Wire

TIMEOUT = 5


async def read(wire: Wire, client: Client) -> Client:
    header = await get_proxy(_Reader(wire))
    if not header:
        raise ConnectionError(f"bad PROXY header: {header.error}")
    if header.command == V2_CMD.LOCAL or not isinstance(header.src_addr, IPv4Address | IPv6Address):
        return client._replace(address=UNKNOWN, port=0)
    source, server = (
        str(getattr(ip, "ipv4_mapped", None) or ip) for ip in (header.src_addr, header.dst_addr)
    )
    return client._replace(address=source, port=header.src_port or 0, server=(server, header.dst_port or 0))


class _Reader:
    """The three calls of a stream reader that the parser makes."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.deadline = wire.loop.time() + TIMEOUT

    async def readexactly(self, n: int = 0) -> bytes:
        while len(self.wire.incoming) < n:
            await self.wire.receive(self.deadline)
        data = bytes(self.wire.incoming[:n])
        del self.wire.incoming[:n]
        return data

    read = readexactly

    async def readuntil(self, separator: bytes = b"\n") -> bytes:
        return await self.wire.read_line(TIMEOUT)
