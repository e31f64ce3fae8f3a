"""The [proxy] section."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from nbfilter.settings.base import Listen, Section


class Proxy(Section):
    """The SMTP proxy. A file that leaves it out runs only the milter or spamd."""

    listen: Listen = Field("127.0.0.1:10025", description="Where mail comes in.")
    upstream: Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(
        (), description="Where mail goes next."
    )
    placement: Literal["edge", "before-queue", "after-queue"] | None = Field(
        None, description="Where the proxy stands."
    )
    local_domains: tuple[Annotated[str, StringConstraints(to_lower=True)], ...] = Field(
        (), description="The domains this site receives mail for."
    )

    @property
    def enabled(self) -> bool:
        return bool(self.upstream)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.model_fields_set - {"local_domains"}:
            if not self.upstream:
                raise ValueError('upstream is required, such as "smtp://127.0.0.1:10026"')
            if not self.placement:
                raise ValueError('placement is required: "edge", "before-queue" or "after-queue"')
        return self
