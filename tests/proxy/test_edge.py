"""On port 25, before a mail server that would relay anything for us."""

import re

import pytest

from nbfilter import settings
from nbfilter.errors import NbfilterError
from nbfilter.proxy import check
from tests.harness.proxy import Proxy
from tests.harness.samples import ham
from tests.harness.upstream import EXTENSIONS, XCLIENT, Upstream

EDGE = {
    "placement": "edge",
    "local_domains": ["Example.org", "bücher.example"],
    "trusted_networks": ["127.0.0.1"],
    "hostname": "edge.example.org",
}
OUTSIDE = "127.0.0.2"


@pytest.fixture
def proxy(keep, upstream):
    return keep(Proxy(upstream, **EDGE))


@pytest.mark.parametrize("source", [OUTSIDE, "127.0.0.1"])
def test_foreign_recipients_never_reach_the_upstream(keep, proxy, upstream, source):
    foreign = [
        "a@example.net",
        "a%example.net@example.org",
        "example.net!a@example.org",
        "a@example.net@example.org",
        '"a@example.net"@example.org',
        '"a@example.net"',
        '"a@example.org"@example.net',
        "a\\@example.org",
        "@example.org:a@example.net",
        "@example.net:a@example.org",
        "a@example.net (@example.org)",
        "<a@example.net> @example.org",
        "a@sub.example.org",
        "a@example.org.example.net",
        "a@ｅxample.org",
        "a@[127.0.0.1]",
        "@example.org",
        "a",
    ]
    client = keep(proxy.connect(source=source))
    assert set(client.begin(*foreign)[1:-1]) == {"554 5.7.1 Relay access denied"}
    assert {client.say(f"RCPT TO:<{address}>")[:3] for address in foreign} == {"554"}
    assert not any(command.startswith("RCPT") for command in upstream.commands)


def test_local_recipients_pass(keep, proxy):
    local = [
        "A+b@EXAMPLE.org",
        '"a b"@example.org.',
        "Postmaster",
        "a@bücher.example",
        "a@xn--bcher-kva.example",
    ]
    assert {reply[:3] for reply in keep(proxy.connect(source=OUTSIDE)).begin(*local)} == {"250", "354"}


def test_a_stranger_cannot_claim_another_identity(keep, proxy):
    client = keep(proxy.connect(source=OUTSIDE))
    assert "XCLIENT" not in client.offers and "XFORWARD" not in client.offers
    assert client.say("XCLIENT ADDR=127.0.0.1 LOGIN=user1").startswith("550")
    assert client.say("XFORWARD ADDR=127.0.0.1").startswith("550")
    assert client.send(ham(1), "spam@example.org")[0].startswith("550")


def test_a_received_header_names_the_client_whatever_it_claims(keep, proxy, upstream):
    keep(proxy.connect("EHLO x (localhost [127.0.0.1]) by y", source=OUTSIDE)).send(ham(1))
    assert re.match(
        rb"Received: from [^ ()]+ \(unknown \[127\.0\.0\.2\]\) by edge\.example\.org \(nbfilter\) "
        rb"with ESMTP id \w+; \w{3}, .{26}\r\nX-Spam-Flag: NO\r\n",
        upstream.received[0].raw,
    )


def test_the_size_offered_leaves_room_for_that_header(keep):
    assert "SIZE 8976\r\n" in keep(keep(Proxy(keep(Upstream(["SIZE 10000"])), **EDGE)).connect()).offers


def test_a_loop_is_ended(proxy):
    hop = b"Received: from a.example by b.example; Sat, 1 Jan 2000 00:00:00 +0000\n"
    assert proxy.send(hop * 50 + ham(1)).startswith("250")
    assert proxy.send(hop * 51 + ham(1)).startswith("554 5.4.6")


@pytest.mark.parametrize(
    ("forwarding", "word"), [("auto", "XCLIENT"), ("xclient", "XCLIENT"), ("proxy", "PROXY")]
)
def test_a_connection_that_speaks_for_one_client_never_serves_another(keep, forwarding, word):
    upstream = keep(Upstream([*EXTENSIONS, XCLIENT]))
    proxy = keep(Proxy(upstream, forward_client=forwarding, **EDGE))
    first, second = keep(proxy.connect(source=OUTSIDE)), keep(proxy.connect(source="127.0.0.3"))
    for client in (first, second, first):
        client.send(ham(1))
    for mail, address in zip(upstream.received, [OUTSIDE, "127.0.0.3", OUTSIDE], strict=True):
        [introduction] = [command for command in mail.dialogue if command.startswith(word)]
        assert address in introduction and "EHLO client.example.net" in mail.dialogue
    assert upstream.received[2].dialogue.count("DATA") == 2


def test_without_local_domains_an_upstream_that_cannot_be_told_gets_nothing(keep, upstream):
    proxy = keep(Proxy(upstream, placement="edge", forward_client="xclient"))
    assert proxy.send(ham(1), "a@example.net").startswith("451")
    assert not any(command.startswith("MAIL") for command in upstream.commands)


def test_connections_and_errors_are_limited_for_each_stranger(keep, upstream):
    proxy = keep(Proxy(upstream, max_client_connections=2, **EDGE))
    clients = [
        keep(proxy.connect(source=source)) for source in [OUTSIDE] * 3 + ["127.0.0.3"] + ["127.0.0.1"] * 3
    ]
    assert [client.greeting[:3] for client in clients] == ["220", "220", "421", "220", "220", "220", "220"]
    clients[0].write(b"WHAT\r\n" * 60)
    assert list(iter(clients[0].reply, ""))[-1] == "421 4.7.0 Too many errors"
    assert keep(proxy.connect(source=OUTSIDE)).greeting.startswith("220")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"placement": "edge"}, "open relay"),
        ({"placement": "edge", "forward_client": "xforward"}, "open relay"),
        ({"listen": "0.0.0.0:10026"}, "would loop"),
        ({"upstream": "smtp://localhost:10025"}, "would loop"),
        ({"listen": "localhost:10026"}, "would loop"),
        ({"upstream": "127.0.0.1:10026"}, "proxy.upstream.*must be like"),
        ({"upstream": "smtp://127.0.0.1:99999"}, "out of range"),
        ({"tls_certificate": "missing.pem"}, "missing.pem: No such file"),
        ({"tls_certificate": __file__}, "must be a PEM chain"),
        ({"upstream": "smtps://localhost", "upstream_ca": __file__}, "proxy.upstream_ca"),
    ],
)
def test_unsafe_or_unusable_settings_stop_the_start(keys, complaint):
    with pytest.raises(NbfilterError, match=complaint):
        check(
            settings.build(
                {"proxy": {"upstream": "smtp://127.0.0.1:10026", "placement": "before-queue", **keys}}
            )
        )
