"""What a person sees on opening a message: its subject, its visible text, and the markup around the text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nbfilter.mail.fields import untagged
from nbfilter.mail.html import Browser
from nbfilter.mail.message import Message

MAX_TEXT = 8000  # characters, counted after blanks are squeezed out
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
    """The parts' types and file names, the HTML tags in use, and the links and images shown."""


def read(message: Message) -> Reading:
    """Displayed parts come first, then attached text and messages, until there is enough text."""
    reader = _Reader()
    reader.show(message)
    for attachment in reader.attachments:  # the list grows as attached messages are opened
        reader.open(attachment)
    markup = " ".join([*reader.labels, *reader.browser.hints, *reader.browser.links])
    subject = untagged(_fit(message.header("subject"), MAX_SUBJECT))
    return Reading(subject, reader.text, markup[:MAX_MARKUP])


class _Reader:
    def __init__(self) -> None:
        self.text = ""
        self.labels: dict[str, None] = {}
        self.attachments: list[Message] = []
        self.browser = Browser()

    def show(self, part: Message, inline: bool = True) -> None:
        kind, parts = part.content_type, part.parts()
        self.labels[kind] = None
        if kind == "multipart/alternative" and parts:
            # A reader shows one alternative: the last that is HTML, or else the last that is text.
            before = len(self.text), len(self.browser.links)
            for choice in sorted(reversed(parts), key=_rank):
                self.show(choice, inline)
                if self.text[before[0] :].strip() or len(self.browser.links) > before[1]:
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

    def open(self, part: Message) -> None:
        kind = part.content_type
        if len(self.text) >= MAX_TEXT:
            return
        if kind == "text/html":
            self._add(self.browser.render(part.text()))
        elif kind.startswith(("text/", "multipart/")):  # a multipart whose boundary never came is text
            self._add(part.text())
        elif kind in ("message/rfc822", "message/global"):
            for inner in part.attached():
                self._add(untagged(inner.header("subject")))
                self.show(inner)

    def _add(self, text: str) -> None:
        if text and not text.isspace():
            self.text = _fit(f"{self.text}\n{text}" if self.text else text, MAX_TEXT)


def _rank(part: Message) -> int:
    kinds = {leaf.content_type for leaf in part.walk()}
    return 0 if "text/html" in kinds else 1 if "text/plain" in kinds else 2


def _is_attachment(part: Message) -> bool:
    return part.first.get(b"content-disposition", b"")[:10].lower() == b"attachment"


def _fit(text: str, limit: int) -> str:
    """Cut to `limit` characters, after dropping the blanks and filler that would use them up."""
    if len(text) < limit:
        return text
    kept = ""
    for piece in _strides(text):
        # The dots keep a blank at either end, so that words in neighbouring pieces stay apart.
        squeezed = " ".join(f".{piece}.".split())[1:-1]
        kept += squeezed.lstrip() if kept.endswith(" ") else squeezed
        if len(kept) >= limit:
            break
    return kept[:limit]


def _strides(text: str) -> Iterator[str]:
    """The text in pieces, without invisible characters and long stretches that hold no letter."""
    position = 0
    while letter := _LETTER.search(text, position):
        if letter.start() - position > _STRIDE:
            position = letter.start() - 1
        piece = text[position : position + _STRIDE]
        position += _STRIDE
        yield piece if piece.isascii() else _INVISIBLE.sub("", piece)
