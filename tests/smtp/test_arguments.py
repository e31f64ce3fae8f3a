import random

import pytest

from nbfilter.smtp import Client, Reply, arguments


@pytest.mark.parametrize(
    ("argument", "address", "parameters"),
    [
        ("FROM:<>", "", ""),
        ("from: <a@example.org>  SIZE=1 Ret=Hdrs", "a@example.org", "SIZE=1 Ret=Hdrs"),
        ("FROM:a@example.org BODY=8BITMIME", "a@example.org", "BODY=8BITMIME"),
        ('FROM:<"a> \\"b"@example.org> AUTH=<>', '"a> \\"b"@example.org', "AUTH=<>"),
        ("FROM:<<a@example.org>>", "<a@example.org>", ""),
        ("FROM:<@hop.example:a@example.org>", "@hop.example:a@example.org", ""),
    ],
)
def test_paths(argument, address, parameters):
    assert arguments.parse_path("FROM:", argument)[:2] == (address, parameters)


@pytest.mark.parametrize(
    "argument", ["", "FROM:", "TO:<a@b>", "FROM:<a@", 'FROM:<"a@b>', "FROM:" + '"<\\' * 1300]
)
def test_malformed_paths(argument):
    with pytest.raises(ValueError, match="Syntax"):
        arguments.parse_path("FROM:", argument)


def test_what_we_say_of_a_client_reads_back_the_same_within_the_command_limit():
    rng = random.Random(2)
    for _ in range(300):
        client = Client(
            address=rng.choice(["192.0.2.1", "2001:db8::1", "unknown"]),
            helo=arguments.host_name("".join(rng.choices("a.+= (é", k=rng.randrange(400)))),
            login="".join(rng.choices("a@+= é\r", k=rng.randrange(30))),
            name="n" * rng.randrange(256),
            port=rng.randrange(65536),
        )
        commands = arguments.xclient_commands(client, " ".join(arguments.XCLIENT_NAMES))
        read = Client("127.0.0.1", "other", "other", name="other", port=1)
        for command in commands:
            assert len(command) <= 510
            read = arguments.described(
                read, arguments.parse_attributes(command[8:].decode(), arguments.XCLIENT_NAMES)
            )
        assert read == client
        assert b" NAME=" in commands[-1] and b" ADDR=" in commands[-1]


@pytest.mark.parametrize(
    ("address", "header"),
    [
        ("192.0.2.1", b"PROXY TCP4 192.0.2.1 198.51.100.1 4000 25\r\n"),
        ("2001:db8::1", b"PROXY TCP6 2001:db8::1 :: 4000 25\r\n"),
        ("unknown", b"PROXY TCP4 0.0.0.0 198.51.100.1 4000 25\r\n"),
        ("", b"PROXY TCP4 0.0.0.0 198.51.100.1 4000 25\r\n"),
    ],
)
def test_the_proxy_header_never_lets_a_client_pass_for_us(address, header):
    assert arguments.proxy_header(Client(address, port=4000, server=("198.51.100.1", 25))) == header


def test_text_cannot_add_a_reply_line():
    assert Reply(550, "no\r\n250 yes é").wire == b"550 no??250 yes ?\r\n"
