"""`nbfilter address`: print a user's secret feedback addresses."""

from typing import Annotated

import typer

from nbfilter.cli.common import ConfigOption, LocalOption, load_settings
from nbfilter.errors import NbfilterError


def address(
    user: Annotated[str, typer.Argument(help="A login or mail address.")],
    config: ConfigOption = None,
    local: LocalOption = False,
) -> None:
    """Print the addresses at which USER can report spam and ham from anywhere, without logging in."""
    from nbfilter.feedback.addresses import secret_address

    settings = load_settings(config, local)
    feedback, name = settings.feedback, settings.user(user)
    if not feedback.secret:
        raise NbfilterError("set feedback.secret first, to the output of `openssl rand -hex 16` for example")
    domain = next(iter(settings.proxy.local_domains), name.partition("@")[2])
    for label, names in (("spam", feedback.spam), ("ham", feedback.ham)):
        for base in names[:1]:
            if "@" not in base and not domain:
                raise NbfilterError(f"give feedback.{label} as a full address, so that its domain is known")
            full = base if "@" in base else f"{base}@{domain}"
            print(label, secret_address(full, name, feedback.secret.get_secret_value()))
