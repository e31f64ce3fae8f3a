"""The log: one line an event, as text or JSON. Nothing from a message can end a line or drive a terminal."""

import json
import logging
import re
import sys
import time
from functools import lru_cache

_MAX_VALUE = 1000  # characters; a header can be a megabyte long
_NEEDS_QUOTES = re.compile(r'[ "=\\]')
_logger = logging.getLogger("nbfilter")
_as_json = False


def printable(text: str) -> str:
    """The text with control characters, line ends and direction overrides written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def configure(level: str, as_json: bool) -> None:
    global _as_json
    _as_json = as_json
    # Libraries stay at warning whatever the level: aiosmtpd's debug log holds bodies, imapclient's too.
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[_Handler()], force=True)
    _logger.setLevel(level.upper())


def event(name: str, **fields: object) -> None:
    """Log at info level. Empty fields are left out."""
    if _logger.isEnabledFor(logging.INFO):
        _write("info", name, fields)  # a LogRecord would cost more than the rest of the line


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _write(record.levelname.lower(), self.format(record), {})


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def _write(level: str, name: str, fields: dict[str, object]) -> None:
    now = _timestamp(int(time.time()))
    fields = {key: v[:_MAX_VALUE] if isinstance(v, str) else v for key, v in fields.items() if v != ""}
    if _as_json:
        line = json.dumps({"time": now, "level": level, "event": name, **fields}, default=str)
    else:
        pairs = (f"{key}={_quoted(str(value))}" for key, value in fields.items())
        line = printable(" ".join((now, level, name, *pairs)))
    try:
        sys.stderr.write(line + "\n")
    except OSError:  # a full disk or a closed pipe must not stop mail
        return


def _quoted(value: str) -> str:
    if _NEEDS_QUOTES.search(value):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return value
