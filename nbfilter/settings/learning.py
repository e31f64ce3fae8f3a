"""The [learning] section."""

from pydantic import Field

from nbfilter.settings.base import Section


class Learning(Section):
    """What the shared model takes from users, and what it learns on its own."""

    daily_cap: int = Field(
        100,
        ge=0,
        description="How much one user's reports may move the shared model in a day, in points. A report "
        "costs 1 point if the model agrees with it and up to 25 if the model is sure it is wrong. Reports "
        "over the cap still count for that user's own mail.",
    )

    def automatic_label(self, probability: float) -> bool | None:
        """The label that a scanned message is learned under without a report, or None."""
        return None
