"""Run the system's Redis privately under the state folder, for as long as any nbfilter process needs it.

Two file locks do the counting, and the kernel releases them however a process ends. Every user holds
`users.lock` shared. Whoever starts or stops the server holds `control.lock`. A third, `server.lock`, is
held by the server itself, so it is known to be alive even while it is loading or shutting down.
"""

import fcntl
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nbfilter.errors import NbfilterError

_SOCKET = "redis.sock"
_MAX_SOCKET_PATH = 100
_PATIENCE = 120  # seconds; a large model takes a while to load
_OPTIONS = {
    "port": "0",
    "unixsocket": _SOCKET,
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",  # a report is on disk before it is acknowledged
    "save": "",
    "rdbcompression": "no",  # token ids are random
    "logfile": "",
    "loglevel": "warning",
}


class Embedded:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "redis"
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._owner = state_dir.stat()
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._directory = os.open(self._folder, os.O_RDONLY | os.O_NOFOLLOW)
            self._held.callback(os.close, self._directory)
            self._give_to_owner(self._directory)
            self._users = self._held.enter_context(self._open("users.lock"))
        except OSError as error:
            raise NbfilterError(
                f"cannot use state_dir {state_dir}: {error.strerror}. Run as its owner, or set another"
            ) from None
        self._socket = str(self._folder / _SOCKET)
        if len(os.fsencode(self._socket)) > _MAX_SOCKET_PATH:
            self._socket = f"/proc/self/fd/{self._directory}/{_SOCKET}"
        self.url = f"unix://{quote(self._socket)}"

    def __enter__(self) -> "Embedded":
        with self._control():
            fcntl.flock(self._users, fcntl.LOCK_SH)
        try:
            self.ensure()
            deadline = time.monotonic() + _PATIENCE
            while not self._ask(b"PING").startswith(b"+PONG"):
                if not self._alive() or time.monotonic() > deadline:
                    last_words = (self._folder / "redis.log").read_text(errors="replace").splitlines()[-3:]
                    raise NbfilterError("\n".join(["the embedded Redis did not start:", *last_words]))
                time.sleep(0.005)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._held, self._control():
            if _try_lock(self._users):
                deadline = time.monotonic() + _PATIENCE
                while self._alive() and time.monotonic() < deadline:
                    self._ask(b"SHUTDOWN")
                    time.sleep(0.005)
            fcntl.flock(self._users, fcntl.LOCK_UN)

    def ensure(self) -> bool:
        """Start the server if it is not running. Returns whether it had to."""
        with self._control(), self._open("server.lock") as lock:
            if self._process:
                self._process.poll()  # reaps it
            if not _try_lock(lock):
                return False
            program = shutil.which("redis-server") or shutil.which("valkey-server")
            if not program:
                raise NbfilterError(
                    "neither redis-server nor valkey-server is installed. Install one (`sudo apt-get install "
                    "redis-server`, `sudo dnf install valkey` or `brew install valkey`), or set redis.url"
                )
            options = [word for name, value in _OPTIONS.items() for word in (f"--{name}", value)]
            with self._open("redis.log", os.O_APPEND) as output:
                self._process = subprocess.Popen(
                    [program, *options],
                    cwd=self._folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[lock],
                    start_new_session=True,  # Ctrl-C must not take it from other users
                    umask=0o077,
                    **self._as_owner(),
                )
            return True

    def _alive(self) -> bool:
        with self._open("server.lock") as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)

    def _ask(self, command: bytes) -> bytes:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
            server.settimeout(5)
            server.connect(self._socket)
            server.sendall(command + b"\r\n")
            return server.recv(100)
        return b""

    @contextmanager
    def _control(self) -> Iterator[None]:
        with self._open("control.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _open(self, name: str, flags: int = 0) -> Iterator[int]:
        file = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, 0o600, dir_fd=self._directory)
        try:
            self._give_to_owner(file)
            yield file
        finally:
            os.close(file)

    def _as_owner(self) -> dict[str, Any]:
        """`sudo nbfilter train` must not leave files that the daemon's own user cannot open."""
        if os.geteuid() == 0 != self._owner.st_uid:
            return {"user": self._owner.st_uid, "group": self._owner.st_gid, "extra_groups": []}
        return {}

    def _give_to_owner(self, file: int) -> None:
        if self._as_owner():
            os.fchown(file, self._owner.st_uid, self._owner.st_gid)


def _try_lock(file: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
