"""What the sheets of plates and of conditions share: the names of replicates and regions."""

import re

from .headings import FULL_WIDTH

REPLICATE_COLUMN = (
    "biologicalreplicate", "biologicalrep", "bioreplicate", "biorep", "biologicalrepeat",
    "replicate", "replicates", "replicateno", "replicatenumber", "replicateid", "rep", "repeat",
)  # fmt: skip


def replicate_name(written: str) -> str:
    """Give a replicate's name one spelling.

    Args:
        written: a cell.

    Returns:
        It in upper case, with a spreadsheet's ``1.0`` as 1.
    """
    return re.sub(r"^(\d+)[.,]0+$", r"\1", written.translate(FULL_WIDTH)).upper()


def region_name(written: str) -> str:
    """Spell a region as results do.

    Args:
        written: a cell.

    Returns:
        It with ``a01`` as A1, and a spreadsheet's ``2.0`` as 2.
    """
    return re.sub(r"\s|(?<![\d.,])0+(?=\d)|[.,]0+$", "", written).upper()
