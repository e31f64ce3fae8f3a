"""Tell an SMTP client, which hears one reply, that an LMTP server took its message for only some recipients.

A 250 would lose the others' mail and a 5xx would misreport the delivered, so the client is asked to retry.
On the retry those who have the message are skipped, and one who was refused for good must travel alone, so
that the refusal can be passed on. This is one worker's memory: where it fails, the result is a duplicate.
"""

from collections.abc import Sequence
from typing import TypeVar

from nbfilter.mail import Message, identity
from nbfilter.smtp import Reply

K = TypeVar("K")
V = TypeVar("V")

MAX_REMEMBERED = 20_000
SEPARATELY = Reply(452, "4.5.3 Send to this recipient in a transaction of its own")
_RETRY = Reply(451, "4.2.0 Some recipients were refused; try again to learn which")


class PartialDeliveries:
    def __init__(self) -> None:
        self._delivered: dict[tuple[bytes, str], bytes] = {}  # identities, by Message-ID and recipient
        self._refused: dict[tuple[str, str], None] = {}  # by sender and recipient

    def must_wait(self, sender: str, recipient: str, companion: str) -> bool:
        return (sender, recipient) in self._refused or (sender, companion) in self._refused

    def answered(self, sender: str, recipient: str) -> None:
        """The client has heard this recipient's own reply, so it need no longer travel alone."""
        self._refused.pop((sender, recipient), None)

    def delivered_to(self, message: Message, recipients: Sequence[str]) -> set[str]:
        """The recipients who got this message on an earlier attempt."""
        if not self._delivered:
            return set()
        known = {name: self._delivered.get(_key(message, name)) for name in recipients}
        digest = identity(message) if any(known.values()) else b""
        return {name for name, found in known.items() if found == digest}

    def settle(
        self, message: Message, sender: str, recipients: Sequence[str], replies: Sequence[Reply]
    ) -> Reply:
        """The one reply for all the recipients."""
        if len({reply.code // 100 for reply in replies}) == 1:
            if self._delivered or self._refused:
                for name in recipients:
                    self.answered(sender, name)
                    if replies[0].ok:
                        self._delivered.pop(_key(message, name), None)
            return replies[0]
        digest = identity(message)
        for name, reply in zip(recipients, replies, strict=True):
            if reply.code >= 500:
                _remember(self._refused, (sender, name), None)
            elif reply.ok and b"message-id" in message.first:  # else two messages could be taken for one
                _remember(self._delivered, _key(message, name), digest)
        return next((reply for reply in replies if reply.code // 100 == 4), _RETRY)


def _key(message: Message, recipient: str) -> tuple[bytes, str]:
    return message.first.get(b"message-id", b"")[:1000], recipient


def _remember(memory: dict[K, V], key: K, value: V) -> None:
    memory[key] = value
    if len(memory) > MAX_REMEMBERED:
        del memory[next(iter(memory))]
