"""SMTP and LMTP in both directions: the aiosmtpd subclass that receives, and the onward client.

The client is our own because aiosmtplib has no LMTP or pipelining and does not keep replies verbatim.
"""

from nbfilter.smtp.connection import Connection, Forwarding, Host, Manners, UpstreamError
from nbfilter.smtp.delivery import Delivery, send, send_through
from nbfilter.smtp.handler import Client, Handler, Intercept, Path, Reply
from nbfilter.smtp.limits import Options
from nbfilter.smtp.server import Server, serve
from nbfilter.smtp.upstream import Upstream

__all__ = [
    "Client",
    "Connection",
    "Delivery",
    "Forwarding",
    "Handler",
    "Host",
    "Intercept",
    "Manners",
    "Options",
    "Path",
    "Reply",
    "Server",
    "Upstream",
    "UpstreamError",
    "send",
    "send_through",
    "serve",
]
