"""The headers that keep a quarantined message's envelope, so that it can be released later.

They are dropped from all incoming mail, so a sender cannot choose where a release goes.
"""

from collections.abc import Sequence
from urllib.parse import quote

SENDER, RECIPIENT = "X-Nbfilter-Sender", "X-Nbfilter-Recipient"
HEADERS = frozenset({SENDER.lower(), RECIPIENT.lower()})


def headers(sender: str, recipients: Sequence[str]) -> list[tuple[str, str]]:
    """Percent-encoded, as an address may hold what a header cannot, or what looks like an encoded word."""
    named = [(SENDER, sender), *((RECIPIENT, recipient) for recipient in recipients)]
    return [(name, f"<{quote(address, safe='@+=')}>") for name, address in named]
