"""What a results folder stores about samples."""

from typing import Self

from pydantic import ConfigDict, JsonValue, ValidationError

from ....core.options import RuleName
from ....results.record import SHARED_FILE, Shared
from ....utils.errors import UserError
from .concentration import RULES
from .sheet import Plating


class PlateShared(Shared):
    """What a folder's images have in common, with the fields for CFU/mL.

    Attributes:
        platings: the sheets' lines. Since format 4 they, and the next three fields, change only in the journal.
        rule: the rule for CFU/mL.
        countable: the countable range, if it is not the rule's own.
        control: the sample against which log reductions are given.
        earlier_samples: rows of ``samples.csv`` from format 1, which did not keep its sheet.
        earlier_counts: by key, the count of each plate that those rows may rest on.
    """

    model_config = ConfigDict(extra="forbid")

    platings: list[Plating] = []
    rule: RuleName = "pooled"
    countable: tuple[int, int] | None = None
    control: str = ""
    earlier_samples: list[dict[str, JsonValue]] = []
    earlier_counts: dict[str, int] = {}

    @classmethod
    def of(cls, shared: Shared, **changes: object) -> Self:
        """Read the fields that the toolkit only keeps.

        Args:
            shared: what the record holds.
            changes: fields to replace.

        Returns:
            The same, with those fields checked.

        Raises:
            UserError: if they are damaged.
        """
        try:
            return cls.model_validate(dict(shared) | changes)
        except ValidationError as error:
            raise UserError(f"The record's {SHARED_FILE} is damaged; choose another folder for the results.") from error

    @property
    def countable_range(self) -> tuple[int, int]:
        """The fewest and the most colonies of a countable plate."""
        return self.countable or RULES[self.rule].countable

    @property
    def is_plates(self) -> bool:
        """Whether a model for plates counted the images."""
        return "class" in self.count_columns
