"""Which addresses take reports, and the secret ones that prove who is reporting.

A secret address is `spam+user1=example.org+CODE@example.org`. The code is an HMAC of the user's name,
so nothing is stored, and every node that has the key can check it.
"""

import base64
import hmac
import re
from itertools import takewhile
from typing import Literal, NamedTuple

from nbfilter.errors import NbfilterError
from nbfilter.mail import Message
from nbfilter.policy import plain_address
from nbfilter.settings.feedback import Feedback

_DELIVERED_TO = (b"x-original-to", b"delivered-to", b"envelope-to")


class Target(NamedTuple):
    """A feedback address, understood."""

    kind: Literal["spam", "ham", "trap"]
    user: str = ""  # whom a secret address proves
    exact: bool = False  # configured in full, so no ordinary user can own it
    domain: str = ""


def target(recipient: str, settings: Feedback) -> Target | None:
    address = plain_address(recipient)
    for name in (address, address.partition("@")[0]):
        if name in settings.traps:
            return Target("trap", exact=address == recipient.lower())
        if name in settings.spam or name in settings.ham:
            user = _proven_user(recipient.lower(), settings)
            exact = "@" in name and (bool(user) or address == recipient.lower())
            return Target("spam" if name in settings.spam else "ham", user, exact, domain_of(address))
    return None


def named_in(header: str, settings: Feedback) -> list[Target]:
    """The spam and ham addresses in a header such as To."""
    found = (target(address, settings) for address in _addresses(header))
    return [where for where in found if where and where.kind != "trap"]


def delivered_to(message: Message) -> list[str]:
    """The addresses for which the mail server put the message in a mailbox."""
    # Those below the first Received are not from our delivery: a redirected spam brings its own.
    ours = takewhile(lambda header: header[0] != b"received", message.headers)
    values = b" ".join(value for name, value in ours if name in _DELIVERED_TO)
    return _addresses(values.decode(errors="replace"))


def domain_of(address: str) -> str:
    return address.partition("@")[2].lower()


def secret_address(address: str, user: str, key: str) -> str:
    """The form of a feedback address that is one user's own."""
    if not re.fullmatch(r"[\w.'-]+(@[\w.-]+)?", user):
        raise NbfilterError(f"{user!r} cannot be part of an address: map it to one in users.aliases")
    local, _, domain = address.partition("@")
    return f"{local}+{user.replace('@', '=')}+{_code(user, key)}@{domain}"


def _addresses(header: str) -> list[str]:
    return [word for word in re.split(r"[\s,;:<>]+", header) if "@" in word]


def _proven_user(recipient: str, settings: Feedback) -> str:
    parts = recipient.partition("@")[0].split("+")
    if len(parts) != 3 or not settings.secret or not parts[2].isascii():
        return ""
    user = parts[1].replace("=", "@")
    return user if hmac.compare_digest(parts[2], _code(user, settings.secret.get_secret_value())) else ""


def _code(user: str, key: str) -> str:
    """80 bits in lower case, which survives servers that fold an address's case."""
    digest = hmac.digest(key.encode(), user.encode(errors="replace"), "sha256")
    return base64.b32encode(digest[:10]).decode().lower()
