"""Read and stamp mail. No I/O, and no input raises: broken mail is read as far as it makes sense."""

from nbfilter.mail.fields import address, untagged
from nbfilter.mail.message import Message
from nbfilter.mail.reading import Reading, read
from nbfilter.mail.stamping import identity, identity_in_steps, stamp

__all__ = ["Message", "Reading", "address", "identity", "identity_in_steps", "read", "stamp", "untagged"]
