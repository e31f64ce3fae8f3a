"""`nbfilter release`: deliver quarantined mail after all."""

from typing import Annotated

import typer

from nbfilter.cli.common import PATH_HELP, ConfigOption, LocalOption, Sources, complain, load_settings
from nbfilter.errors import NbfilterError
from nbfilter.telemetry.log import printable


def release(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help=PATH_HELP)],
    server: Annotated[
        str, typer.Option(metavar="URL", help="Such as smtp://127.0.0.1:10026. Default: proxy.upstream.")
    ] = "",
    config: ConfigOption = None,
    local: LocalOption = False,
) -> None:
    """Send quarantined messages to the recipients they were meant for."""
    import asyncio

    from nbfilter import proxy
    from nbfilter.mail import Message

    settings, sources = load_settings(config, local, required=not server).proxy, Sources()

    async def release_all() -> int:
        failures = 0
        for item in sources.read(paths):
            try:
                async for recipient, reply in proxy.release(settings, Message(item.raw), server):
                    print(printable(f"{item.source}: {recipient}: {reply}"))
                    failures += not reply.ok
            except NbfilterError as error:
                complain(printable(f"{item.source}: {error}"))
                failures += 1
        return failures

    if failures := asyncio.run(release_all()):
        raise NbfilterError(f"{failures} could not be released")
    sources.finish()
