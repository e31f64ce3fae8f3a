"""Match an inline forward, as phones send, to the delivery that it quotes.

The quoted text is never learned: it only picks a record, and picks none unless exactly one message fits.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from nbfilter.engine import Record
from nbfilter.mail import Message, untagged
from nbfilter.mail.html import Browser

_FROM = "from|보낸 ?사람|보낸이|발신자?|差出人|送信者|发件人|寄件者|von|de|da|van|od|från|fra|от"
_SUBJECT = (
    "subject|제목|件名|主题|主旨|betreff|objet|sujet|asunto|assunto|oggetto|onderwerp|temat|ämne|emne|тема"
)
# Clients quote with ">" and make labels bold with "*".
_LABEL = r"^[>*\s]{{0,20}}(?:{})[ *]{{0,3}}:[ *]{{0,3}}(.*)"
_FROM_LINE = re.compile(_LABEL.format(_FROM))
_SUBJECT_LINE = re.compile(_LABEL.format(_SUBJECT))
_ADDRESS = re.compile(r"(?<![\w.+=-])[\w.+=-]+@[\w-]+(?:\.[\w-]+)+")
_LINE_BREAK = re.compile(r"(?=<br\b|</?(?:div|p)\b|</td> ?</tr)", re.IGNORECASE)
_MAX_TEXT = 200_000  # the quoted headers follow the reporter's own few words, and perhaps a style sheet
_MAX_LINE = 1000
_BLOCK = 12  # lines between From and Subject, which come in either order


class Quote(NamedTuple):
    """The headers that a forward quotes, in lower case."""

    author: str
    subject: str  # its first line
    continued: str  # the subject with the lines after it, since clients wrap a long one

    def describes(self, author: str, subject: str) -> bool:
        subjects = (subject, self.subject, self.continued)
        wanted, first, whole = (_squash(untagged(text.strip())) for text in subjects)
        if not (whole.startswith(wanted) and wanted.startswith(first)):
            return False
        if quoted := _ADDRESS.findall(self.author):
            return any(last in quoted for last in _ADDRESS.findall(_fold(author))[-1:])
        return bool(name := _squash(self.author)) and name in _squash(author)  # Outlook may give no address


def quote(wrapper: Message) -> Quote | None:
    """The first quoted block of headers in the message's text."""
    lines = [_fold(line[:_MAX_LINE]) for line in _text(wrapper).splitlines() if line.strip("> \t\xa0")]
    for at, line in enumerate(lines):
        if author := _FROM_LINE.match(line):
            for near in (*range(at + 1, min(at + _BLOCK, len(lines))), *range(max(at - _BLOCK, 0), at)):
                if subject := _SUBJECT_LINE.match(lines[near]):
                    wrapped = "".join(lines[at + 1 : at + 2]) if line.rstrip().endswith("<") else ""
                    following = lines[near + 1 : near + _BLOCK]
                    return Quote(author[1] + wrapped, subject[1], "".join([subject[1], *following]))
    return None


def candidates(wrapper: Message, quoted: Quote, deliveries: Iterable[Record]) -> list[Record]:
    """The distinct messages that the forward may mean."""
    fitting = [record for record in deliveries if quoted.describes(record.author, record.subject)]
    named = {wrapper.header("x-forwarded-message-id"), wrapper.header("in-reply-to")}
    named = {message_id.strip("<> ") for message_id in named} - {""}
    fitting = [record for record in fitting if record.message_id.strip("<> ") in named] or fitting
    return list({record.identity: record for record in fitting}.values())


def _text(wrapper: Message) -> str:
    """The first text that the reporter's program wrote, with its lines."""
    for part in wrapper.walk():
        if part.content_type in ("text/plain", "text/html") and not part.filename:
            text = part.text()[:_MAX_TEXT]
            if part.content_type == "text/html":
                text = Browser().render(_LINE_BREAK.sub("\n", " ".join(text.split())))
            if text.strip():
                return text
    return ""


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _squash(text: str) -> str:
    """Without what quoting and wrapping add or move."""
    return re.sub(r'[\s>*"]+', "", _fold(text))
