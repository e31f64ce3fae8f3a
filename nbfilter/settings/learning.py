"""The [learning] section."""

from typing import Literal

from pydantic import Field

from nbfilter.settings.base import Section


class Learning(Section):
    """What the shared model takes from users, and what it learns on its own."""

    daily_cap: int = Field(
        1000,
        ge=0,
        description="How much one user's reports may move the shared model in a day, in points. A report "
        "costs 1 point if the model agrees with it and up to 100 if the model is sure it is wrong. Reports "
        "over the cap still count for that user's own mail.",
    )
    automatic: Literal["off", "ham", "both"] = Field(
        "off",
        description="Learn from the filter's own sure verdicts: `ham` only, or `both` classes. This "
        "lets anyone who can send you mail move the model; docs/accuracy.md measures how far.",
    )
    certainty: float = Field(
        0.99, ge=0.9, lt=1, description="How probable a class must be for `automatic` to learn it."
    )

    def automatic_label(self, probability: float) -> bool | None:
        """The label that a scanned message is learned under without a report, or None."""
        if self.automatic != "off" and 1 - probability >= self.certainty:
            return False
        return True if self.automatic == "both" and probability >= self.certainty else None
