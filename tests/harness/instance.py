"""What the private Postfix, Dovecot and Exim instances share, and the deploy/ snippets they load."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.harness.servers import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
DOMAIN = "example.org"
USERS = tuple(f"{name}@{DOMAIN}" for name in ("user1", "user2", "user3", "postmaster", "quarantine"))
PASSWORD = "secret"


def snippet(name, replacements=None):
    """The text of deploy/NAME with each key (a port, a path) replaced. A key it lacks is an error."""
    text = (DEPLOY / name).read_text()
    wanted = {str(old): str(new) for old, new in (replacements or {}).items()}
    if missing := [old for old in wanted if old not in text]:
        raise ValueError(f"deploy/{name} does not contain {missing}")
    # One pass, so that a new port is never taken for an old one.
    pattern = "|".join(map(re.escape, sorted(wanted, key=len, reverse=True)))
    return re.sub(pattern, lambda match: wanted[match[0]], text) if wanted else text


def maildir_messages(maildir):
    """The messages in one Maildir folder, oldest first."""
    files = [*maildir.glob("new/*"), *maildir.glob("cur/*")]
    return [file.read_bytes() for file in sorted(files, key=lambda file: file.stat().st_mtime_ns)]


class Instance:
    """A server in its own scratch folder: a context manager that starts it, then stops and removes it.

    The folder is not pytest's tmp_path, which the accounts these servers switch to cannot enter.
    The server's log is printed on the way out, so pytest shows it beside a failure.
    """

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"nbfilter-{type(self).__name__.lower()}-"))
        self.folder.chmod(0o755)
        self.process = None

    def start(self):
        raise NotImplementedError

    def stop(self):
        if self.process:
            children = psutil.Process(self.process.pid).children(True) if self.process.poll() is None else []
            self.process.terminate()
            self.process.wait(30)
            for child in children:  # Dovecot lets its IMAP sessions outlive it
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        print(self.log())
        shutil.rmtree(self.folder)

    def spawn(self, *command, **options):
        with (self.folder / "output").open("ab") as output:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )

    def write(self, name, text, mode=0o644):
        """Put a file where the server can read it, and return its path."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        os.utime(path, (time.time() - 10,) * 2)  # Postfix waits for a file that has only just changed
        return path

    def directory(self, name, owner="nobody"):
        path = self.folder / name
        path.mkdir(parents=True, exist_ok=True)
        shutil.chown(path, owner)
        return path

    def log(self):
        files = (self.folder / "output", self.folder / "log")
        return "".join(file.read_text(errors="replace") for file in files if file.exists())

    def maildir(self, user):
        return self.folder / "mail" / user

    def delivered(self, user=USERS[0], folder=""):
        """The messages now in a user's inbox, or in a folder such as "Junk"."""
        return maildir_messages(self.maildir(user) / (folder and f".{folder}"))

    def wait_for_mail(self, count=1, user=USERS[0], folder=""):
        wait_until(lambda: len(self.delivered(user, folder)) >= count, 20)
        return self.delivered(user, folder)
