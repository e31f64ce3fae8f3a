"""The `doctor` command. The checks are in checks.py."""

from collections import Counter

import typer

from nbfilter.cli.common import ConfigOption, LocalOption, load_settings
from nbfilter.telemetry.log import printable

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def doctor(config: ConfigOption = None, local: LocalOption = False) -> None:
    """Check the set-up and say how to fix what is wrong. Sends no mail. Exits 1 if there is a problem."""
    from nbfilter.cli.checks import examine
    from nbfilter.settings import find

    levels: Counter[str] = Counter()
    for level, topic, text, fix in examine(
        lambda: load_settings(config, local), None if local else find(config)
    ):
        levels[level] += 1
        typer.echo(f"{typer.style(level.ljust(8), fg=_COLOURS[level])} {topic:12} {printable(text)}")
        if fix:
            typer.echo(f"{'':21} Fix: {printable(fix)}")
    counts = (
        f"{n or 'no'} {level}{'s' * (n != 1)}" for level in ("problem", "warning") for n in [levels[level]]
    )
    typer.echo(f"\nFound {' and '.join(counts)}.")
    raise typer.Exit(bool(levels["problem"]))
