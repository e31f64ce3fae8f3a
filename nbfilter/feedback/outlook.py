"""Outlook's own containers: a saved .msg file, and winmail.dat (TNEF).

A damaged or oversized container yields nothing, as does another kind of OLE file.
"""

import io
import re
import struct
from collections.abc import Iterator
from email.message import EmailMessage

import olefile
import oxmsg
from oxmsg.domain.constants import PID_TRANSPORT_MESSAGE_HEADERS

from nbfilter.mail import Message

MSG_MAGIC = olefile.MAGIC
TNEF_MAGIC = b"\x78\x9f\x3e\x22"

_ID = re.compile(rb"^x-nbfilter-id:[ \t]*\w{1,64}", re.IGNORECASE | re.MULTILINE)
_MIME_FIELDS = (b"content-", b"mime-version")


def from_msg(data: bytes) -> Message | None:
    """The message's Internet headers over its text. The original MIME body is not in the file."""
    try:
        _check_sizes(data)
        saved = oxmsg.Message.load(data)
        transport = saved.properties.str_prop_value(PID_TRANSPORT_MESSAGE_HEADERS) or ""
        subject, sender, text, html = saved.subject, saved.sender, saved.body, saved.html_body
    except Exception:  # neither library documents what it raises on a damaged file
        return None
    # Exchange may put a line of its own, which is no header, before them.
    transport = re.sub(r"\AMicrosoft Mail Internet Headers.*\n", "", transport).strip("\0\r\n")
    headers = Message(transport.encode(errors="replace") + b"\r\n\r\n").headers or [
        (name, " ".join(value.strip("\0").split()).encode(errors="replace"))
        for name, value in ((b"from", sender or ""), (b"subject", subject))
    ]
    body = EmailMessage()
    body.set_content((html or text or "").rstrip("\0"), subtype="html" if html else "plain", cte="base64")
    kept = (
        b"%s: %s\n" % (name, value.strip()) for name, value in headers if not name.startswith(_MIME_FIELDS)
    )
    return Message(b"".join(kept) + bytes(body))


def from_tnef(data: bytes) -> Iterator[Message]:
    """A header naming each embedded message's id. TNEF stores its headers whole, in 8 bits or UTF-16."""
    return (Message(line + b"\n\n") for line in dict.fromkeys(_ID.findall(data.replace(b"\0", b""))))


def _check_sizes(data: bytes) -> None:
    """olefile follows a looped chain of sectors for as long as the file says, which can be gigabytes."""
    shift, fat_sectors, mini_fat_sectors = struct.unpack_from("<30xH12xI16xI", data)
    if shift not in (9, 12) or (fat_sectors + mini_fat_sectors) << shift > len(data):
        raise ValueError("tables larger than the file")
    if fat_sectors > 2 + (len(data) >> (2 * shift - 3)):  # twice what a file of this size can need
        raise ValueError("more sectors than the file holds")
    with olefile.OleFileIO(io.BytesIO(data)) as ole:
        # Small streams count twice: on their own, and inside the root's.
        if sum(entry.size for entry in ole.direntries if entry) > 2 * len(data):
            raise ValueError("streams larger than the file")
