"""What a person sees on opening a message: its subject, its visible text, and the markup around the text."""

from collections.abc import Iterator
from typing import NamedTuple

from nbfilter.mail.fields import untagged
from nbfilter.mail.html import render
from nbfilter.mail.message import Message

MAX_TEXT = 32_000
MAX_MARKUP = 8000


class Reading(NamedTuple):
    subject: str
    body: str
    markup: str


def read(message: Message) -> Reading:
    texts, markup = [], []
    for part in _shown(message):
        if part.content_type == "text/html":
            page = render(part.text())
            texts.append(page.text)
            markup += page.markup
        elif part.content_type.startswith(("text/", "multipart/")):
            texts.append(part.text())
        else:
            markup += part.content_type, part.filename
    subject = untagged(message.header("subject"))
    return Reading(subject, "\n".join(texts)[:MAX_TEXT], " ".join(markup)[:MAX_MARKUP])


def _shown(message: Message) -> Iterator[Message]:
    parts = message.parts()
    if not parts:
        yield message
    for part in parts[-1:] if message.content_type == "multipart/alternative" else parts:
        yield from _shown(part)
