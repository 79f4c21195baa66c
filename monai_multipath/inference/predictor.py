"""The one way from an image to its objects."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..apps.colonies.classifier.features import Candidates, describe_candidates
from ..apps.colonies.classifier.network import CANDIDATE_THRESHOLDS, FalsePositiveClassifier
from ..apps.colonies.detection.dish import DISH_MM, RIM_TOLERANCE, Dish
from ..core.notes import Note, doubts, flags_among
from ..core.options import MeasureOptions, Options, PathLike, PredictorOptions
from ..core.settings import Settings, Thresholds
from ..io.images.files import ImageSource, frames_in, read_image
from ..io.images.picture import Picture, from_array
from ..measure.regions import Layout, Vessel
from ..measure.segmentation import Measurer, Segmentation
from ..measure.shapes import places_of, rescaled
from ..measure.spacing import spacing_for
from ..objects.geometry import moments
from ..postprocessing.basins import Basins
from ..postprocessing.joining import join_slices
from ..postprocessing.separating import Objects, find_objects, foreground_of, side_by_side
from ..preprocessing.channels import channels_to_segment
from ..preprocessing.grid import resize
from ..preprocessing.preparing import Prepared, prepare_parts, preprocess
from ..preprocessing.stacks import is_stack, stack_from_array
from ..utils.errors import UserError
from ..utils.slabs import sums_by_label
from .backends import Backend, load_models, make_backend
from .flags import UNSTATED_STACK, flags_of
from .scale import ScaleFinder

if TYPE_CHECKING:
    from .model import Model

ImageLike = np.ndarray | Picture | ImageSource | PathLike | tuple[Path, ...]
LARGEST_SCALE = 8
EMPTY_CHANNEL = "the segmented channel seems empty"
NO_SCALE = Note("assumed", "found no scale, and took the image at its own size")
PREPROCESSING = {
    "channels", "blend_channels", "colour", "normalisation", "transforms_before", "transforms_after",
    "scale", "spacing", "resize", "dish_pixels", "finds_scale",
}  # fmt: skip


class PredictedPart(NamedTuple):
    """One dish or slice, or a whole image, with the network's maps of it."""

    prepared: Prepared
    maps: np.ndarray


@dataclass(frozen=True, eq=False)
class Predictor(MeasureOptions, PredictorOptions):
    """Finds and measures the objects in images, with a model that it loads once.

    It writes and prints nothing, and leaves the process's random state, threads and logging as they are. Its keywords
    are the options of ``predict``.

    Args:
        model: a run's folder, the name of a shipped model or a loaded model; or several, which are averaged.

    Example::

        predictor = Predictor("nuclei")
        counts = [predictor(image).count for image in images]
    """

    model: "PathLike | Model | Sequence[PathLike | Model]" = field(default="nuclei")

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        super().__post_init__()
        first, *others = self._backends
        for member, backend in zip(self.models[1:], others, strict=True):
            if _outputs(backend.settings) != _outputs(first.settings):
                raise UserError(f"The model {member.name} has other axes, classes or outputs than the first model.")
        for name in ("dish_mm", "plate_mm", "wells"):
            if getattr(self, name) != getattr(PredictorOptions, name) and not self.settings.dish_pixels:
                raise UserError(f"The model {self.name} is not for plates; leave {name} out.")
        if self.pixel_size and (self.plate_mm or self.dish_mm != PredictorOptions.dish_mm):
            raise UserError("The pixel size and the dish's size would each set the scale; give one of them.")
        if self.z_step and (self.settings.dish_pixels or self.stack in ("max", "mean")):
            raise UserError("Only a volume or a joined stack has a step between slices; leave z_step out.")
        for name in ("stack", "regions", "colours"):
            if getattr(self, name) and self.settings.spatial_dims == 3:
                raise UserError(f"The model {self.name} is for volumes; leave {name} out.")
        self.measurer  # noqa: B018

    @classmethod
    def from_options(cls, model: "PathLike | Model | Sequence[PathLike | Model]", options: Options) -> "Predictor":
        """Make a predictor from a job's options."""
        given, known = options.values(), PredictorOptions().values() | MeasureOptions().values()
        return cls(model, **{name: given[name] for name in given.keys() & known})

    @cached_property
    def models(self) -> list["Model"]:
        """The loaded models."""
        return load_models(self.model, self.trust)

    @cached_property
    def _backends(self) -> list[Backend]:
        return [make_backend(model, self._adjusted(model), self) for model in self.models]

    @property
    def name(self) -> str:
        """The models' names."""
        return " + ".join(model.name for model in self.models)

    @property
    def settings(self) -> Settings:
        """The first model's settings, with ``counting`` and ``diameter`` applied."""
        return self._backends[0].settings

    @property
    def concurrency(self) -> int:
        """How many images to work on at once, each in a thread, to keep the machine busy."""
        return self._backends[0].concurrency

    @cached_property
    def measurer(self) -> Measurer:
        """What measures the objects, and sorts them into regions and kinds."""
        return Measurer(self)

    def __call__(self, image: ImageLike) -> Segmentation:
        """Segment an array whose channels, if any, come first or last; a file; or a tuple of one file a channel."""
        return self.gather(self.predict_parts(self.read(image)))[0]

    def film(self, path: PathLike) -> Iterator[Segmentation]:
        """Segment a time series, reading one frame at a time."""
        return map(self, frames_in(ImageSource(Path(path)), self.stack == "frames"))

    def read(self, image: ImageLike) -> Picture:
        """Read a file, or take an array for what it most likely is."""
        if isinstance(image, str | os.PathLike):
            image = ImageSource(Path(image))
        is_frame = isinstance(image, ImageSource) and image.frame is not None
        if isinstance(image, ImageSource | tuple):
            image = read_image(image)
        if not isinstance(image, Picture):
            array, settings = np.asarray(image), self.settings
            as_channels = array.ndim == 3 and (self.channel or settings.channels in (len(array), array.shape[-1]))
            is_photo = array.ndim == 3 and array.shape[-1] in (3, 4)
            may_be_stack = array.ndim > settings.spatial_dims == 2 and not is_photo
            has_depth = may_be_stack and (self.stack or (is_stack(array) and not as_channels))
            image = stack_from_array(array) if has_depth else from_array(array, settings.spatial_dims)
            if len(image.pixels) == settings.channels == 3 and settings.colour is None:
                image = replace(image, rgb=True)  # Neither the array nor the model tells, and most are colour.
        if self.stack == "frames" and len(image.shape) == 3 and not is_frame:
            raise UserError("A stack is taken as frames only from a TIFF or a microscope's file, as by Predictor.film.")
        return image

    def prepare(self, image: ImageLike, name: str = "the image", dish: Dish | None = None) -> Prepared:
        """Read an image and give it the model's channels, brightness and scale. A ``dish`` is not searched for."""
        return preprocess(self.read(image), self.settings, self.channel, name, self.scale_finder, dish)

    def parts(self, picture: Picture, name: str = "the image") -> Iterator[Prepared]:
        """Prepare each of a photo's dishes or wells, each slice of a stack, or else the whole image."""
        return prepare_parts(picture, self.settings, self, name, self.scale_finder)

    def predict_parts(self, picture: Picture, name: str = "the image") -> Iterator[PredictedPart]:
        """Run the networks on each of an image's :meth:`parts`."""
        return (PredictedPart(prepared, self.maps(prepared)) for prepared in self.parts(picture, name))

    @property
    def scale_finder(self) -> ScaleFinder | None:
        """What measures an image's objects before it is resized, if the model finds its own scale."""
        return _scale_finder(self._backends[0])

    def maps(self, prepared: Prepared, first: np.ndarray | None = None) -> np.ndarray:
        """Run the networks. Returns class probabilities, background first, then the depth map if there is one.

        ``first`` stands in for the first model's maps, where the caller has computed them.
        """
        maps = self._backends[0].maps(prepared.image) if first is None else first
        own = self.settings.model_dump(include=PREPROCESSING)
        for done, member in enumerate(self._backends[1:], start=1):
            alike = member.settings.model_dump(include=PREPROCESSING) == own
            image = prepared.image
            if not alike:
                finder, dish = _scale_finder(member), prepared.dish
                image = preprocess(prepared.shown, member.settings, self.channel, finder=finder, dish=dish).image
            for mean, plane in zip(maps, member.maps(image), strict=True):
                mean += (resize(plane, mean.shape) - mean) / (done + 1)
        return maps

    def objects(
        self, maps: np.ndarray, prepared: Prepared, thresholds: Thresholds | None = None, basins: Basins | None = None
    ) -> Objects:
        """Turn maps into objects at the image's own size, by the model's thresholds or by others.

        ``basins`` saves flooding the same maps again, and is used up.
        """
        found = self._in_window(maps, prepared, thresholds or self.settings.thresholds, basins)[0]
        return side_by_side([(found, prepared.grid.window)], prepared.grid.image_shape)

    def _in_window(
        self, maps: np.ndarray, prepared: Prepared, thresholds: Thresholds, basins: Basins | None = None
    ) -> tuple[Objects, np.ndarray]:
        """The objects in the part of the image that the model saw, and their sizes."""
        grid, dish = prepared.grid.alone(), prepared.photo and prepared.photo.dish
        if self.settings.counting == "components":
            objects = find_objects(grid.maps_to_image(maps[: self.settings.classes]), "components", thresholds)
            if dish:
                objects.keep(dish.radius_at(*moments(objects.labels)[1].T) < RIM_TOLERANCE)
            return objects, sums_by_label(objects.labels)[1:]
        if self._second_look:
            objects, candidates = self.candidates(maps, prepared, thresholds, basins)
            objects.confidence = self._second_look(candidates)
            large = sums_by_label(objects.labels)[1:] >= thresholds.min_size
            kept = large & (objects.confidence >= thresholds.confidence)
            objects.count_range = self._second_look.count_range(candidates, objects.confidence, kept)
            objects.keep(kept)
        else:
            objects = _separated(maps, prepared, thresholds, basins)
        objects.labels = grid.labels_to_image(objects.labels, foreground_of(maps), thresholds.foreground)
        sizes = sums_by_label(objects.labels)[1:]
        objects.keep(np.pad(sizes, (0, len(objects) - len(sizes))) > 0)
        return objects, sizes[sizes > 0]

    def candidates(
        self, maps: np.ndarray, prepared: Prepared, thresholds: Thresholds | None = None, basins: Basins | None = None
    ) -> tuple[Objects, Candidates]:
        """Find all that may be a colony, on the working grid, and measure it for the second look."""
        if prepared.photo is None:
            raise UserError(f"The model {self.name} is not one for plates.")
        loose = (thresholds or self.settings.thresholds).model_copy(update=CANDIDATE_THRESHOLDS)
        objects = _separated(maps, prepared, loose, basins)
        return objects, describe_candidates(objects, foreground_of(maps), prepared.photo)

    def segment(self, maps: np.ndarray, prepared: Prepared) -> Segmentation:
        """Find the objects in maps, measure them and judge the result."""
        return self.gather([PredictedPart(prepared, maps)])[0]

    def gather(self, parts: Iterable[PredictedPart]) -> tuple[Segmentation, Picture]:
        """Make one result of an image's dishes or slices. It comes with the image that it measures."""
        found, vessels, judged = [], [], list[tuple[float, list[str]]]()
        for prepared, maps in parts:
            objects, sizes = self._in_window(maps, prepared, self.settings.thresholds)
            found.append((objects, prepared.grid.window))
            judged.append((sizes.sum(), flags_of(objects, sizes, maps, prepared, self.settings)))
            if dish := prepared.dish:
                flags = judged[-1][1] + flags_among([*prepared.picture.notes, *prepared.notes])
                vessels.append(Vessel.of(self._sized(dish), flags=flags, count_range=objects.count_range))
        picture, shape, diameter = prepared.picture, prepared.grid.image_shape, prepared.diameter
        notes = list(prepared.notes)
        del prepared, maps  # A mosaic's are large.
        channels = channels_to_segment(picture, self.channel, self.settings.stain_names)
        if len(picture.shape) > len(shape):
            segmented = [picture.pixels[channel - 1] for channel in channels] if channels else list(picture.pixels)
            objects, left_out = join_slices([side_by_side([each], shape) for each in found], segmented)
            # Slices above and below the specimen are blurred, so the fullest one speaks for the stack.
            flags = max(judged)[1] + [UNSTATED_STACK] * (not picture.depth_is_stated and not self.stack)
            notes += left_out
        else:
            objects, flags = side_by_side(found, shape), [flag for _, each in judged for flag in each]
        flags += [EMPTY_CHANNEL] * bool(channels and not len(objects) and not picture.is_grey)
        notes += [NO_SCALE] * bool(self.settings.finds_scale and len(objects) and not diameter)
        result = self.measured(objects, picture, vessels)
        notes = list(dict.fromkeys([*doubts(flags), *picture.notes, *notes, *result.notes]))
        return replace(result, notes=notes, scale_diameter=diameter), picture

    def measured(self, objects: Objects, picture: Picture, vessels: Sequence[Vessel] = ()) -> Segmentation:
        """Measure and sort objects that are known already, without running a network.

        Args:
            objects: at the image's own size.
            picture: the image, or its projection.
            vessels: its dishes, each with its size.

        Returns:
            A result whose notes are those of measuring alone.
        """
        channels = channels_to_segment(picture, self.channel, self.settings.stain_names)
        is_plate, division = bool(self.settings.dish_pixels), self.measurer.division(picture)
        shape = picture.shape[-2], picture.shape[-1]
        layout = Layout(shape=shape, vessels=list(vessels), division=division, is_plate=is_plate)
        spacing, unit, notes = spacing_for(picture, vessels, self)
        table, ring, thresholds, dark_stains, judged = self.measurer.measure(
            objects, picture, spacing, layout, channels
        )
        if len(vessels) > 1 and not self.pixel_size:
            table = rescaled(table, layout.millimetres_at(places_of(table)))
        return Segmentation(
            objects.labels,
            table,
            unit,
            notes + judged,
            spacing,
            layout,
            objects.count_range,
            ring=ring,
            thresholds=thresholds,
            channels=channels,
            dark_stains=dark_stains,
        )

    def pixel_spacing(self, picture: Picture, vessels: Sequence[Vessel] = ()) -> tuple[tuple[float, ...], str]:
        """Return the size of the image's pixels along each axis, and its unit. Without a unit, sizes are in pixels."""
        return spacing_for(picture, vessels, self)[:2]

    def _sized(self, dish: Dish) -> Dish:
        """Give a dish the user's size. A small one beside a larger keeps its share of that."""
        if dish.is_box:
            return replace(dish, millimetres=self.plate_mm or dish.millimetres)
        return dish if dish.is_well else replace(dish, millimetres=self.dish_mm * dish.millimetres / DISH_MM)

    @cached_property
    def _second_look(self) -> FalsePositiveClassifier | None:
        return FalsePositiveClassifier.load(self.settings.second_look) if self.settings.second_look else None

    def _adjusted(self, model: "Model") -> Settings:
        settings, changes = model.settings, dict[str, object]()
        if self.counting == "separate" and settings.counting != "separate":
            raise UserError(f"The model {model.name} was not trained to separate objects.")
        if self.counting == "components":
            changes |= {"counting": "components", "thresholds": Thresholds(foreground=settings.thresholds.foreground)}
            changes["second_look"] = None
        if self.diameter:
            if not settings.object_diameter or settings.dish_pixels or settings.resize:
                raise UserError(f"The model {model.name} does not take its scale from the objects; leave diameter out.")
            if self.diameter < (least := settings.object_diameter / LARGEST_SCALE):
                raise UserError(f"The model {model.name} needs objects at least {least:.3g} pixels wide.")
            changes |= {"scale": settings.object_diameter / self.diameter, "finds_scale": False}
        return settings.model_copy(update=changes)


def _scale_finder(backend: Backend) -> ScaleFinder | None:
    return ScaleFinder(backend.logits, backend.settings) if backend.settings.finds_scale else None


def _separated(maps: np.ndarray, prepared: Prepared, thresholds: Thresholds, basins: Basins | None) -> Objects:
    """The objects on the working grid, without any beyond a dish's rim."""
    objects, grid = find_objects(maps, "separate", thresholds, basins), prepared.grid
    if prepared.dish:
        centres = (moments(objects.labels)[1] + 0.5) / grid.zoom + [side.start for side in grid.window]
        objects.keep(prepared.dish.radius_at(*centres.T) < RIM_TOLERANCE)
    return objects


def _outputs(settings: Settings) -> tuple[object, ...]:
    return settings.spatial_dims, settings.class_values, settings.counting, bool(settings.dish_pixels)
