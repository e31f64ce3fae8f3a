"""Choose the header text that becomes tokens. Never raises, and the result is bounded.

Only headers that a sender's software writes are read, by name: there is no end to the names under which
filters, delivery agents and mail stores leave verdicts, flags and folders. Dates are never read, and digits
are levelled where timestamps hide, so a message's age leaves no token.
"""

from __future__ import annotations

import re
import string

from nbfilter.mail import Message

MAX_VALUE = 200  # bytes

# Their words are tokens. Charsets and transfer encodings are not: the same text must score the same.
_WORDED = "from to reply-to organization x-mailer user-agent x-priority".split()  # noqa: SIM905
# Only their form is: it tells one mail program from another.
_IDS = ["message-id", "in-reply-to"]
# So do the presence and order of all the above and these.
_NOTED = (  # noqa: SIM905
    "subject sender cc references mime-version content-type content-disposition content-language "
    "content-class accept-language x-accept-language thread-index thread-topic importance x-msmail-priority "
    "x-mimeole x-sender x-originating-ip precedence auto-submitted errors-to mail-followup-to mailing-list "
    "list-id list-post list-unsubscribe disposition-notification-to return-receipt-to"
).split()
_READ = {name.encode(): name for name in [*_WORDED, *_IDS, "date"]}
_ONE_WORD = {name.encode(): name.replace("-", "") for name in [*_READ.values(), *_NOTED]}

LABELS = (*_READ.values(), "header", "received")
MAX_TEXT = (len(_READ) + 1) * (MAX_VALUE + 2) + sum(len(name) + 1 for name in _ONE_WORD)

_SIGNS, _DIGITS = string.punctuation.encode(), string.digits.encode()
_CAPITALS_AND_DIGITS = string.ascii_uppercase.encode() + _DIGITS
_NO_SIGNS = bytes.maketrans(_SIGNS, b" " * len(_SIGNS))
_NO_NUMBERS = bytes.maketrans(_SIGNS + _DIGITS, b" " * len(_SIGNS) + b"9" * 10)
_FORM = bytes.maketrans(
    string.ascii_lowercase.encode() + _CAPITALS_AND_DIGITS + _SIGNS + b" ",
    b"a" * 26 + b"u" * 26 + b"9" * 10 + b"x" * len(_SIGNS) + b"s",
)
# Delivery adds hops inside the site, and fetches from a mailbox, after the filter has seen the mail.
_PRIVATE = re.compile(
    rb"[\[(](?:(?:127|10|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d|(?:IPv6:)?(?:::1\b|f[c-e]\w\w:))"
)
_FETCHED = re.compile(rb"with (?:UTF8)?(?:LMTP|IMAP|POP3)")


def unsigned(text: bytes) -> str:
    """UTF-8 as text, with blanks for the signs that addresses and links are full of."""
    return text.translate(_NO_SIGNS).decode(errors="ignore")


def words(message: Message) -> list[tuple[str, str]]:
    """(label, text) for the headers whose words count one by one."""
    found = []
    for name, label in _READ.items():
        if not (value := message.first.get(name)):
            continue
        if label == "date":  # without what differs from day to day
            value = value[:MAX_VALUE].translate(_FORM, _CAPITALS_AND_DIGITS)
        elif label in _IDS:
            unique, _, domain = value[:MAX_VALUE].partition(b"@")
            value = unique[1:].translate(_FORM) + b" " + domain
        elif not value.isascii() or b"=?" in value:
            value = message.header(label).encode(errors="replace")
        found.append((label, unsigned(value[:MAX_VALUE])))
    return found


def phrases(message: Message) -> list[tuple[str, str]]:
    """(label, text) for the headers' order and the message's way in, where neighbouring words count too."""
    order = " ".join(filter(None, map(_ONE_WORD.get, reversed(message.first))))
    return [("header", order), ("received", _entry(message).translate(_NO_NUMBERS).decode("latin-1"))]


def _entry(message: Message) -> bytes:
    """The latest hop from outside, without its date. Earlier hops are the sender's word, and add errors."""
    for name, value in message.headers:
        if name == b"received" and value.startswith(b"from") and not value.startswith(b"from localhost"):
            hop = value[:MAX_VALUE].partition(b";")[0]
            if not _PRIVATE.search(hop) and not _FETCHED.search(hop):
                return hop
    return b""
