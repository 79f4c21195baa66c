"""Leaving objects out by their size, shape, confidence or place."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class ObjectFilter:
    """Which objects count. A value of 0 sets no limit.

    Args:
        least_diameter: in the unit of the objects' sizes.
        largest_diameter: likewise.
        least_roundness: the minor axis over the major axis, as ImageJ defines roundness: 1 for a disc.
        least_confidence: from 0 to 1.
        exclude_edge: leave out the objects that the image's edge cuts.

    Example::

        kept = ObjectFilter(least_diameter=10, exclude_edge=True).keeps(segment(image).objects)
    """

    least_diameter: float = 0
    largest_diameter: float = 0
    least_roundness: float = 0
    least_confidence: float = 0
    exclude_edge: bool = False

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Pick a filter's limits from among other values.

        Args:
            values: such as a row of ``counts.csv``.

        Returns:
            The filter, without the limits that are missing or empty.
        """
        return cls(**{name: values[name] for name in FILTER_NAMES if values.get(name)})

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by name."""
        return {name: value * 1 for name, value in asdict(self).items() if value}

    def keeps(self, objects: Mapping[str, Any]) -> np.ndarray:
        """Apply the filter.

        Args:
            objects: the columns of ``objects.csv``.

        Returns:
            For each object, whether it counts.
        """
        diameters = np.asarray(objects["diameter"])
        kept = (diameters >= self.least_diameter) & (diameters <= (self.largest_diameter or np.inf))
        kept &= roundness(objects) >= self.least_roundness
        kept &= np.asarray(objects["confidence"]) >= self.least_confidence
        return kept & ~(np.asarray(objects["touches_edge"], bool) & bool(self.exclude_edge))

    def in_words(self, unit: str) -> str:
        """Describe the filter.

        Args:
            unit: of the diameters.

        Returns:
            A phrase such as "a least diameter of 10 µm and the image's edge".
        """
        unit = f" {unit.replace('um', 'µm')}".rstrip()
        phrases = {
            "least_diameter": f"a least diameter of {self.least_diameter:g}{unit}",
            "largest_diameter": f"a largest diameter of {self.largest_diameter:g}{unit}",
            "least_roundness": f"a least roundness of {self.least_roundness:g}",
            "least_confidence": f"a least confidence of {self.least_confidence:.0%}",
            "exclude_edge": "the image's edge",
        }
        *others, last = [phrases[name] for name in self.limits] or [""]
        return f"{', '.join(others)} and {last}" if others else last


FILTER_NAMES = tuple(declared.name for declared in fields(ObjectFilter))


def roundness(objects: Mapping[str, Any]) -> np.ndarray:
    """Measure how round objects are.

    Args:
        objects: the columns of ``objects.csv``.

    Returns:
        Each object's minor axis over its major axis.
    """
    return np.asarray(np.divide(objects["minor_axis"], objects["major_axis"]))
