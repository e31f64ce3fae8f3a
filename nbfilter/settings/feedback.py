"""The [feedback] section."""

from pydantic import Field

from nbfilter.settings.base import Listen, Section


class Feedback(Section):
    """How users' reports reach the model."""

    listen: Listen | None = Field("127.0.0.1:10027", description="Mail to spam@ and ham@ here trains.")
