import random
import tracemalloc
import zlib

import pytest

from nbfilter.spamd import protocol
from nbfilter.spamd.protocol import Parser, Refusal, Request, Status
from tests.harness.adapters import spamd_request

RAW = b"Subject: hello\r\n\r\n8-bit \xff, \0 and\n\nempty lines\r\n"
PACKED = zlib.compress(RAW)
REQUESTS = [
    spamd_request("CHECK", RAW, User="user1"),
    spamd_request("PROCESS", PACKED, Compress="zlib"),
    spamd_request("SYMBOLS", RAW) + b"\r\n",  # some clients add a line end that they do not count
    b"REPORT SPAMC/1.2\nuser:user1\n\n" + RAW,
    b"PROCESS SPAMC/1.0\r\n" + RAW,
]


def parse(data, sizes=None, max_size=1000, close=True):
    parser, position = Parser(max_size), 0
    while position < len(data):
        size = sizes() if sizes else len(data)
        parser.feed(data[position : position + size])
        position += size
        if request := parser.next_event():
            return request
    if close:
        parser.feed(b"")
    return parser.next_event()


@pytest.mark.parametrize("data", REQUESTS)
def test_the_message_comes_out_however_bytes_are_split(data):
    whole = parse(data)
    assert whole.message == RAW
    assert parse(data, lambda: 1) == whole
    rng = random.Random(1)
    assert all(parse(data, lambda: rng.randint(1, 30)) == whole for _ in range(50))


@pytest.mark.parametrize("data", [REQUESTS[0], b"PING SPAMC/1.5\r\n\r\n", b"PING SPAMC/1.2\r\n"])
def test_a_request_of_known_length_does_not_wait_for_the_client_to_close(data):
    assert parse(data, close=False).method == data.split()[0].decode()


def test_a_connection_that_says_nothing_is_no_error():
    assert parse(b"") is None


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", Status.EX_PROTOCOL, "not a spamd request"),
        (b"EAT SPAMC/1.5\r\n\r\n", Status.EX_PROTOCOL, "not a spamd request"),
        (b"CHECK SPAMC/1.5\r\nUser\r\n\r\n", Status.EX_PROTOCOL, "not a header"),
        (b"CHECK SPAMC/1.5\r\nUser: x", Status.EX_PROTOCOL, "ended before"),
        (b"C" * 9000, Status.EX_PROTOCOL, "longer than 8192"),
        (b"CHECK SPAMC/1.5\r\n" + b"A: b\r\n" * 2000, Status.EX_PROTOCOL, "longer than 8192"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", Status.EX_PROTOCOL, "not a number"),
        (spamd_request("CHECK", RAW)[:-3], Status.EX_PROTOCOL, "3 bytes short"),
        (spamd_request("CHECK", RAW, Compress="xz"), Status.EX_PROTOCOL, "must be zlib"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 1001\r\n\r\n", Status.EX_DATAERR, "max_message_size"),
        (b"CHECK SPAMC/1.5\r\n\r\n" + b"x" * 1001, Status.EX_DATAERR, "max_message_size"),
        (spamd_request("CHECK", RAW, Compress="zlib"), Status.EX_DATAERR, "not zlib data"),
        (spamd_request("CHECK", PACKED[:-5], Compress="zlib"), Status.EX_DATAERR, "does not end"),
        (spamd_request("CHECK", PACKED + b"more", Compress="zlib"), Status.EX_DATAERR, "does not end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("sizes", [None, lambda: 1], ids=["whole", "bytewise"])
def test_bad_input_is_named(data, status, cause, sizes):
    with pytest.raises(Refusal, match=cause) as raised:
        parse(data, sizes)
    assert raised.value.status == status


def test_decompression_stops_at_the_size_limit():
    request = spamd_request("CHECK", zlib.compress(bytes(50 << 20)), Compress="zlib")
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match="max_message_size"):
            parse(request, max_size=1 << 20)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_damaged_requests_give_a_request_or_a_clear_error():
    rng, completed, refused = random.Random(2), 0, 0
    for _ in range(10_000):
        data = bytearray(rng.choice(REQUESTS))
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            data[start : start + rng.choice([0, 1, 5])] = rng.choice(
                [b"\n", b":", b"9", b"", rng.randbytes(1)]
            )
        try:
            completed += isinstance(parse(bytes(data), lambda: rng.randint(1, 50)), Request)
        except Refusal as error:
            refused += protocol.refuse(error.status, str(error)).count(b"\n") == 1
    assert completed + refused == 10_000
    assert completed > 1000 and refused > 1000


@pytest.mark.parametrize(
    ("method", "revision", "expected"),
    [
        ("CHECK", 5, b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; 7.0 / 5.0\r\n\r\nbody"),
        ("REPORT", 5, b"SPAMD/1.1 0 EX_OK\r\nContent-length: 4\r\nSpam: True ; 7.0 / 5.0\r\n\r\nbody"),
        ("REPORT", 2, b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; 7.0 / 5.0\r\n\r\nbody"),
        ("PROCESS", 2, b"SPAMD/1.1 0 EX_OK\r\nContent-length: 4\r\n\r\nbody"),
        ("PROCESS", 0, b"SPAMD/1.0 0 EX_OK\r\nbody"),
    ],
)
def test_answers_suit_the_clients_version(method, revision, expected):
    assert b"".join(protocol.scanned(Request(method, revision, {}), True, 7, 5, [b"bo", b"dy"])) == expected


@pytest.mark.parametrize(
    "headers", [{}, {"set": "local"}, {"set": "remote"}, {"set": "local", "remove": "local"}]
)
def test_a_tell_must_say_what_to_do(headers):
    with pytest.raises(Refusal, match="TELL needs"):
        protocol.label(Request("TELL", 5, headers))
