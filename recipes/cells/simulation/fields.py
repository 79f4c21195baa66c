"""Composes one synthetic field of cells or nuclei."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from monai_multipath.utils.synthetic import Field

from . import microscopes
from .layouts import Habit, Layout, draw_layout, numbered, with_nuclei
from .specimen import Donor, Specimen

Target = Literal["cells", "nuclei"]
Choice = TypeVar("Choice")


class Preparation(NamedTuple):
    """A microscope, the shares of the habits that it is shown, and what can be outlined in its images.

    Between ``least_kept`` and ``most_kept`` of a layout's cells stay, and ``empty`` is the share of fields without any.
    """

    show: Callable[[Specimen], np.ndarray]
    habits: Mapping[Habit, float]
    visible: tuple[Target, ...]
    least_kept: float = 1
    most_kept: float = 1
    empty: float = 0.035


ANY: dict[Habit, float] = {"spread": 35, "sheet": 22, "round": 18, "rod": 20, "tissue": 5}
NUCLEATED: dict[Habit, float] = {"spread": 40, "sheet": 35, "round": 10, "tissue": 15}
TISSUE: dict[Habit, float] = {"tissue": 70, "sheet": 15, "spread": 10, "round": 5}
TWO_STAINS = Preparation(partial(microscopes.fluorescent_cells, with_nuclei=True), NUCLEATED, ("cells", "nuclei"))
STAINED = Preparation(partial(microscopes.stained_cells, with_nuclei=True), NUCLEATED, ("cells", "nuclei"))
PREPARATIONS: dict[Target, list[tuple[Preparation, float]]] = {
    "cells": [
        (Preparation(microscopes.fluorescent_cells, ANY, ("cells",)), 23),
        (TWO_STAINS, 11),
        (Preparation(microscopes.phase_contrast, {"spread": 36, "sheet": 12, "round": 14, "rod": 38}, ("cells",)), 25),
        (Preparation(microscopes.flat_phase_contrast, {"spread": 50, "sheet": 50}, ("cells",)), 17),
        (Preparation(microscopes.bright_field, ANY | {"round": 40}, ("cells",)), 9),
        (Preparation(microscopes.any_contrast, ANY, ("cells",)), 6),
        (Preparation(microscopes.cysts, {"round": 1}, ("cells",), least_kept=0.1), 3),
        (Preparation(microscopes.counting_chamber, {"round": 1}, ("cells",), least_kept=0.06, empty=0.08), 16),
        (Preparation(microscopes.refractile_cells, {"round": 1}, ("cells",), least_kept=0.05), 3),
        (Preparation(microscopes.ringed_cells, {"round": 1}, ("cells",), least_kept=0.05), 3),
        (Preparation(microscopes.dic, ANY, ("cells",)), 8),
        (Preparation(microscopes.stained_cells, ANY | {"round": 40}, ("cells",)), 2),
        (STAINED, 2),
    ],
    "nuclei": [
        (Preparation(microscopes.fluorescent_nuclei, TISSUE, ("nuclei",)), 60),
        (Preparation(microscopes.nuclei_in_yolk, TISSUE, ("nuclei",), least_kept=0.03, most_kept=0.25, empty=0), 10),
        (TWO_STAINS, 13),
        (Preparation(microscopes.section, TISSUE, ("nuclei",)), 23),
        (STAINED, 7),
    ],
}


class SyntheticField(NamedTuple):
    """A (1 or 3, rows, columns) image in arbitrary units, and a label image of each kind of object that it shows."""

    pixels: np.ndarray
    labels: dict[Target, np.ndarray]


def simulate_field(
    field: Field,
    target: Target,
    diameter: float,
    outlines: np.ndarray | None = None,
    donor: Donor | None = None,
) -> SyntheticField:
    """Draw a field in which ``target`` can be seen.

    Args:
        field: gives the size, and every random choice.
        target: what must be visible.
        diameter: of the usual cell or nucleus.
        outlines: a label image of real cells, of the field's size, to draw in place of made-up shapes.
        donor: gives real images, whose textures may fill the cells or the nuclei.
    """
    preparation = choose(field, PREPARATIONS[target])
    if outlines is not None and "spread" in preparation.habits and preparation.least_kept == 1:
        layout = with_nuclei(field, outlines)
    elif field.chance(preparation.empty):
        nothing = np.zeros((field.side, field.side), np.int32)
        layout = Layout(nothing, nothing, diameter / 2, "spread")
    else:
        layout = draw_layout(field, choose(field, list(preparation.habits.items())), diameter, target == "nuclei")
        share = field.between(preparation.least_kept, preparation.most_kept)
        kept = (field.random.random(layout.cells.max() + 1) < share)[layout.cells]
        layout = layout._replace(cells=layout.cells * kept, nuclei=layout.nuclei * kept)
    specimen = Specimen(field, layout, donor)
    pixels = microscopes.record(specimen, preparation.show(specimen))
    return SyntheticField(pixels, {kind: numbered(getattr(layout, kind)) for kind in preparation.visible})


def choose(field: Field, options: list[tuple[Choice, float]]) -> Choice:
    """Draw one of the options, as often as its share says."""
    shares = np.array([share for _, share in options], float)
    return options[field.random.choice(len(options), p=shares / shares.sum())][0]
