"""The `dashboard` command."""

from nbfilter.cli.common import ConfigOption, LocalOption, load_settings
from nbfilter.errors import NbfilterError


def dashboard(config: ConfigOption = None, local: LocalOption = False) -> None:
    """Print a link that signs you in to the dashboard, good for 12 hours."""
    from nbfilter.web.access import SECRET_FILE, login_url

    settings = load_settings(config, local)
    try:  # were it generated here, by root, the daemon could not read it
        if settings.web.listen:
            (settings.state_dir / SECRET_FILE).stat()
    except OSError as error:
        raise NbfilterError(
            f"{error.filename}: {error.strerror}; start the daemon first, and run this as its user"
        ) from None
    print(login_url(settings))
