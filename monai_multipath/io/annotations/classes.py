"""Names of object classes."""

import re
from collections.abc import Iterable, Mapping

from ..tables.headings import tidy
from .masks import value_name

ClassKey = str | int
"""A class as a file gives it: by its name, or by its value in an image."""
UNNAMED = re.compile(r"(class|counter) \d+")
"""What the readers call a class that a file only numbers."""


def name_of(key: ClassKey, names: Mapping[int, str]) -> str:
    """Name a class.

    Args:
        key: its name, or its value in a mask.
        names: the known names by value.

    Returns:
        Its normalised name, or one such as "class 3" if it has none.
    """
    return tidy(key if isinstance(key, str) else names.get(key) or f"class {value_name(key)}")


def values_by_name(class_values: Iterable[int], class_names: Mapping[int, str]) -> dict[str, int]:
    """Index classes by name.

    Args:
        class_values: the classes.
        class_names: the known names by value.

    Returns:
        The values by their names in lower case, which is how classes are compared.
    """
    return {name_of(value, class_names).casefold(): value for value in class_values}
