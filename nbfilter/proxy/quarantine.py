"""Write a quarantined message's envelope into its headers, and release it to that envelope later.

The proxy drops these headers from all incoming mail, so a sender cannot choose where a release goes.
"""

from collections.abc import Sequence
from urllib.parse import quote, unquote

from nbfilter import smtp
from nbfilter.errors import NbfilterError
from nbfilter.mail import Message, stamp
from nbfilter.policy import VERDICT_HEADERS
from nbfilter.proxy import configure
from nbfilter.proxy.maildir import Maildir
from nbfilter.settings import Settings

_SENDER, _RECIPIENT = "X-Nbfilter-Sender", "X-Nbfilter-Recipient"
HEADERS = frozenset({_SENDER.lower(), _RECIPIENT.lower()})
_ADDED_ON_DELIVERY = {"delivered-to", "x-original-to", "return-path"}


def headers(sender: str, recipients: Sequence[str]) -> list[tuple[str, str]]:
    """Percent-encoded, as an address may hold what a header cannot, or what looks like an encoded word."""
    named = [(_SENDER, sender), *((_RECIPIENT, recipient) for recipient in recipients)]
    return [(name, f"<{quote(address, safe='@+=')}>") for name, address in named]


async def release(settings: Settings, message: Message) -> list[tuple[str, smtp.Reply]]:
    """Send a quarantined message straight to the upstream, as ham. Returns each recipient's reply."""
    senders, recipients = (
        [unquote(text.strip("<>")) for text in message.all(name)] for name in (_SENDER, _RECIPIENT)
    )
    if len(senders) != 1 or not recipients:
        raise NbfilterError(f"not a quarantined message: it needs its {_SENDER} and {_RECIPIENT} headers")
    if not settings.proxy.enabled:
        raise NbfilterError("proxy.upstream is not set, so there is no server to release mail to")
    drop = HEADERS | VERDICT_HEADERS | _ADDED_ON_DELIVERY
    raw = b"".join(stamp(message, [("X-Spam-Flag", "NO")], drop))
    if settings.proxy.maildir:
        maildir = Maildir(settings.proxy.maildir)
        await maildir.start(smtp.Client(), smtp.Path(senders[0]), [*map(smtp.Path, recipients)])
        return list(zip(recipients, await maildir.commit([raw]), strict=True))
    upstream = smtp.Upstream(settings.proxy.upstream, configure.manners(settings.proxy))
    try:  # one at a time, so that a closed account does not hold back the rest
        return [(name, await smtp.send_through(upstream, senders[0], [name], raw)) for name in recipients]
    finally:
        upstream.close()
