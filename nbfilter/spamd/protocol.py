"""SpamAssassin's spamc/spamd protocol, free of I/O. Bad input raises Refusal.

A connection carries one request: "METHOD SPAMC/1.5", headers, an empty line and a message. The answer has
the same shape, with a sysexits(3) code in its first line. Clients read answers with sscanf, so the order and
spelling of the headers are spamd's own.
"""

import io
import re
import zlib
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from nbfilter.errors import NbfilterError

MAX_HEAD = 8192  # the size of spamc's own buffer for it
SCANS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS")
PONG = b"SPAMD/1.5 0 PONG\r\n"

_BODILESS = ("PING", "SKIP")
_REQUEST_LINE = re.compile(r"([A-Z_]+) SPAMC/1\.(\d)")
_EMPTY_LINE = re.compile(rb"\n\r?\n")

Chunks = Sequence[bytes | memoryview]


class Status(IntEnum):
    EX_DATAERR = 65
    EX_TEMPFAIL = 75
    EX_PROTOCOL = 76
    EX_NOPERM = 77


class Refusal(NbfilterError):
    def __init__(self, text: str, status: Status = Status.EX_PROTOCOL) -> None:
        super().__init__(text)
        self.status = status


class Request(NamedTuple):
    method: str
    revision: int  # the 5 of SPAMC/1.5
    headers: dict[str, str]  # lower-case names
    message: bytes = b""


class Parser:
    """One connection, whose only event is its Request."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._input = b""
        self._ended = self._done = False
        self._request: Request | None = None
        self._expected: int | None = None  # bytes still to come; None: until the input ends
        self._inflater: zlib._Decompress | None = None
        self._message = io.BytesIO()

    @property
    def held(self) -> int:
        return len(self._input) + self._message.tell() + (self._request is not None)

    def feed(self, data: bytes) -> None:
        self._ended = not data
        if not self._done:
            self._input += data

    def next_event(self) -> Request | None:
        if self._done:
            return None
        request = self._request = self._request or self._read_head()
        if request is None or not self._read_message():
            return None
        self._done = True
        return request._replace(message=self._message.getvalue())

    def _read_head(self) -> Request | None:
        first, newline, _ = self._input[:MAX_HEAD].partition(b"\n")
        end = _EMPTY_LINE.search(self._input, 0, MAX_HEAD)
        if newline:
            line = _REQUEST_LINE.fullmatch(first.decode(errors="replace").rstrip())
            if not line or line[1] not in (*SCANS, "TELL", *_BODILESS):
                raise Refusal(f"not a spamd request: {first[:40]!r}")
            method, revision = line[1], int(line[2])
            if revision < (5 if method in _BODILESS else 1):  # from before these had headers
                return self._begin(Request(method, revision, {}), len(first) + 1)
            if end:
                lines = self._input[: end.start()].decode(errors="replace").split("\n")[1:]
                return self._begin(Request(method, revision, dict(map(_header, lines))), end.end())
        if len(self._input) >= MAX_HEAD:
            raise Refusal(f"the request's headers are longer than {MAX_HEAD} bytes")
        if self._ended and self._input:
            raise Refusal("the request ended before the empty line that follows its headers")
        return None

    def _begin(self, request: Request, message_start: int) -> Request:
        self._input = self._input[message_start:]
        if request.method in _BODILESS:
            self._expected = 0
            return request
        if (length := request.headers.get("content-length")) is not None:
            if not re.fullmatch(r"[0-9]{1,18}", length):
                raise Refusal(f"Content-length is not a number: {length[:40]!r}")
            self._expected = int(length)
            self._check_size(self._expected)
        if (compression := request.headers.get("compress")) is not None:
            if compression.lower() != "zlib" or length is None:
                raise Refusal("Compress must be zlib, and needs a Content-length")
            self._inflater = zlib.decompressobj()
        return request

    def _read_message(self) -> bool:
        """Take in what has come, and say whether that is all."""
        data, self._input = self._input[: self._expected], b""
        if self._expected is not None:
            self._expected -= len(data)
        if self._inflater:
            try:
                data = self._inflater.decompress(data, self._max_size - self._message.tell() + 1)
            except zlib.error as error:
                raise Refusal(f"the message is not zlib data: {error}", Status.EX_DATAERR) from None
        self._check_size(self._message.tell() + len(data))
        self._message.write(data)
        if self._inflater and (self._inflater.eof != (self._expected == 0) or self._inflater.unused_data):
            raise Refusal("the zlib data does not end where Content-length says", Status.EX_DATAERR)
        if self._ended and self._expected:
            raise Refusal(f"the message is {self._expected} bytes short of its Content-length")
        return self._ended or self._expected == 0

    def _check_size(self, size: int) -> None:
        if size > self._max_size:
            text = f"the message is over spamd.max_message_size ({self._max_size} bytes)"
            raise Refusal(text, Status.EX_DATAERR)


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise Refusal(f"not a header: {line[:40]!r}")
    return name.lower(), value.strip()


def without_body(stamped: Chunks, original: bytes) -> Chunks:
    """The answer to HEADERS: all but what spamc appends, which follows the first CRLF CRLF or LF LF."""
    end = re.search(rb"\r\n\r\n|\n\n", original)
    whole = b"".join(stamped)
    return [whole[: len(whole) - len(original) + end.end()] if end else whole]


def scanned(request: Request, spam: bool, points: float, required: float, body: Chunks = ()) -> Chunks:
    """The answer to one of SCANS. Before 1.3, a client takes one header only: Exim is such a client."""
    length = f"Content-length: {sum(map(len, body))}\r\n"
    score = f"Spam: {spam} ; {points:.1f} / {required:.1f}\r\n"
    if request.method == "CHECK":
        headers = score
    elif request.revision >= 3:
        headers = length + score
    elif request.method in ("PROCESS", "HEADERS"):
        headers = length
    else:
        headers = score
    if request.method == "PROCESS" and request.revision < 2:
        return [b"SPAMD/1.0 0 EX_OK\r\n", *body]
    return [f"SPAMD/1.1 0 EX_OK\r\n{headers}\r\n".encode(), *body]


def told(label: bool | None, changed: bool) -> bytes:
    """The answer to TELL. Without DidSet or DidRemove, spamc says "already un/learned"."""
    did = b"DidRemove: local\r\n" if label is None else b"DidSet: local\r\n"
    return b"SPAMD/1.1 0 EX_OK\r\n%b\r\n" % (did if changed else b"")


def label(request: Request) -> bool | None:
    """What a TELL asks for: True for spam, False for ham, None to forget."""
    learn, forget = ("local" in request.headers.get(name, "").lower() for name in ("set", "remove"))
    kind = request.headers.get("message-class", "").lower()
    if learn == forget or (learn and kind not in ("spam", "ham")):
        raise Refusal(
            "TELL needs either 'Set: local' with a Message-class of spam or ham, or 'Remove: local'"
        )
    return kind == "spam" if learn else None


def refuse(status: Status, text: str) -> bytes:
    return f"SPAMD/1.0 {status:d} {status.name} {re.sub('[^ -~]', '?', text)}\r\n".encode()
