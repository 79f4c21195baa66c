"""Who made a model, under which licence, and on whose work it builds."""

import filecmp
import json
from dataclasses import dataclass
from pathlib import Path

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from ...core.installed import SHIPPED_MODELS
from ...core.settings import WEIGHTS_FILE
from ...utils.errors import UserError


@dataclass(frozen=True)
class Credit:
    """What a package says of its model's origin.

    Attributes:
        authors: those who trained it.
        licence: an SPDX identifier.
        shipped: the name of the shipped model that it is or was fine-tuned from, if any.
        is_shipped: whether it is that model itself.
        has_lost_origin: whether the runs that it comes from could not be followed back to the first.
    """

    authors: list[str]
    licence: str
    shipped: str = ""
    is_shipped: bool = False
    has_lost_origin: bool = False

    @property
    def files(self) -> dict[str, Path]:
        """The shipped model's licence, its data's credit and, for that model itself, its card."""
        if not self.shipped:
            return {}
        folder = SHIPPED_MODELS[self.shipped]
        files = {"LICENSE.txt": folder / "LICENSE", "data_license.txt": folder / "docs/data_license.txt"}
        return files | ({"model_card.md": folder / "docs/README.md"} if self.is_shipped else {})


def credit_for(folder: Path, authors: list[str], licence: str | None) -> Credit:
    """Work out a model's credit. A run's metadata names this project's developers, so its own authors must be given.

    Args:
        folder: the model's.
        authors: of a user's run.
        licence: of a user's run, as an SPDX identifier.

    Returns:
        The credit.

    Raises:
        UserError: if a run lacks valid authors or a licence, or if a shipped model is given any.
    """
    if name := _shipped_name(folder):
        if authors or licence:
            raise UserError(f"The model {name} has its own authors and licence; leave author and license out.")
        metadata = json.loads((SHIPPED_MODELS[name] / "configs/metadata.json").read_bytes())
        return Credit([metadata["authors"]], "Apache-2.0", name, is_shipped=True)
    if not (authors and licence):
        raise UserError("A bioimage.io model names its authors and licence; give --author and --license, such as MIT.")
    if any(not author.strip() or {"/", "\\"} & set(author) for author in authors):
        raise UserError("The bioimage.io format allows no author whose name is empty or has a slash.")
    origin = _origin(folder)
    return Credit(authors, _identifier(licence), origin or "", has_lost_origin=origin is None)


def _identifier(licence: str) -> str:
    try:
        identifier = str(canonicalize_license_expression(licence))
    except InvalidLicenseExpression:
        identifier = ""
    if not identifier or " " in identifier or identifier.startswith("LicenseRef"):
        raise UserError(f"The licence '{licence}' is not an SPDX identifier, such as MIT, Apache-2.0 or CC-BY-4.0.")
    return identifier


def _shipped_name(folder: Path) -> str:
    """Know a shipped model by its weights, so also in a copy of its bundle."""
    weights = folder / WEIGHTS_FILE
    return next((name for name, own in SHIPPED_MODELS.items() if _are_same(weights, own / WEIGHTS_FILE)), "")


def _are_same(one: Path, other: Path) -> bool:
    return one.is_file() and filecmp.cmp(one, other, shallow=False)


def _origin(folder: Path) -> str | None:
    """Follow a run's parents to a shipped model, to a run from scratch (an empty name), or to a gap (``None``)."""
    from ...training.checkpoint import StoredRun

    seen = set()
    while folder not in seen and (run := StoredRun.find(folder)):
        seen.add(folder)
        parent = run.options.get("from_model")
        if not parent or parent in SHIPPED_MODELS:
            return parent or ""
        folder = (folder / parent).resolve()
        if name := _shipped_name(folder):
            return name
    return None
