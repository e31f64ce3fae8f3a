"""The real daemon under floods of connections and bytes: memory stays bounded and ordinary mail flows."""

import resource

import psutil
import pytest

from tests.harness.daemon import Daemon
from tests.harness.samples import ham
from tests.harness.upstream import Dialogue, Upstream

MB = 1 << 20


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with (
        Upstream() as upstream,
        Daemon(tmp_path_factory.mktemp("daemon"), proxy={"upstream": upstream.url}) as daemon,
    ):
        assert daemon.send(ham(0))[0] == 250
        yield daemon


def memory(daemon):
    return sum(child.memory_info().rss for child in psutil.Process(daemon.process.pid).children())


def test_two_thousand_idle_and_trickling_connections(daemon, keep):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], min(8192, limits[1])), limits[1]))
    before = memory(daemon)
    clients = [keep(Dialogue(daemon.port())) for _ in range(2000)]
    for client in clients[:200]:
        assert client.begin("user1@example.org")[-1].startswith("354")
    for number in range(5):
        for client in clients[:1000]:
            client.write(b"x")
        assert daemon.send(ham(number))[0] == 250
    assert memory(daemon) - before < 40 * MB
    assert clients[-1].send(ham(9))[0].startswith("250")


def test_an_endless_command_line(daemon):
    before = memory(daemon)
    with Dialogue(daemon.port()) as client:
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                client.socket.sendall(b"x" * MB)
        assert client.reply() == "500 5.5.2 Line too long"
    assert memory(daemon) - before < 10 * MB
    assert daemon.send(ham(1))[0] == 250


@pytest.mark.parametrize("block", [b"x" * MB, (b"x" * 62 + b"\r\n") * (MB // 64)], ids=["one line", "lines"])
def test_a_gigabyte_of_data(daemon, block):
    before = peak = memory(daemon)
    with Dialogue(daemon.port()) as client:
        client.begin("user1@example.org")
        for sent in range(1024):
            client.socket.sendall(block)
            if not sent % 16:
                peak = max(peak, memory(daemon))
                assert daemon.send(ham(sent))[0] == 250
        assert client.say("\r\n.").startswith("552 5.3.4")
        assert client.send(ham(1))[0].startswith("250")
    assert peak - before < 80 * MB  # max_message_size is 64 MB
