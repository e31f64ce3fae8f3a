"""SMTP and LMTP in both directions: the aiosmtpd subclass that receives, and the onward client."""

from nbfilter.smtp.handler import Client, Handler, Intercept, Path, Reply

__all__ = ["Client", "Handler", "Intercept", "Path", "Reply"]
