import itertools

import pytest
from imapclient import imap_utf7

from tests.feedback.watching import Watching

KEYWORDS = ["$Junk", "$NotJunk", "NonJunk"]


class Box:
    def __init__(self, root):
        self.root, self.config, self.numbers = root, {"maildir": root}, itertools.count(100)
        self.folder("INBOX")
        self.folder("Junk")

    def folder(self, name):
        path = self.root if name == "INBOX" else self.root / f".{imap_utf7.encode(name).decode()}"
        for part in "tmp", "new", "cur":
            (path / part).mkdir(parents=True, exist_ok=True)
        return path

    def add(self, folder, raw):
        (self.root / "tmp/x").write_bytes(raw)
        (self.root / "tmp/x").rename(self.folder(folder) / f"new/{next(self.numbers)}")

    def find(self, raw, folder):
        return next(file for file in self.folder(folder).glob("[nc]*/*") if file.read_bytes() == raw)

    def move(self, raw, source, target):
        self.find(raw, source).rename(self.folder(target) / f"cur/{next(self.numbers)}:2,S")

    def mark(self, raw, folder, keyword):
        path, file = self.folder(folder), self.find(raw, folder)
        (self.root / "tmp/x").write_text("".join(f"{n} {word}\n" for n, word in enumerate(KEYWORDS)))
        (self.root / "tmp/x").rename(path / "dovecot-keywords")
        file.rename(path / f"cur/{file.name}:2,{'abc'[KEYWORDS.index(keyword)]}")

    def renumber(self, folder):
        for file in list(self.folder(folder).glob("new/*")):
            file.rename(file.with_name(str(next(self.numbers))))

    def contents(self):
        return sorted(self.root.glob("[nc]*/*"))


class TestMaildir(Watching):
    @pytest.fixture
    def box(self, tmp_path):
        return Box(tmp_path)
