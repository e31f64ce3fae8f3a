"""`nbfilter demo`."""

from typing import Annotated

import typer


def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after showing the verdicts.")] = False,
) -> None:
    """Run a private daemon on sample mail, and show what it does."""
    from nbfilter.cli.demo import tour

    tour.run(once)
