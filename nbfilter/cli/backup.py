"""`export` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from nbfilter.cli.common import ConfigOption, LocalOption, load_settings, progress_bar

FileArgument = Annotated[Path, typer.Argument(metavar="FILE")]


def export(file: FileArgument, config: ConfigOption = None, local: LocalOption = False) -> None:
    """Write the model and its ledger to a file, while mail flows. Keep it as private as mail."""
    from nbfilter.store import backup, connect

    with connect(load_settings(config, local)) as store, progress_bar("Exporting") as tick:
        count = backup.export(store.follower, file, tick)
    print(f"Exported {count:,} messages to {file}.")


def import_(
    file: FileArgument,
    force: Annotated[bool, typer.Option("--force", help="Replace a model that is already there.")] = False,
    config: ConfigOption = None,
    local: LocalOption = False,
) -> None:
    """Restore an export, all or nothing."""
    from nbfilter.store import backup, connect

    with connect(load_settings(config, local)) as store, progress_bar("Importing") as tick:
        count = backup.restore(store, file, force, tick)
    print(f"Imported {count:,} messages from {file}.")
