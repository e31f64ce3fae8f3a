"""The SMTP proxy: it has no queue, and answers 250 only after the next server has."""

from nbfilter.proxy.releasing import release
from nbfilter.proxy.service import Service, check, probe, serve

__all__ = ["Service", "check", "probe", "release", "serve"]
