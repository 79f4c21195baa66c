"""The vector annotations of one image: boxes, points and polygons, or only a count."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..images.picture import Picture
from .polygons import Rings, bounds

FORMS = ("polygons", "boxes", "dots")


@dataclass
class Annotations:
    """One image's annotations, in (x, y) from its top left corner. :meth:`on` converts them to the image's pixels.

    Attributes:
        boxes: left, top, right and bottom of each box.
        dots: x and y of each point.
        polygons: the rings of each outlined object; a ring within a ring is a hole.
        relative: whether coordinates are fractions of the image's size, as in YOLO files.
        shape: the rows and columns that the file says the image has.
        count: the number of objects, if only that is known.
        crowds: areas whose objects were not annotated one by one.
        regions: if there are any, objects were annotated only inside these.
        drawn_on: the image upright, or as it is stored, which is how tools that ignore EXIF orientation show it.
        classes: for each of ``FORMS``, the name of each annotation's class, as far as :meth:`classify` has set them.
    """

    boxes: list[tuple[float, ...]] = field(default_factory=list)
    dots: list[tuple[float, ...]] = field(default_factory=list)
    polygons: list[Rings] = field(default_factory=list)
    relative: bool = False
    shape: tuple[int, int] | None = None
    count: int | None = None
    crowds: list[Rings] = field(default_factory=list)
    regions: list[Rings] = field(default_factory=list)
    drawn_on: Literal["upright", "stored"] = "upright"
    classes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def total(self) -> int:
        """The number of objects that are annotated or counted."""
        return len(self.boxes) + len(self.dots) + len(self.polygons) if self.count is None else self.count

    def classify(self, name: str) -> None:
        """Set the class of the annotations that were added since the last call.

        Args:
            name: the class, or an empty text for none.
        """
        for form in FORMS:
            names = self.classes.setdefault(form, [])
            names += [name.strip()] * (len(getattr(self, form)) - len(names))

    def without_class(self, name: str) -> "Annotations":
        """Unset one class.

        Args:
            name: the class.

        Returns:
            A copy in which its annotations have no class.
        """
        classes = {form: ["" if own == name else own for own in names] for form, names in self.classes.items()}
        return replace(self, classes=classes)

    def class_names(self) -> list[str]:
        """List the annotations' classes.

        Returns:
            The class of every polygon, box and point, in that order; empty for one that has none.
        """
        return [name for form in FORMS for name in self.classes.get(form) or [""] * len(getattr(self, form))]

    def extents(self) -> np.ndarray:
        """List the annotations' bounding boxes.

        Returns:
            (n, 4): left, top, right and bottom of every polygon, box and point, in that order.
        """
        rows = [*map(bounds, self.polygons), *self.boxes, *((*dot, *dot) for dot in self.dots)]
        return np.array(rows, dtype=float).reshape(-1, 4)

    def on(self, picture: Picture) -> "Annotations":
        """Convert the coordinates to pixels of the upright image.

        Args:
            picture: the image.

        Returns:
            The converted annotations.
        """
        annotations = self.in_pixels(picture.shape)
        if annotations.drawn_on == "upright" or picture.orientation == 1:
            return annotations
        size = np.array(picture.shape[:-3:-1])
        annotations = replace(annotations, drawn_on="upright")
        turned = annotations._moved(lambda points: _turn_upright(points, picture.orientation, size))
        # Annotations that fit only without the rotation were made after someone had turned the photo by hand.
        return annotations if annotations._lie_within(size) and not turned._lie_within(size) else turned

    def in_pixels(self, shape: tuple[int, ...]) -> "Annotations":
        """Convert the coordinates to pixels, ignoring EXIF orientation.

        Args:
            shape: the image's.

        Returns:
            The converted annotations.
        """
        size = np.array(shape[:-3:-1])
        if self.relative:
            return replace(self._moved(lambda points: points * size), relative=False)
        # A table of points may give the image's width and height, which with few rows reads like boxes.
        if self.boxes and all(np.allclose(np.subtract(box[2:], box[:2]), size) and any(box[:2]) for box in self.boxes):
            classes = self.classes | {"boxes": [], "dots": self.classes.get("dots", []) + self.classes.get("boxes", [])}
            return replace(self, boxes=[], dots=self.dots + [box[:2] for box in self.boxes], classes=classes)
        return self

    def _moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Annotations":
        def areas(before: list[Rings]) -> list[Rings]:
            return [[move(ring) for ring in rings] for rings in before]

        return replace(
            self,
            boxes=[tuple(bounds([move(np.reshape(box, (2, 2)))])) for box in self.boxes],
            dots=[tuple(dot) for dot in move(np.reshape(self.dots, (-1, 2)))],
            polygons=areas(self.polygons),
            crowds=areas(self.crowds),
            regions=areas(self.regions),
        )

    def _lie_within(self, size: np.ndarray) -> bool:
        extents = self.extents()
        centres = (extents[:, :2] + extents[:, 2:]) / 2
        return bool(((centres >= 0) & (centres <= size)).all())


def _turn_upright(points: np.ndarray, orientation: int, size: np.ndarray) -> np.ndarray:
    """Apply an EXIF orientation to points; ``size`` is the upright width and height."""
    if orientation in (5, 6, 7, 8):
        points = points[:, ::-1]
    mirrored = (orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8))
    return np.where(mirrored, size - points, points)
