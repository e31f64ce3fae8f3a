"""The [milter] and [spamd] sections."""

from pydantic import Field

from nbfilter.settings.base import Listen, Section


class Milter(Section):
    """The milter, for Postfix and Sendmail."""

    listen: Listen | None = Field(None, description="Off until set.")


class Spamd(Section):
    """The spamd protocol, for spamc and Exim."""

    listen: Listen | None = Field(None, description="Off until set.")
