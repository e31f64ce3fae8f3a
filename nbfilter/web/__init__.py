"""The dashboard, the Prometheus metrics and the health checks, over HTTP."""

from nbfilter.web.access import login_url
from nbfilter.web.server import serve

__all__ = ["login_url", "serve"]
