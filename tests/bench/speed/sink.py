"""An SMTP server that drops mail as cheaply as it can, and says in its 250 whether the message was scored.

python -m tests.bench.speed.sink PORT
"""

import asyncio
import sys

import uvloop

END = b"\r\n.\r\n"
REPLIES = {  # it offers what Postfix does
    b"EHLO": b"250-sink\r\n250-PIPELINING\r\n250-SIZE\r\n250-8BITMIME\r\n250-ENHANCEDSTATUSCODES\r\n"
    b"250-DSN\r\n250-SMTPUTF8\r\n250 XFORWARD NAME ADDR PORT PROTO HELO SOURCE\r\n",
    b"DATA": b"354 Go on\r\n",
    b"QUIT": b"221 2.0.0 Bye\r\n",
}


class Sink(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.pending, self.head = transport, b"", None
        transport.write(b"220 sink\r\n")

    def data_received(self, data):
        if len(data) > 100_000:  # or libuv reads megabytes on end, and the proxy gets the blame
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(self.transport.resume_reading)
        self.pending += data
        replies = []
        while True:
            if self.head is None:
                line, found, rest = self.pending.partition(b"\r\n")
                if not found:
                    break
                replies.append(REPLIES.get(line[:4].upper(), b"250 2.0.0 Ok\r\n"))
                self.head = b"" if line.upper() == b"DATA" else None
            else:
                self.head += self.pending[: 1000 - len(self.head)]
                _, found, rest = self.pending.partition(END)
                if not found:
                    self.pending = self.pending[1 - len(END) :]
                    break
                scored = b"X-Spam-Probability" in self.head and b"LEARNING" not in self.head
                replies.append(b"250 2.0.0 Scored\r\n" if scored else b"250 2.0.0 Ok\r\n")
                self.head = None
            self.pending = rest
        self.transport.write(b"".join(replies))


async def main(port):
    server = await asyncio.get_running_loop().create_server(Sink, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
