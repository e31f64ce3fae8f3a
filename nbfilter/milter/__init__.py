"""The milter front end, for Postfix and Sendmail."""

from nbfilter.milter.service import serve

__all__ = ["serve"]
