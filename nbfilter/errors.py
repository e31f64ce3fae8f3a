"""The errors that are meant for people: each message names the cause and, where there is one, the fix."""


class NbfilterError(Exception):
    """A command prints this and exits non-zero."""


class Unavailable(NbfilterError):
    """Redis cannot be reached or written just now. Trying again later is safe."""
