"""Serve SMTP and LMTP on a socket, and stop without cutting a message short."""

import asyncio
import socket
from collections.abc import Callable
from typing import cast

from nbfilter.smtp.handler import Handler
from nbfilter.smtp.limits import Load, Options
from nbfilter.smtp.session import Session


class Server:
    def __init__(self, listener: asyncio.Server, load: Load) -> None:
        self._listener = listener
        self.load = load

    async def drain(self, timeout: float) -> None:
        """Stop accepting, dismiss idle clients, and give transactions `timeout` seconds to finish."""
        self._listener.close()
        self.load.draining = True
        sessions = cast(list[Session], list(self.load.sessions))
        for session in sessions:
            if session.waiting and not session.in_transaction:
                session.dismiss("4.3.2 Shutting down, try again later")
        if tasks := [session.task for session in sessions]:
            await asyncio.wait(tasks, timeout=timeout)
            for session in sessions:
                session.dismiss("4.3.2 Shutting down, try again later")
                session.task.cancel()
            await asyncio.wait(tasks)


async def serve(
    sock: socket.socket, make_handler: Callable[[], Handler], options: Callable[[], Options]
) -> Server:
    """Start serving a bound socket. Both callables are called for each new connection."""
    loop = asyncio.get_running_loop()
    load = Load(loop.time)
    listener = await loop.create_server(
        lambda: Session(loop, make_handler(), options(), load), sock=sock, backlog=socket.SOMAXCONN
    )
    return Server(listener, load)
