"""The running daemon: a supervisor, mail workers, and one keeper for the work a node does only once."""

from nbfilter.daemon.supervisor import Supervisor

__all__ = ["Supervisor"]
