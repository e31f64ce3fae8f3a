import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nbfilter.cli import app
from nbfilter.cli.init import Placement
from nbfilter.settings import load, loading
from tests.harness.daemon import run

SNIPPETS = Path(__file__).parents[2] / "deploy/postfix"


@pytest.mark.parametrize("placement", Placement)
def test_the_file_loads_and_fits_the_lines_printed(tmp_path, placement):
    path = tmp_path / "new folder/nbfilter.toml"
    printed = run("init", "-c", path, "--placement", placement, "--domain", "Mine.example").stdout
    settings = load(path)
    assert settings.proxy.local_domains == ("mine.example",)
    assert f"nbfilter doctor -c '{path}'" in printed
    assert 'spam = "spam@Mine.example"' in printed

    [snippet] = (file.read_text() for file in SNIPPETS.glob(f"{placement}.*.cf"))
    assert snippet in printed
    ours = f"{settings.milter.listen} {settings.proxy.listen} {settings.proxy.upstream}"
    ports = re.findall(r"127\.0\.0\.1\]?(:\d+)", snippet)
    assert ports and all(port in ours for port in ports)


def test_the_unit_is_offered_only_where_it_can_write(tmp_path, monkeypatch):
    for name, options in ("usual", []), ("own", ["--state-dir", str(tmp_path)]):
        monkeypatch.setattr(loading, "DEFAULT_PATH", tmp_path / name)
        printed = CliRunner().invoke(app, ["init", *options], catch_exceptions=False).output
        assert ("systemctl enable" in printed, "nbfilter serve" in printed) == (not options, bool(options))


def test_it_never_overwrites(tmp_path):
    path = tmp_path / "nbfilter.toml"
    path.write_text("mine")
    done = run("init", env={"NBFILTER_CONFIG": str(path)}, check=False)
    assert done.returncode == 1 and "exists already" in done.stderr
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "hint"), [(["--placement", "edge"], "--domain"), (["--domain", "a@b"], "must be a domain")]
)
def test_it_writes_nothing_that_would_not_start(tmp_path, arguments, hint):
    done = run("init", "-c", tmp_path / "nbfilter.toml", *arguments, check=False)
    assert done.returncode == 1 and hint in done.stderr
    assert not list(tmp_path.iterdir())
