import base64
import email.policy
import random
from email.message import EmailMessage

import pytest

from nbfilter.mail import Message, address, untagged
from nbfilter.mail.message import SLICE


def leaves(raw):
    return [(part.content_type, part.content()) for part in Message(raw).walk()]


def test_headers_keep_their_order_and_raw_values():
    message = Message(
        b"From a@example.org Mon Jan  1 00:00:00 2024\nTo : a\nReceived: x\r\n\ty\r\nTO:b\n\nTo: c"
    )
    assert message.headers == [(b"to", b"a"), (b"received", b"x\r\n\ty"), (b"to", b"b")]
    assert (message.header("Received"), message.header("to"), message.header("cc")) == ("x y", "a", "")
    assert message.all("to") == ["a", "b"]


@pytest.mark.parametrize(
    ("raw", "body"),
    [
        (b"", b""),
        (b"Subject: a", b""),
        (b"\r\nTo: text", b"To: text"),
        (b"just text\n\nmore", b"just text\n\nmore"),
        (b"Subject: a\nno empty line\nNote: text", b"no empty line\nNote: text"),
    ],
)
def test_where_the_body_starts(raw, body):
    assert Message(raw).content() == body


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (b"=?utf-8?Q?caf=C3=A9_au?= lait", "café au lait"),
        (b"=?UTF-8?B?7JWI?=\r\n =?utf-8?b?64WV?=", "안녕"),
        (b"=?utf-8?q?caf=C3?= =?utf-8?q?=A9?=", "café"),
        (b"=?iso-8859-1*fr?q?=E9?= =?koi8-r?q?=D1?=", "éя"),
        (b"=?utf-8?b?YWJjZA?=", "abcd"),
        (b"=?nonsense?q?word?= =?utf-8?x?y?=", "word =?utf-8?x?y?="),
        (b"=?utf-8?q?a=0D=0Ab?=", "a b"),
        (b"=?utf-7?q?+2AA-?=", "?"),
        ("naïve".encode(), "naïve"),
        ("naïve".encode("cp1252"), "naïve"),
    ],
)
def test_header_decoding(value, text):
    assert Message(b"Subject: " + value + b"\n\n").header("subject") == text


def test_a_raw_header_is_read_in_the_charset_of_the_text():
    raw = "Subject: 광고\nContent-Type: multipart/mixed; boundary=b\n\n"
    raw += "--b\nContent-Type: text/plain; charset=euc-kr\n\nx"
    assert Message(raw.encode("euc-kr")).header("subject") == "광고"


@pytest.mark.parametrize(
    ("parameters", "name"),
    [
        (b"filename=a b.txt; size=1", "a b.txt"),
        (b'FileName = "a;\\"b.txt"', 'a;"b.txt'),
        (b'filename="never closed.txt', "never closed.txt"),
        (b'x="; filename=decoy"; filename=real', "real"),
        (b"filename=old; filename*=utf-8'en'%C3%A9.txt", "é.txt"),
        (b"filename*1*=%A9.txt; filename*0*=utf-8''%C3", "é.txt"),
        (b'filename*0="a"; filename*1="b"', "ab"),
        (b'filename="=?utf-8?q?=C3=A9.txt?="', "é.txt"),
        (b"xfilename=a", ""),
    ],
)
def test_file_names(parameters, name):
    assert Message(b"Content-Disposition: attachment; " + parameters + b"\n\n").filename == name


@pytest.mark.parametrize(
    ("value", "bare"),
    [
        ("User <User1@Example.org>", "user1@example.org"),
        ("user1@example.org (User <decoy@example.net>)", "user1@example.org"),
        ('"<decoy@example.net>" <user1@example.org>', "user1@example.org"),
        ("decoy@example.net <user1@example.org>", "user1@example.org"),
        ("team: user1@example.org, user2@example.org;", "user1@example.org"),
        ("<@relay.example:user1@example.org>", "user1@example.org"),
        ("<>", ""),
        ("nobody", ""),
    ],
)
def test_address(value, bare):
    assert address(value) == bare


@pytest.mark.parametrize(
    "tag", ["[SPAM]", "***Junk***", "{Spam?}", "SPAM:", "[스팸]", "*** SPAM 7.1 *** [spam]"]
)
def test_spam_tags_are_removed(tag):
    assert untagged(f"{tag} [list] hello") == "[list] hello"


@pytest.mark.parametrize(
    "subject", ["[list] hello", "Spam is bad", "Re: hello", "(bulk order of shoes, as we agreed)"]
)
def test_other_subjects_are_kept(subject):
    assert untagged(subject) == subject


TEXT = b"cheap replica watches, today only"
ENCODED = base64.b64encode(TEXT + b"!")


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        (b"base64", ENCODED[:9] + b"*\n" + ENCODED[9:]),
        (b"BASE64", ENCODED.rstrip(b"=")),
        (b"base64", base64.b64encode(TEXT) + b"Q"),
        (b"base64", base64.b64encode(TEXT[:4]) + b"\n" + base64.b64encode(TEXT[4:])),
        (b"base64", base64.b64encode(TEXT) + b"\n\n-- \nlist footer\n"),
        (b"quoted-printable", b"cheap rep=\r\nlica wat= \nches=2C today only =ZZ"),
        (b"x-unknown", TEXT),
    ],
)
def test_damaged_transfer_encodings(encoding, body):
    assert Message(b"Content-Transfer-Encoding: %s\n\n%s" % (encoding, body)).content().startswith(TEXT)


def test_a_footer_after_base64_stays_text():
    raw = b"Content-Transfer-Encoding: base64\n\n" + ENCODED + b"\n\nLeave the list here\n"
    assert Message(raw).text().split()[-5:] == ["only!", "Leave", "the", "list", "here"]


def test_raw_bytes_in_quoted_printable():
    raw = "Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\né=C3=A9"
    assert Message(raw.encode()).text() == "éé"


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("ks_c_5601-1987", "cp949", "똠방각하 무료"),
        ("EUC-KR", "cp949", "똠방각하 무료"),
        ("iso-2022-kr", "iso2022_kr", "무료"),
        ("gb2312", "gb18030", "朱镕基 發票 €"),
        ("iso-2022-jp", "iso2022_jp_ext", "無料 ｶﾀｶﾅ"),
        ("Shift_JIS", "cp932", "無料 ①㈱"),
        ("big5", "big5", "發票"),
        ("utf-7", "utf_7", "無料 free"),
        ("utf-16", "utf-16", "無料 free"),
        ("us-ascii", "utf-8", "無料"),
        ("uft-8", "utf-8", "無料"),
        ("idna", "cp1252", "“café”"),
        ("replacement", "ascii", "free"),
        ("é\0", "ascii", "free"),
    ],
)
def test_charsets(label, codec, text):
    assert (
        Message(f'Content-Type: text/plain; charset="{label}"\n\n'.encode() + text.encode(codec)).text()
        == text
    )


def test_html_may_name_its_own_charset():
    html = '<meta charset="euc-kr">무료'
    assert Message(b"Content-Type: text/html\n\n" + html.encode("cp949")).text() == html


MIXED = b"Content-Type: multipart/mixed; boundary=b\n\n"


def test_broken_multiparts():
    assert leaves(MIXED + b"never used") == [("multipart/mixed", b"never used")]
    assert leaves(MIXED + b"preamble\n--b\n\nnever closed") == [("text/plain", b"never closed")]
    assert leaves(MIXED + b"--b \nno header\n--bb\n--b--\nepilogue") == [("text/plain", b"no header\n--bb")]
    assert leaves(b"Content-Type: ;;/\n\ntext") == [("text/plain", b"text")]


def test_digest_parts_are_messages_and_messages_are_leaves():
    inner = MIXED + b"--b\n\ntext\n--b--"
    raw = b"Content-Type: multipart/digest; boundary=d\n\n--d\n\n" + inner + b"\n--d--"
    assert leaves(raw) == [("message/rfc822", inner)]


def random_tree(chance, depth):
    message = EmailMessage()
    if depth and chance.random() < 0.7:
        message["Content-Type"] = f'multipart/mixed; boundary="={depth}={chance.random()}"'
        message.set_payload([random_tree(chance, depth - 1) for _ in range(chance.randint(1, 3))])
    elif chance.random() < 0.5:
        name = "".join(chance.choices('aé안 ;"', k=chance.randint(1, 60))).strip().replace(" ", "_") + "x"
        message.set_content(chance.randbytes(chance.randint(0, 200)), "image", "png", filename="x" + name)
    else:
        text = "".join(chance.choices(["word ", "é", "안", "=", "\n", "--", " "], k=chance.randint(1, 80)))
        message.set_content(text, cte=chance.choice(["8bit", "base64", "quoted-printable"]))
    return message


@pytest.mark.parametrize("policy", [email.policy.default, email.policy.SMTP])
def test_well_formed_mail_reads_as_in_the_standard_library(policy):
    chance = random.Random(1)
    for _ in range(40):
        raw = random_tree(chance, 3).as_bytes(policy=policy)
        parts = [
            part for part in email.message_from_bytes(raw, policy=policy).walk() if not part.is_multipart()
        ]
        expected = [(p.get_content_type(), p.get_filename(""), p.get_payload(decode=True)) for p in parts]
        assert [(p.content_type, p.filename, p.content()) for p in Message(raw).walk()] == expected


def test_a_delimiter_is_found_wherever_it_falls_in_a_slice():
    for size in range(SLICE - 12, SLICE + 4):
        head = b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\n"
        parts = Message(head + b"-" + b"x" * size + b"\n--b\n\nsecond\n--b--\n").parts()
        assert [part.size for part in parts] == [size + 1, 6]
