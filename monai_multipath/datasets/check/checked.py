"""The result of the data check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...core.options import LabelKind
from ...io.annotations.classes import ClassKey, name_of, values_by_name
from ...utils.errors import UserError, counted
from ..cases import Finding
from .records import CaseSummary, with_class_values


@dataclass(frozen=True)
class DataCheck:
    """A checked data set.

    Attributes:
        records: a summary of each case that could be read.
        findings: the problems and notes.
        labels: what the masks hold.
        class_values: the classes, without the background.
        class_names: their names by value.
        is_ct: whether the data set says that its images are CT.
    """

    records: list[CaseSummary]
    findings: list[Finding]
    labels: LabelKind
    class_values: list[int]
    class_names: dict[int, str] = field(default_factory=dict)
    is_ct: bool = False

    @property
    def problems(self) -> list[str]:
        """The messages of the findings that stop training."""
        return [finding.message for finding in self.findings if finding.is_problem]

    def object_count(self, record: CaseSummary) -> int:
        """Count the labelled objects of one image.

        Args:
            record: one of ``records``.

        Returns:
            The number of instances, connected components or annotations.
        """
        if record.mask is None:
            return record.case.annotations.total if record.case.annotations else 0
        return record.mask.ids if self.labels == "instances" else record.mask.pieces

    @property
    def has_object_classes(self) -> bool:
        """Whether the labels are instances with more than one class."""
        return self.labels == "instances" and len(self.class_values) > 1

    def class_counts(self) -> dict[str, int]:
        """Count the objects of each class.

        Returns:
            The counts by class name; empty unless the objects have classes.
        """
        counts = dict.fromkeys(self.class_values, 0) if self.has_object_classes else {}
        for record in self.records if counts else ():
            for key, count in record.classes.items():
                counts[record.case.numbering[key]] += count
        return {name_of(value, self.class_names): count for value, count in counts.items()}

    def without_object_classes(self) -> "DataCheck":
        """Ignore the objects' classes.

        Returns:
            The data set as a model of one class sees it.
        """
        return replace(self, class_values=[1], class_names={}) if self.has_object_classes else self

    def numbered_as(self, class_values: Sequence[int], class_names: Mapping[int, str]) -> "DataCheck":
        """Give each class the value of a model's class of the same name.

        Semantic masks keep their values, unless the model knows all their names. Labels that do not tell the model's
        classes apart are left with one class.

        Args:
            class_values: the model's.
            class_names: the model's, by value.

        Returns:
            The renumbered data set.

        Raises:
            UserError: if objects have a class that the model lacks.
        """
        values = values_by_name(class_values, class_names)
        own = values_by_name(self.class_values, self.class_names)
        strangers = [name_of(value, self.class_names) for name, value in own.items() if name not in values]
        alike = replace(self, class_values=list(class_values), class_names=dict(class_names))
        if self.labels == "classes":
            if strangers or len(own) < len(self.class_values) or len(values) < len(class_values):
                return alike
            numbering: dict[ClassKey, int] = {value: values[name] for name, value in own.items()}
            return replace(alike, records=[replace(r, case=replace(r.case, numbering=numbering)) for r in self.records])
        used = {value for record in self.records for value in record.case.numbering.values()}
        strangers = [name for name in strangers if own[name.casefold()] in used]
        if not used or (strangers and len(own) == 1):
            return self.without_object_classes()
        if strangers:
            raise UserError(
                f"The labels have the class '{strangers[0]}', and the model's classes are "
                f"{', '.join(name_of(value, class_names) for value in class_values)}; name them alike, "
                "or add --labels instances to score the objects whatever their class."
            )
        return replace(alike, records=with_class_values(self.records, values))

    def summary(self) -> str:
        """Describe the data set.

        Returns:
            One sentence on its images and objects, and another on any classes.
        """
        if not self.records:
            return "No usable images."
        shapes = sorted({record.shape for record in self.records}, key=np.prod)
        sizes = " to ".join(dict.fromkeys(" x ".join(map(str, shape)) for shape in (shapes[0], shapes[-1])))
        counts = [self.object_count(record) for record in self.records]
        diameters = [record.diameter for record in self.records if record.diameter]
        across = f", typically {np.median(diameters):.0f} px across" if diameters else ""
        by_class = [f"{name} ({count})" for name, count in self.class_counts().items()]
        if by_class and (without := sum(counts) - sum(self.class_counts().values())):
            by_class.append(f"and {counted(without, 'object')} without one")
        classes = f" Classes: {', '.join(by_class)}; --labels instances ignores them." if by_class else ""
        return (
            f"{counted(len(self.records), 'image')} of {sizes} px; labels are {self.labels}; "
            f"{sum(counts)} objects, {min(counts)} to {max(counts)} an image{across}.{classes}"
        )

    def require_clean(self) -> None:
        """Stop if the check found a problem.

        Raises:
            UserError: with every problem.
        """
        problems = self.problems
        if len(problems) > 1:
            raise UserError(f"The data has {len(problems)} problems:\n" + "\n".join(f"- {p}" for p in problems))
        if problems:
            raise UserError(problems[0])
