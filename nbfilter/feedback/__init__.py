"""Turn what users send, move and mark into lessons for the engine."""

from nbfilter.feedback.listener import intercept, serve
from nbfilter.feedback.watcher import watch

__all__ = ["intercept", "serve", "watch"]
