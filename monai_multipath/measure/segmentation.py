"""What was found in one image, and the measuring and sorting that turn its objects into that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..core.notes import Note, doubts, flags_among
from ..core.options import MeasureOptions, PredictorOptions
from ..io.annotations.files import read_annotations
from ..io.annotations.shapes import Annotations
from ..io.images.picture import Picture, ball_diameter
from ..io.tables.reading import SIZE_LIMIT
from ..postprocessing.separating import Objects
from ..preprocessing.channels import channels_named, has_stains, is_bright_field
from ..preprocessing.intensity import SAMPLE_SIZE, photo_range, thinned
from ..preprocessing.stacks import SLICES_FIRST, stack_order
from ..utils.errors import UserError, counted
from .colours import UNCLEAR_COLOURS, Colours, check_names, group_colours, sample_colours
from .coverage import Coverage
from .intensities import (
    DAB,
    Channel,
    automatic_threshold,
    background_of,
    gap_colour,
    mean_column,
    parse_thresholds,
    positives,
    usual_ring,
)
from .nested import FOCUS_DIAMETER, Contents, find_foci
from .regions import Division, Layout
from .shapes import ObjectTable, measure_objects, places_of
from .stains import DAB_THRESHOLD

BRIGHT_FIELD = Note("assumed", "took the image for bright field, so objects below a threshold are positive")
MOST_DRAWN = 96
_STAIN_COLOURS = ["blue", "brown"]
REGION_FILES = (".zip", ".roi", ".geojson")


@dataclass(frozen=True, eq=False)
class Segmentation:
    """What was found in one image.

    Attributes:
        labels: each object's id, from 1, at the image's own size.
        objects: the columns of ``objects.csv`` by name, with a value for each object.
        unit: of the lengths in ``objects``: ``um``, ``mm`` or ``px``.
        notes: what each step left out, assumed or doubts.
        spacing: a pixel's sides in ``unit``. Of parts that differ in scale it is the first one's.
        layout: the image's parts, and how they are divided into regions.
        count_range: where the true count likely lies, if the model has a false-positive classifier.
        scale_diameter: the objects' usual width in pixels, if the model found its scale by it.
        ring: the width in pixels of the ring round each object, if one was measured.
        thresholds: by channel, the brightness above which an object is positive.
        channels: those that were segmented, counted from 1, if not all.
        dark_stains: the channels in which stain absorbs light, so that an object below the threshold is positive.
        backgrounds: 26 quantiles of the background in each channel for which the image sought a threshold.
        contents: the nuclei and foci, if they were asked for.
        coverage: the area that cells or growth cover, in a 2D image.
    """

    labels: np.ndarray
    objects: ObjectTable
    unit: str
    notes: list[Note]
    spacing: tuple[float, ...]
    layout: Layout
    count_range: tuple[int, int] | None = None
    scale_diameter: float | None = None
    ring: float | None = None
    thresholds: dict[Channel, float] = field(default_factory=dict)
    channels: list[int] | None = None
    dark_stains: list[int] = field(default_factory=list)
    backgrounds: dict[int, list[float]] = field(default_factory=dict)
    contents: Contents = field(default_factory=Contents)
    coverage: Coverage | None = None

    @property
    def flags(self) -> list[str]:
        """The reasons to review the result."""
        return flags_among(self.notes)

    @property
    def count(self) -> int:
        """The number of objects."""
        return len(self.objects["object"])

    @property
    def counts(self) -> dict[str, int]:
        """The number of objects in each region, in reading order. An image's only region has an empty name."""
        regions, found = self.layout.divide(places_of(self.objects))
        return {region.name: int((found == index).sum()) for index, region in enumerate(regions)}

    @property
    def covered_share(self) -> float | None:
        """The share of a 2D image or its regions that cells or growth cover, whether or not they were separated."""
        regions = self.layout.divide(places_of(self.objects))[0]
        return self.coverage.shares(self.layout, regions)[0] if self.coverage else None

    @property
    def classes(self) -> np.ndarray:
        """Each pixel's class, from 1, with 0 for the background."""
        return Objects(self.labels, self.objects["confidence"], self.objects["class"]).class_map()


def region_column(layout: Layout, places: np.ndarray, anchors: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Name each object's region.

    Args:
        layout: the image's layout.
        places: the objects' rows and columns.
        anchors: the places that a grid is fitted to; by default ``places``.

    Returns:
        The column ``region``, which is empty outside all regions. An image that is counted as one has no column.
    """
    regions, found = layout.divide(places, anchors)
    return {"region": np.array([*(region.name for region in regions), ""])[found]} if regions[0].name else {}


def _is_analysis(annotations: Annotations) -> bool:
    """Very many outlines within larger ones are the detections of an earlier analysis."""
    return bool(annotations.regions) and len(annotations.polygons) > MOST_DRAWN


def _without_gaps(labels: np.ndarray, picture: Picture) -> tuple[Picture, np.ndarray]:
    """A small copy in which a mosaic's gaps look like background, and a sample of the background without them."""
    small, background = thinned(picture.pixels, SAMPLE_SIZE // 4), background_of(labels, picture.pixels)
    if (fill := gap_colour(background)) is not None:
        background, small = background[:, (fill != background.T).any(axis=1)], small.copy()
        small.T[(fill == small.T).all(axis=-1)] = np.median(background, axis=1)
    return replace(picture, pixels=small), background


def _absorbs(small: Picture, table: ObjectTable, background: np.ndarray) -> bool:
    """Whether stain is dark. Grey tissue can glow all over, so there the objects must not outshine the background."""
    if not background.size or not is_bright_field(small):
        return False
    if small.rgb and not small.is_grey:
        return True
    means = [table[mean_column(channel)] for channel in range(1, len(background) + 1)]
    return all(
        len(own) and np.median(own) < np.percentile(around, 84) for own, around in zip(means, background, strict=True)
    )


def _threshold_notes(picture: Picture, found: dict[int, float | None]) -> list[Note]:
    notes = []
    if chosen := [channel for channel, threshold in found.items() if threshold is not None]:
        text = f"took the threshold for {channels_named(picture, chosen)} from this image"
        notes.append(Note("assumed", text, threshold_channels=tuple(chosen)))
    if alike := [channel for channel, threshold in found.items() if threshold is None]:
        text = (
            f"no positive share for {channels_named(picture, alike)} without a threshold: the objects are of one kind"
        )
        notes.append(Note("dropped", text, threshold_channels=tuple(alike)))
    return notes


def _quantiles(sample: np.ndarray) -> list[float]:
    return np.sort(sample)[np.linspace(0, len(sample) - 1, 26).astype(int)].tolist() if len(sample) else []


def _one_ring(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Join an area's holes and pieces to its first ring, by bridges that enclose nothing."""
    return np.vstack([rings[0], *(part for ring in rings[1:] for part in (rings[0][:1], ring, ring[:1], rings[0][:1]))])


@dataclass(frozen=True, eq=False)
class Measurer:
    """Measures objects, and sorts them by region, colour and brightness.

    Args:
        options: the user's.
        find_nuclei: segments the one channel of an image, for the option ``nuclei``.
    """

    options: MeasureOptions
    find_nuclei: Callable[[Picture], Segmentation]

    def __post_init__(self) -> None:
        check_names(self.options.colours or ())
        if DAB in parse_thresholds(self.options.positive or ()) and not self.options.dab:
            raise UserError("A threshold for DAB needs the stains apart; give --dab too.")
        for name in ("focus_diameter", "focus_height"):
            if getattr(self.options, name) and not self.options.foci:
                raise UserError(f"No foci are counted; give --foci with their channel, or leave {name} out.")
        self.drawn  # noqa: B018

    @cached_property
    def drawn(self) -> Annotations | None:
        """The regions, if they come from a file."""
        if not self.options.regions or Division.parse(self.options.regions):
            return None
        path = Path(self.options.regions)
        if path.suffix.lower() not in REGION_FILES or not path.is_file():
            raise UserError(
                f"The regions '{path}' are neither whole, halves, sectors:6 nor a grid such as 4x6, nor a file of "
                "ImageJ ROIs or GeoJSON."
            )
        if path.stat().st_size > SIZE_LIMIT:
            raise UserError(f"{path} is past the limit of {SIZE_LIMIT:,} bytes for regions; export only those.")
        annotations = read_annotations(path)
        if not (annotations.regions or annotations.polygons or annotations.boxes):
            raise UserError(f"{path} holds no outlines or boxes to take as regions.")
        return annotations

    def division(self, picture: Picture) -> Division | None:
        """Work out how the option ``regions`` divides an image.

        Args:
            picture: the image as it was read.

        Returns:
            The division, or ``None`` without that option.

        Raises:
            UserError: if a region from a file lies outside the image, or a volume's slices do not come first.
        """
        if self.options.regions and len(picture.shape) == 3 and stack_order(picture) != SLICES_FIRST:
            raise UserError("A medical volume cannot be divided into regions; give --stack max, or save it as TIFF.")
        if self.drawn is None:
            return Division.parse(self.options.regions) if self.options.regions else None
        annotations = self.drawn.on(picture)
        boxes = [np.reshape(box, (2, 2))[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]] for box in annotations.boxes]
        outlines = [
            *map(_one_ring, [*annotations.regions, *(() if _is_analysis(annotations) else annotations.polygons)]),
            *boxes,
        ]
        if any((outline.min(axis=0) >= picture.shape[:-3:-1]).any() for outline in outlines):
            raise UserError(f"A region in {self.options.regions} lies outside an image of size {picture.shape}.")
        areas = [(outline[:, ::-1] - 0.5).round(1).tolist() for outline in outlines]
        return Division(kind="drawn", areas=areas, in_pixels=True)

    def __call__(
        self, objects: Objects, picture: Picture, layout: Layout, channels: list[int] | None, scale: PredictorOptions
    ) -> Segmentation:
        """Measure objects and sort them.

        Args:
            objects: the objects at the image's own size.
            picture: the image.
            layout: the image's parts, which are divided here.
            channels: the channels that were segmented, counted from 1, if not all.
            scale: the options that may state the size of a pixel.

        Returns:
            A result whose notes are those of measuring alone.

        Raises:
            UserError: if the options name a channel, a region or colours that the image does not have.
        """
        layout = layout.model_copy(update={"division": self.division(picture)})
        spacing, unit, notes = layout.spacing(picture, scale)
        options, given = self.options, parse_thresholds(self.options.positive or ())
        asked = {"to be positive in": given, "with nuclei": [options.nuclei], "with foci": options.foci or ()}
        for purpose, numbers in asked.items():
            if missing := [c for c in numbers if isinstance(c, int) and c > len(picture.pixels)]:
                raise UserError(f"There is no channel {max(missing)} {purpose}.")
        small, background = _without_gaps(objects.labels, picture)
        is_stained = not layout.sorts_by_colour and has_stains(small)
        ring, in_ring = options.ring, options.positive_in == "ring"
        if not ring and (is_stained or in_ring):
            sizes = np.bincount(objects.labels[objects.labels > 0])[1:] * np.prod(np.divide(spacing, min(spacing)))
            ring = usual_ring(ball_diameter(sizes, objects.labels.ndim))
        table = measure_objects(objects, picture, spacing, channels, ring)
        contents, of_contents = self._contents(objects.labels, picture, spacing, layout)
        table |= contents.measure(objects.labels, picture.pixels, spacing, ring)
        notes += of_contents
        every = list(range(1, len(picture.pixels) + 1))
        dark_stains = every if _absorbs(small, table, background) else []
        # Unasked, only the stains beside the one that outlines the objects are judged.
        judged = (
            every
            if options.positive_in
            else [c for c in every if is_stained and [c] != channels and c != options.nuclei]
        )
        found = {
            c: automatic_threshold(table[mean_column(c, in_ring)], background[c - 1], c in dark_stains)
            for c in judged
            if c not in given and not contents.light
        }
        thresholds: dict[Channel, float] = {channel: value for channel, value in found.items() if value is not None}
        thresholds |= {DAB: DAB_THRESHOLD, **given} if contents.light else given
        table |= positives(table, thresholds, in_ring, dark_stains)
        colours, are_clear = self._colours(objects.labels, picture, table, layout)
        table |= colours | region_column(layout, places_of(table))
        notes += [] if are_clear else doubts([UNCLEAR_COLOURS])
        notes += _threshold_notes(picture, found) if len(objects) else []
        if thresholds.keys() & dark_stains:
            notes.append(BRIGHT_FIELD)
        if self.drawn and (unused := len(self.drawn.dots) + len(self.drawn.polygons) * _is_analysis(self.drawn)):
            notes.append(
                Note("dropped", f"passed over {counted(unused, 'mark')} among the regions: dots or detections")
            )
        return Segmentation(
            objects.labels,
            layout.at_own_scales(table, scale),
            unit,
            notes,
            spacing,
            layout,
            objects.count_range,
            ring=ring,
            thresholds=thresholds,
            channels=channels,
            dark_stains=dark_stains,
            backgrounds={c: _quantiles(background[c - 1]) for c in found},
            contents=contents,
        )

    def _contents(
        self, labels: np.ndarray, picture: Picture, spacing: tuple[float, ...], layout: Layout
    ) -> tuple[Contents, list[Note]]:
        """Find what the options ask for within the objects."""
        options, nuclei, light, notes = self.options, None, None, []
        if options.nuclei:
            alone = replace(picture, pixels=picture.pixels[options.nuclei - 1][None], rgb=False, channel_names=())
            found = self.find_nuclei(replace(alone, notes=(), depth_is_stated=True))
            nuclei, notes = found.labels, doubts(f"the nuclei: {flag}" for flag in found.flags)
        diameter = options.focus_diameter or FOCUS_DIAMETER
        foci = {
            c: find_foci(picture.pixels[c - 1], labels, diameter, options.focus_height, spacing)
            for c in options.foci or ()
        }
        # Among cells, brown and blue are DAB and haematoxylin, whose darkest shades no colour's name tells apart.
        if options.dab or (sorted(options.colours or ()) == _STAIN_COLOURS and not layout.sorts_by_colour):
            if len(picture.pixels) != 3 or picture.is_grey:
                raise UserError("Only a colour image can be separated into haematoxylin and DAB.")
            light = photo_range(picture.pixels)
        return Contents(nuclei, foci, light), notes

    def _colours(
        self, labels: np.ndarray, picture: Picture, table: ObjectTable, layout: Layout
    ) -> tuple[ObjectTable, bool]:
        """Group by colour if asked, apart for each part or walled sector, and tell whether the groups are clear."""
        if not picture.rgb or picture.is_grey or labels.ndim > 2:
            if self.options.colours:
                raise UserError("Only a flat colour image can be sorted by colour.")
            return {}, True
        colours = sample_colours(labels, picture.pixels, table, *photo_range(picture.pixels))
        if not (layout.sorts_by_colour or self.options.colours):
            return {"colour": colours.codes()}, True
        if "positive_dab" in table and sorted(self.options.colours or ()) == _STAIN_COLOURS:
            return {"colour": colours.codes(), "colour_group": np.take(_STAIN_COLOURS, table["positive_dab"])}, True
        groups, are_clear = np.empty(len(colours.own), object), True
        areas = layout.model_copy(update={"division": None}).divide(places_of(table))[1]
        for area in np.unique(areas):
            own = Colours(colours.own[areas == area], colours.around[areas == area])
            groups[areas == area], is_clear = group_colours(own, self.options.colours or ())
            are_clear &= is_clear
        return {"colour": colours.codes(), "colour_group": groups.astype(str)}, are_clear
