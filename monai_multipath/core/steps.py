"""Which steps a model has, and which options those steps take. ``inference/pipeline.py`` runs them."""

import pkgutil
from collections.abc import Callable
from typing import Any

from ..utils.errors import UserError
from .options import PredictorOptions
from .settings import Settings

STEP_OPTIONS = {"find_dishes": ("dish_mm", "plate_mm", "wells")}
"""The options that only a model with a certain step takes."""
STEP_COLUMNS = {"find_dishes": ("class",)}
"""The columns that a step adds to ``counts.csv``, after ``count``."""


def steps_of(settings: Settings) -> frozenset[str]:
    """Name a model's steps. This is the only place in which settings choose them.

    Args:
        settings: the model's settings.

    Returns:
        Keys of the registry in ``inference/pipeline.py``, which also fixes their order.
    """
    plates, separates = bool(settings.dish_pixels), settings.counting == "separate"
    against_agar = settings.normalisation.method == "plate"
    applies = {
        "project_stack": True,
        "split_stack": not plates,
        "require_axes": True,
        "transforms_before": settings.transforms_before,
        # Where every value has a fixed meaning, as in CT, a margin or a bright pixel is data too.
        "crop_padding": not settings.normalisation.is_fixed,
        "choose_channels": True,
        "filter_artefacts": not settings.normalisation.is_fixed,
        "measure_levels": not against_agar,
        "measure_photo_range": plates or against_agar,
        "find_scale": settings.finds_scale,
        "find_dishes": plates,
        "fit_grid": not plates,
        "fit_grid_to_dish": plates,
        "normalise": not against_agar,
        "normalise_against_agar": against_agar,
        "transforms_after": True,
        "keep_photo": plates,
        "label_components": not separates,
        "separate_objects": separates and not settings.classifier,
        "separate_candidates": settings.classifier,
        "rescore_colonies": settings.classifier,
        "restore_objects": separates,
        "flag_plate": plates,
        "flag_doubtful": True,
        "flag_unfamiliar": not plates,
        "flag_wide_range": settings.classifier,
        "lay_out_dishes": plates,
    }
    return frozenset(name for name, condition in applies.items() if condition)


def unused_options(settings: Settings) -> list[str]:
    """List the options of steps that a model does not have.

    Args:
        settings: the model's settings.

    Returns:
        Names of fields of :class:`PredictorOptions`.
    """
    steps = steps_of(settings)
    return [name for step, names in STEP_OPTIONS.items() if step not in steps for name in names]


def check_options(options: PredictorOptions, settings: Settings, model: str) -> None:
    """Refuse options that would have no effect on a model, or that contradict each other.

    Args:
        options: the user's options.
        settings: the model's settings.
        model: the model's name, for messages.

    Raises:
        UserError: naming the option to leave out.
    """
    for name in unused_options(settings):
        if getattr(options, name) != getattr(PredictorOptions, name):
            raise UserError(f"The model {model} is not for plates; leave {name} out.")
    if options.pixel_size and (options.plate_mm or options.dish_mm != PredictorOptions.dish_mm):
        raise UserError("The pixel size and the dish's size would each set the scale; give one of them.")
    if options.z_step and ("split_stack" not in steps_of(settings) or options.stack in ("max", "mean")):
        raise UserError("Only a volume or a joined stack has a step between slices; leave z_step out.")
    for name in ("stack", "regions", "colours"):
        if getattr(options, name, None) and settings.spatial_dims == 3:
            raise UserError(f"The model {model} is for volumes; leave {name} out.")


def from_app(path: str) -> Callable[..., Any]:
    """Refer to an application's function, which is imported when it is first called.

    This is the toolkit's only way into ``apps``. Paths are written in the source and never read from a model's folder.

    Args:
        path: the module below ``monai_multipath.apps`` and the function, such as ``colonies.steps:find_dishes``.

    Returns:
        A function that passes its arguments on.
    """
    return lambda *arguments: pkgutil.resolve_name(f"monai_multipath.apps.{path}")(*arguments)
