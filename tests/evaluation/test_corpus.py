import tempfile

import pytest

from nbfilter.errors import NbfilterError
from nbfilter.evaluation.corpus import from_index, from_mailboxes
from nbfilter.mailboxes import Item


def test_an_index_as_people_save_it(tmp_path):
    (tmp_path / "a b").write_bytes(b"Subject: a\n\n")
    (tmp_path / "empty").write_bytes(b"")
    (tmp_path / "index").write_bytes(b"\xef\xbb\xbf# note\r\nSpam\ta b \r\n\r\n ham  empty")
    assert [(s.spam, s.load()) for s in from_index(tmp_path)] == [(True, b"Subject: a\n\n"), (False, b"")]


@pytest.mark.parametrize(
    ("line", "why"),
    [("junk index", "expected 'spam PATH'"), ("spam", "expected"), ("ham a", "there is no file")],
)
def test_a_bad_line_is_named(tmp_path, line, why):
    (tmp_path / "index").write_text(f"\n{line}\n")
    with pytest.raises(NbfilterError, match=f"index:2: {why}"):
        from_index(tmp_path / "index")


def dated(day, header="Date: "):
    return Item(str(day), f"{header}{day} Jan 2024 00:00:00 +0000\nDate: 1 Jan 1990 00:00 +0000\n\n".encode())


def order(spam, ham):
    warnings = []
    with tempfile.TemporaryFile() as spool:
        samples = from_mailboxes(spam, ham, spool, warnings.append)
        assert sorted(sample.load() for sample in samples) == sorted(item.raw for item in spam + ham)
    return "".join(sample.source for sample in samples), " ".join(warnings)


def test_mailboxes_are_merged_by_time_of_arrival():
    assert order([dated(4, "Received: by mx; "), dated(2)], [dated(5), dated(1), dated(3)]) == ("12345", "")


def test_classes_from_different_periods_draw_a_warning():
    sequence, warning = order([dated(8), dated(9)], [dated(1), dated(2)])
    assert sequence == "1289" and "different periods" in warning


def test_undated_mail_is_interleaved():
    sequence, warning = order([Item("s", b"\nx")] * 2, [Item("h", b"\ny")] * 4)
    assert sequence == "hshhsh" and "no date" in warning
