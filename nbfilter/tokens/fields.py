"""Choose the text of a message that becomes tokens."""

from __future__ import annotations

from collections.abc import Collection

from nbfilter.mail import Message, read

FIELDS = ("headers", "subject", "body", "markup")
HEADERS = {name.encode(): name for name in ("from", "to", "cc", "reply-to", "x-mailer", "content-type")}


def passages(message: Message, fields: Collection[str]) -> list[tuple[str, str]]:
    """(label, text) pairs; the body comes last."""
    found = []
    if "headers" in fields:
        found = [(HEADERS[n], v[:300].decode("latin-1")) for n, v in message.headers if n in HEADERS][:30]
    reading = read(message)
    for name, text in ("subject", reading.subject[:500]), ("markup", reading.markup[:3000]):
        if name in fields:
            found.append((name, text))
    found.append(("body", reading.body[:8000] if "body" in fields else ""))
    return found
