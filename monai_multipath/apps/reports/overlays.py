"""What pages draw beside the objects, so that a person can check it: the covered area, nuclei and foci."""

from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator

from ...measure.coverage import Coverage
from ...measure.nested import FOCUS_DIAMETER
from ...objects.outlines import svg_paths
from ...results.corrected import Corrected
from ...results.record import Entry
from ...visualize import CLASS_COLOURS, FIRST_CLASS

_PALE = FIRST_CLASS + CLASS_COLOURS
LEAST_EXTRA_COVER = 0.05  # Of the image. With less beyond the objects, their outlines show the covered area.
MOST_FOCI = 20_000


class Overlay(NamedTuple):
    """One kind of outline.

    Attributes:
        title: what it shows.
        colour: its place in the palette.
        path: an SVG path, in half pixels.
    """

    title: str
    colour: int
    path: str


def overlays(entry: Entry, result: Corrected) -> list[Overlay]:
    """Outline what was measured in a flat image besides its objects.

    Args:
        entry: the image as it stands.
        result: its corrected result.

    Returns:
        Those that it has.
    """
    if not result.geometry or result.geometry.is_volume:
        return []
    found, contents, share = [], result.contents, float(str(entry.row.get("covered_share") or 0))
    outlined = result.table["pixels"].sum() / np.prod(result.geometry.shape)
    if share > LEAST_EXTRA_COVER and result.coverage and result.coverage.mask.mean() > outlined + LEAST_EXTRA_COVER:
        found.append(Overlay("covered area", FIRST_CLASS + 3, _covered_path(result.coverage)))
    if contents.nuclei is not None:
        found.append(Overlay("nucleus", _PALE + 1, "".join(svg_paths(contents.nuclei))))
    radius = round(result.options.get("focus_diameter", FOCUS_DIAMETER))
    for place, (channel, foci) in enumerate(contents.foci.items()):
        counted = foci[result.labels()[*foci.T] > 0][:MOST_FOCI].tolist()
        diamond = f"l{radius} {radius} {radius}-{radius}-{radius}-{radius}z"
        path = "".join(f"M{2 * column + 1 - radius} {2 * row + 1}{diamond}" for row, column in counted)
        found.append(Overlay(f"focus in channel {channel}", _PALE + 2 + place, path))
    return found


def _covered_path(coverage: Coverage) -> str:
    rings: Any = contour_generator(z=np.pad(coverage.mask, 1).astype(np.float32)).lines(0.5)
    # Specks of a few samples would only make the page large.
    points = (2 * ((ring[::3] - 1) * coverage.step + coverage.step // 2) + 1 for ring in rings if len(ring) > 12)
    return "".join(f"M{' '.join(map(str, ring.astype(int).ravel().tolist()))}z" for ring in points)
