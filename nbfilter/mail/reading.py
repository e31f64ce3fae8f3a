"""What a person sees on opening a message: its subject, its visible text, and the markup around the text."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from nbfilter.mail.fields import untagged
from nbfilter.mail.html import Browser
from nbfilter.mail.message import Message

MAX_TEXT = 8000  # characters, counted after blanks are squeezed out
TAIL = 1500  # of those, taken from the end of a longer text, so that padding in front cannot hide all of it
MAX_ATTACHED = 1 << 18  # bytes read of an attached text file
MAX_SUBJECT = 500
MAX_MARKUP = 3000
_MAX_NAME = 100
_STRIDE = 2048

_INVISIBLE = re.compile(
    "[\xad\u034f\u115f\u1160\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0]+"
)
_LETTER = re.compile(r"[^\W_\u115f\u1160\u3164\uffa0]")


class Reading(NamedTuple):
    subject: str
    body: str
    markup: str
    """The parts' types and file names, hints of concealment, and the links and images shown."""


def read(message: Message) -> Reading:
    """Displayed parts come first, then attached text and messages, until there is enough text."""
    reader = _Reader()
    reader.show(message)
    for attachment in reader.attachments:  # the list grows as attached messages are opened
        if reader.length < MAX_TEXT:
            reader.open(attachment, MAX_ATTACHED)
    markup = " ".join([*reader.labels, *reader.browser.hints, *reader.browser.links])
    subject = untagged(message.header("subject"))[:MAX_SUBJECT]
    return Reading(subject, _fit("\n".join(reader.texts)), markup[:MAX_MARKUP])


class _Reader:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.length = 0
        self.labels: dict[str, None] = {}
        self.attachments: list[Message] = []
        self.browser = Browser()

    def show(self, part: Message, inline: bool = True) -> None:
        kind, parts = part.content_type, part.parts()
        self.labels[kind] = None
        if kind == "multipart/alternative" and parts:
            # HTML is shown in preference to plain text. Readers differ over equals, so those are all read.
            before = self.length, len(self.browser.links)
            for _, equals in groupby(sorted(parts, key=_rank), _rank):
                for choice in reversed(list(equals)):
                    self.show(choice, inline)
                if (self.length, len(self.browser.links)) != before:
                    break
        elif parts:
            for index, inner in enumerate(parts):  # related parts after the first are its resources
                self.show(inner, inline and (index == 0 or kind != "multipart/related"))
        elif inline and kind.startswith(("text/", "multipart/")) and not _is_attachment(part):
            self.open(part)
        else:
            if len(self.labels) < 30:
                self.labels[part.filename[-_MAX_NAME:]] = None
            self.attachments.append(part)

    def open(self, part: Message, limit: int | None = None) -> None:
        kind = part.content_type
        if kind == "text/html":
            self._add(self.browser.render(part.text()))
        elif kind.startswith(("text/", "multipart/")):  # a multipart whose boundary never came is text
            self._add(part.text(limit))
        elif kind in ("message/rfc822", "message/global"):
            for inner in part.attached():
                self._add(untagged(inner.header("subject")))
                self.show(inner)

    def _add(self, text: str) -> None:
        if text and not text.isspace():
            self.texts.append(_fit(text))
            self.length += len(self.texts[-1])


def _rank(part: Message) -> int:
    kinds = {leaf.content_type for leaf in part.walk()}
    return 0 if "text/html" in kinds else 1 if "text/plain" in kinds else 2


def _is_attachment(part: Message) -> bool:
    return part.first.get(b"content-disposition", b"")[:10].lower() == b"attachment"


def _fit(text: str) -> str:
    """At most MAX_TEXT characters, not spent on blanks and filler."""
    if len(text) <= MAX_TEXT:
        return text
    head = _squeezed(text, MAX_TEXT + 1)
    if len(head) <= MAX_TEXT:
        return head
    return f"{head[: MAX_TEXT - TAIL - 1]} {_tail(text)}"


def _tail(text: str) -> str:
    """Turning a long text round is slow, so take only as much of its end as proves necessary."""
    size = 2 * _STRIDE
    while len(tail := _squeezed(text[: -size - 1 : -1], TAIL + 1)) <= TAIL and size < len(text):
        size *= 32
    return tail[:TAIL][::-1]


def _squeezed(text: str, limit: int) -> str:
    kept = " "
    for piece in _strides(text):
        # The dots keep a blank at either end, so that words in neighbouring pieces stay apart.
        squeezed = " ".join(f".{piece}.".split())[1:-1]
        kept += squeezed.lstrip() if kept.endswith(" ") else squeezed
        if len(kept) > limit:
            break
    return kept[1 : limit + 1]


def _strides(text: str) -> Iterator[str]:
    """The text in pieces, without invisible characters and long stretches that hold no letter."""
    position = 0
    while letter := _LETTER.search(text, position):
        if letter.start() - position > _STRIDE:
            position = letter.start() - 1
        piece = text[position : position + _STRIDE]
        position += _STRIDE
        yield piece if piece.isascii() else _INVISIBLE.sub("", piece)
