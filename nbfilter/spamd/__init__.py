"""The spamd front end, for spamc, Exim and isbg."""

from nbfilter.spamd.service import serve

__all__ = ["serve"]
