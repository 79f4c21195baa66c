"""The ``Predictor``: a loaded model, and the steps of ``pipeline.py`` round its network."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.options import MeasureOptions, Options, PathLike, PredictorOptions
from ..core.settings import PREPROCESSING, Settings, Thresholds
from ..core.steps import check_options
from ..io.images.files import ImageSource, frames_in, read_image
from ..io.images.picture import Picture, from_array
from ..measure.regions import Layout
from ..measure.segmentation import Measurer, Segmentation
from ..objects.boundary import Boundary
from ..postprocessing.basins import Basins
from ..postprocessing.separating import Objects, side_by_side
from ..preprocessing.channels import channels_to_segment
from ..preprocessing.grid import resize
from ..preprocessing.preparing import Level, Prepared
from ..preprocessing.stacks import is_stack, stack_from_array
from ..utils.errors import UserError
from .backends import Backend, load_models, make_backend
from .detections import PredictedPart
from .pipeline import assemble, detect, prepare_parts, preprocess
from .scale import ScaleFinder
from .tiling import Features

if TYPE_CHECKING:
    from .model import Model

ImageLike = np.ndarray | Picture | ImageSource | PathLike | tuple[Path, ...]
LARGEST_SCALE = 8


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
        check_options(self, self.settings, self.name)
        self.measurer  # noqa: B018

    @classmethod
    def from_options(cls, model: "PathLike | Model | Sequence[PathLike | Model]", options: Options) -> "Predictor":
        """Make a predictor from a job's options.

        Args:
            model: as for the constructor.
            options: a job's options, of which those for predicting and measuring are taken.

        Returns:
            The predictor.
        """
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
        return Measurer(self, self._nuclei_in)

    def _nuclei_in(self, picture: Picture) -> Segmentation:
        return self._nucleus_predictor(picture)

    @cached_property
    def _nucleus_predictor(self) -> "Predictor":
        return Predictor("nuclei", device=self.device, precision=self.precision, flips=self.flips, tile=self.tile)

    def __call__(self, image: ImageLike) -> Segmentation:
        """Segment an array whose channels, if any, come first or last; a file; or a tuple of one file a channel."""
        return self.gather(self.predict_parts(self.read(image)))[0]

    def film(self, path: PathLike) -> Iterator[Segmentation]:
        """Segment a time series, reading one frame at a time.

        Args:
            path: a file with several frames.

        Returns:
            Each frame's result, in order.
        """
        return map(self, frames_in(ImageSource(Path(path)), self.stack == "frames"))

    def read(self, image: ImageLike) -> Picture:
        """Read a file, or work out which of an array's axes are channels and slices.

        Args:
            image: an array, a file, or a tuple of one file a channel.

        Returns:
            The image with its channels first.

        Raises:
            UserError: if it cannot be read, or a stack in an array is to be taken as frames.
        """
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

    def prepare(
        self, image: ImageLike, name: str = "the image", boundary: Boundary | None = None, diameter: float | None = None
    ) -> Prepared:
        """Read an image and give it the model's channels, brightness and scale.

        Args:
            image: an array, a file, or a tuple of one file a channel.
            name: what to call the image in an error.
            boundary: the area to segment, if it is known and need not be searched for.
            diameter: the ``scale_diameter`` of an earlier result for this image, to save finding its scale again.

        Returns:
            The network's input, with the way back to the image.
        """
        finder = self.scale_finder
        estimator = _KnownScale(finder, diameter) if finder and diameter else finder
        return preprocess(self.read(image), self.settings, self.channel, name, estimator, boundary)

    def predict_parts(self, picture: Picture, name: str = "the image") -> Iterator[PredictedPart]:
        """Run the networks on each part of an image: each slice, each bounded area, or else the whole.

        Args:
            picture: the image as it was read.
            name: what to call the image in an error.

        Yields:
            One part at a time, with its maps.
        """
        for prepared in prepare_parts(picture, self.settings, self, name, self.scale_finder):
            yield PredictedPart(prepared, self.maps(prepared))

    @property
    def scale_finder(self) -> ScaleFinder | None:
        """What measures an image's objects before it is resized, if the model finds its own scale."""
        return _scale_finder(self._backends[0])

    def maps(self, prepared: Prepared, first: np.ndarray | None = None) -> np.ndarray:
        """Run the network, or average the networks of an ensemble.

        Args:
            prepared: the network's input, with the way back to the image.
            first: the first model's maps, if the caller has computed them.

        Returns:
            On the working grid: class probabilities, background first, then the depth map if there is one.
        """
        maps = self._backends[0].maps(prepared.image) if first is None else first
        own = self.settings.model_dump(include=PREPROCESSING)
        for done, member in enumerate(self._backends[1:], start=1):
            alike = member.settings.model_dump(include=PREPROCESSING) == own
            image = prepared.image
            if not alike:
                finder, area = _scale_finder(member), prepared.boundary
                image = preprocess(prepared.shown, member.settings, self.channel, estimator=finder, boundary=area).image
            for mean, plane in zip(maps, member.maps(image), strict=True):
                mean += (resize(plane, mean.shape) - mean) / (done + 1)
        return maps

    def features(self, prepared: Prepared) -> Features:
        """Run the network as :meth:`maps` does, and keep its features too. Of an ensemble they are the first model's.

        Args:
            prepared: the network's input, with the way back to the image.

        Returns:
            The maps and the features, on the working grid.

        Raises:
            UserError: if the network is no ``MultiPathUNet``.
        """
        first = self._backends[0].features(prepared.image)
        return first._replace(maps=self.maps(prepared, first.maps))

    def objects(
        self, maps: np.ndarray, prepared: Prepared, thresholds: Thresholds | None = None, basins: Basins | None = None
    ) -> Objects:
        """Turn maps into objects, without measuring or flagging them.

        Args:
            maps: what :meth:`maps` returned.
            prepared: the input that they are of.
            thresholds: to apply in place of the model's own.
            basins: the flooded depth map, to save flooding it again. It is used up.

        Returns:
            The objects at the image's own size.
        """
        found = detect(PredictedPart(prepared, maps), self.settings, thresholds, basins)
        return side_by_side([(found.objects, prepared.grid.window)], prepared.grid.image_shape)

    def segment(self, maps: np.ndarray, prepared: Prepared) -> Segmentation:
        """Find the objects in maps, measure them and flag the result.

        Args:
            maps: what :meth:`maps` returned.
            prepared: the network's input, with the way back to the image.

        Returns:
            The image's result.
        """
        return self.gather([PredictedPart(prepared, maps)])[0]

    def gather(self, parts: Iterable[PredictedPart]) -> tuple[Segmentation, Picture]:
        """Make one result of an image's parts.

        Args:
            parts: what :meth:`predict_parts` yields.

        Returns:
            The result, and the image that it measures, which may be a projection.
        """
        return assemble(parts, self.settings, self, self.measurer)

    def measured(self, objects: Objects, picture: Picture, layout: Layout | None = None) -> Segmentation:
        """Measure and sort objects that are known already, without running a network.

        Args:
            objects: the objects at the image's own size.
            picture: the image, or its projection.
            layout: the image's parts; by default it is one.

        Returns:
            A result whose notes are those of measuring alone.
        """
        channels = channels_to_segment(picture, self.channel, self.settings.stain_names)
        layout = layout or Layout(shape=(picture.shape[-2], picture.shape[-1]))
        return self.measurer(objects, picture, layout, channels, self)

    def _adjusted(self, model: "Model") -> Settings:
        settings, changes = model.settings, dict[str, object]()
        if self.counting == "separate" and settings.counting != "separate":
            raise UserError(f"The model {model.name} was not trained to separate objects.")
        if self.counting == "components":
            changes |= {"counting": "components", "thresholds": Thresholds(foreground=settings.thresholds.foreground)}
            changes["classifier"] = None
        if self.diameter:
            if not settings.object_diameter or settings.working_side:
                raise UserError(f"The model {model.name} does not take its scale from the objects; leave diameter out.")
            if self.diameter < (least := settings.object_diameter / LARGEST_SCALE):
                raise UserError(f"The model {model.name} needs objects at least {least:.3g} pixels wide.")
            changes |= {"scale": settings.object_diameter / self.diameter, "finds_scale": False}
        return settings.model_copy(update=changes)


@dataclass(frozen=True)
class _KnownScale:
    finder: ScaleFinder
    known: float

    def diameter(self, pixels: np.ndarray, levels: Sequence[Level]) -> float:
        return self.known

    def scale_for(self, diameter: float, shape: Sequence[int]) -> float:
        return self.finder.scale_for(diameter, shape)


def _scale_finder(backend: Backend) -> ScaleFinder | None:
    return ScaleFinder(backend.logits, backend.settings) if backend.settings.finds_scale else None


def _outputs(settings: Settings) -> tuple[object, ...]:
    return settings.spatial_dims, settings.class_values, settings.counting, settings.application
