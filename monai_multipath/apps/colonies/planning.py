"""What the planner takes as given for a model of plates."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...core.options import TrainOptions
from ...core.settings import Settings
from ...datasets.check.checking import CaseSummary
from ...io.images.files import read_image
from ...training.model_planning import Preset
from ...utils.errors import UserError
from .detection.vessels import find_dish

DISH_PIXELS = 1024
DECISIVE_LEAD = 8


def plate_preset(records: Sequence[CaseSummary], options: TrainOptions, parent: Settings | None) -> Preset | None:
    """Tell whether a run is one for plates: by its options, by the model that it fine-tunes, or else by its images.

    Args:
        records: the labelled images.
        options: the run's options.
        parent: the settings of the model that is fine-tuned, if any.

    Returns:
        The preset for plates, or ``None`` for any other run.

    Raises:
        UserError: if another run asks for simulated plates.
    """
    dish_pixels = options.dish_pixels or (parent.dish_pixels if parent else DISH_PIXELS * _are_plates(records))
    if not dish_pixels:
        if options.simulated_share:
            raise UserError("Only plates can be simulated; leave simulated_share out.")
        return None
    return Preset(
        subject="plates",
        settings={"dish_pixels": dish_pixels},
        channels=3,
        object_diameter=16,
        crop=160,
        normalisation="plate",
        min_size=2,
        usual_size=300,
    )


def _are_plates(records: Sequence[CaseSummary]) -> bool:
    """Photos with boxes, dots or polygons are plates if most show a dish. A clear lead ends the count early."""
    if not all(record.case.annotations and len(record.shape) == 2 for record in records):
        return False
    lead = 0
    for index in np.random.default_rng(0).permutation(len(records)):
        lead += 1 if _shows_dish(records[index].case.image, records[index].image_digest) else -1
        if abs(lead) >= DECISIVE_LEAD:
            break
    return lead >= 0


@lru_cache(maxsize=256)
def _shows_dish(image: tuple[Path, ...], digest: str) -> bool:
    """A comparison asks once for every network and fold. ``digest`` tells a changed file apart."""
    return find_dish(read_image(image).pixels) is not None
