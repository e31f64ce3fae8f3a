"""The [web] section."""

from pydantic import Field

from nbfilter.settings.base import Listen, Section


class Web(Section):
    """The dashboard, metrics and health checks."""

    listen: Listen | None = Field(None, description="Off until set.")
