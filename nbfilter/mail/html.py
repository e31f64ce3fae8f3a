"""Turn HTML into the text that a reader sees. The only module that knows turbohtml."""

from typing import NamedTuple

import turbohtml


class Page(NamedTuple):
    text: str
    markup: list[str]


def render(html: str) -> Page:
    document = turbohtml.parse(html[:500_000], positions=False)
    return Page(document.to_text(), [link.url[:200] for link in document.links()[:100]])
