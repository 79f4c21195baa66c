"""Names of a microplate's wells."""

import re
from collections.abc import Sequence

_WELL = re.compile(r"(?:well)?\s*([A-Z]|A[A-F])[ _\-]*0*([1-9]\d?)", re.IGNORECASE)
_FIELD_OF_WELL = re.compile(r"(?<=\d)[ _#\-]+\d+$")


def well_name(text: str) -> str:
    """Write a well in the one form that results use.

    Args:
        text: such as ``b2``, ``B02``, ``B-2`` or ``Well B2``.

    Returns:
        The row and a column of two digits, as in ``B02``, or an empty text if ``text`` is no well.
    """
    found = _WELL.fullmatch(text.strip())
    return f"{found[1].upper()}{int(found[2]):02d}" if found else ""


def wells_of_scenes(names: Sequence[str]) -> list[str]:
    """Read the wells in the names of a file's scenes, such as ``B2`` or ``B02_0001``.

    Args:
        names: each scene's name.

    Returns:
        Each scene's well. All are empty unless every scene is named for a well.
    """
    wells = [well_name(_FIELD_OF_WELL.sub("", name)) for name in names]
    rows = {well[:-2] for well in wells}
    # P1, P2 or R1, R2 are positions and regions far more often than a plate's last rows.
    return wells if all(wells) and not (len(rows) == 1 and min(rows) >= "P") else [""] * len(names)
