"""Send numbered mail through the real daemon while a worker, Redis and the upstream are killed in turn.

    python -m tests.bench.soak [--messages 100000] [--connections 200]

Clients retry as a mail server would. Exits non-zero if an acknowledged message is missing or altered, if one
was bounced, or if memory grew in the worker that is never killed.
"""

import argparse
import collections
import contextlib
import hashlib
import itertools
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from tests.harness import samples
from tests.harness.daemon import Daemon
from tests.harness.servers import RedisServer, free_port, wait_for_port, wait_until
from tests.harness.upstream import Dialogue, Upstream

SECONDS_BETWEEN_KILLS = 3
DOWNTIME = 0.5
MAX_GROWTH = 1.1  # of the last quarter's memory over the second's; the first fills the caches


def message(number):
    """About 5 KB with leading dots and 8-bit text; one in a thousand is 1 MB."""
    lines = 20_000 if number % 1000 == 999 else 90
    filler = f".{number}: Grüße, and some more words to fill the line\r\n".encode() * lines
    return b"X-Number: %d\r\n" % number + (samples.ham if number % 2 else samples.spam)(number) + filler


def fingerprint(raw):
    """The number, and a digest of everything after the headers that the proxy put in front."""
    raw = raw[raw.index(b"X-Number: ") :]
    return int(raw[10 : raw.index(b"\r")]), hashlib.sha256(raw).hexdigest()


def sink(port, path):
    """The upstream. It writes each message down before its 250, where kill -9 cannot take it back."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def write(mail):
        os.write(file, "{} {}\n".format(*fingerprint(mail.raw)).encode())

    Upstream(port=port, store=write)
    threading.Event().wait()


class Sink:
    def __init__(self, path):
        self.port, self.path = free_port(), path

    def start(self):
        self.process = multiprocessing.get_context("spawn").Process(target=sink, args=(self.port, self.path))
        self.process.start()
        wait_for_port(self.port)
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.join()

    __enter__, __exit__ = start, kill


def client(port, numbers, outcomes):
    """Send until the numbers run out, noting (number, first digit of the reply) for each attempt."""
    number = next(numbers, None)
    failing_since = time.monotonic()
    while number is not None:
        with contextlib.suppress(OSError, StopIteration), Dialogue(port) as dialogue:
            while number is not None:
                kind = dialogue.send(message(number))[0][:1]
                outcomes.append((number, kind))
                if kind not in ("2", "5"):
                    time.sleep(0.2)
                    break
                number, failing_since = next(numbers, None), time.monotonic()
        assert time.monotonic() - failing_since < 120, f"message {number} cannot be sent"


def workers(daemon):
    """The daemon's children that hold a client's connection."""
    return [
        child
        for child in psutil.Process(daemon.process.pid).children()
        if child.status() != psutil.STATUS_ZOMBIE
        and any(c.raddr and c.laddr.port == daemon.port() for c in child.net_connections())
    ]


def soak(folder, count, connections):
    outcomes, memory, kills = [], [], collections.Counter()
    with RedisServer(folder / "redis") as redis, Sink(folder / "received") as upstream:
        proxy = {"upstream": f"smtp://127.0.0.1:{upstream.port}"}
        daemon = Daemon(folder / "daemon", workers=2, proxy=proxy, redis={"url": redis.url}).train()
        with daemon, ThreadPoolExecutor(connections) as threads:
            numbers = iter(range(count))
            clients = [threads.submit(client, daemon.port(), numbers, outcomes) for _ in range(connections)]
            survivor = wait_until(lambda: workers(daemon))[0]
            victims = itertools.cycle({"worker": None, "Redis": redis, "upstream": upstream}.items())
            while wait(clients, SECONDS_BETWEEN_KILLS).not_done:
                memory.append(survivor.memory_info().rss / 2**20)
                name, server = next(victims)
                if server:
                    server.kill()
                    time.sleep(DOWNTIME)
                    server.start()
                    kills[name] += 1
                elif others := [worker for worker in workers(daemon) if worker != survivor]:
                    others[0].kill()
                    kills[name] += 1
            for finished in clients:
                finished.result()
            assert "Traceback" not in daemon.log(), daemon.log().partition("Traceback")[2][:2000]
    return outcomes, memory, kills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--connections", type=int, default=200)
    options = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        outcomes, memory, kills = soak(Path(name), options.messages, options.connections)
        received = [line.split() for line in Path(name, "received").read_text().splitlines()]
    seconds = time.monotonic() - started

    arrived = {int(number) for number, _ in received}
    acknowledged = {number for number, kind in outcomes if kind == "2"}
    faults = {
        "missing": len(acknowledged - arrived),
        "altered": sum(digest != fingerprint(message(int(number)))[1] for number, digest in received),
        "bounced": sum(kind == "5" for _, kind in outcomes),
    }
    quarters = [max(memory[len(memory) * n // 4 : len(memory) * (n + 1) // 4], default=0) for n in range(4)]
    print(f"{len(acknowledged)} of {options.messages} acknowledged in {seconds:.0f} s; kills: {dict(kills)}")
    print(f"{faults}; duplicates: {len(received) - len(arrived)}")
    print(f"deferred: {sum(kind == '4' for _, kind in outcomes)}")
    print("peak MB of the surviving worker, by quarter:", ", ".join(f"{size:.0f}" for size in quarters))
    sys.exit(any(faults.values()) or 0 < quarters[1] * MAX_GROWTH < quarters[3])


if __name__ == "__main__":
    main()
