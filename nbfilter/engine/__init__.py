"""Classify and learn: the only path to either, for every front end."""

from nbfilter.engine.core import Engine, Learned
from nbfilter.engine.history import HistoryRow
from nbfilter.engine.status import Share, Status
from nbfilter.policy import Example
from nbfilter.store import Rank, Record, Reporter

__all__ = ["Engine", "Example", "HistoryRow", "Learned", "Rank", "Record", "Reporter", "Share", "Status"]
