"""YOLO's label files, and the ``data.yaml`` that describes a set of them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ...utils.errors import UserError
from ..tables.reading import read_text
from .shapes import Annotations

# Tools let an annotation reach this far past the image's edge, as a share of its size.
OVERHANG = 0.05
NAME_LISTS = ("classes.txt", "labels.txt", "obj.names", "classes.names", "_darknet.labels")
"""Files with the name of a class on each line."""


@dataclass(frozen=True)
class YoloConfig:
    """What a ``data.yaml`` says.

    Attributes:
        splits: the folders and images that it lists under ``train``, ``val`` and ``test``, as far as they exist.
        has_keypoints: whether each box is followed by a pose.
        names: of the classes, by their numbers as label files write them.
    """

    splits: dict[str, list[Path]] = field(default_factory=dict)
    has_keypoints: bool = False
    names: dict[str, str] = field(default_factory=dict)

    def with_names_in(self, *folders: Path) -> "YoloConfig":
        """Take the class names from a list such as ``classes.txt``, unless they are known already.

        Args:
            folders: where to look, in order.

        Returns:
            The configuration with the first list's names.
        """
        lists = (path for folder in folders for name in NAME_LISTS if (path := folder / name).is_file())
        if self.names or not (found := next(lists, None)):
            return self
        return replace(self, names=_by_number(read_text(found).strip().splitlines()))


def read_yolo_config(folder: Path) -> YoloConfig:
    """Read a folder's ``data.yaml`` or ``dataset.yaml``.

    Args:
        folder: the data set's.

    Returns:
        Its configuration, which is empty if there is no such file.

    Raises:
        UserError: if the file is not valid YAML.
    """
    path = next((p for name in ("data", "dataset") for p in sorted(folder.glob(f"{name}.y*ml"))), None)
    if path is None:
        return YoloConfig()
    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)  # All text, so that a class can be called "no".
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML ({' '.join(str(error).split())}).") from error
    if not isinstance(content, dict):
        return YoloConfig()
    splits: dict[str, list[Path]] = {}
    for split in ("train", "val", "test"):
        entries = content.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            found = _locate(folder, f"{content.get('path') or '.'}/{entry}")
            if found and found[0].suffix == ".txt":
                found = [image for line in read_text(found[0]).splitlines() for image in _locate(folder, line.strip())]
            splits.setdefault(split, []).extend(found)
    return YoloConfig(splits, "kpt_shape" in content, _by_number(content.get("names")))


def _by_number(names: Any) -> dict[str, str]:
    pairs = names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    return {str(number): str(name).strip() for number, name in pairs}


def _locate(folder: Path, entry: str) -> list[Path]:
    """The longest end of a path that exists in ``folder``. Exports name the places of the machine that made them."""
    parts = [part for part in entry.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    ends = (folder.joinpath(*parts[start:]) for start in range(len(parts)))
    return [path for path in ends if path.exists()][:1]


def read_yolo(path: Path, config: YoloConfig) -> Annotations:
    """Read one image's boxes or polygons. Keypoints, confidences and track ids are skipped.

    Args:
        path: the ``.txt`` file.
        config: the data set's.

    Returns:
        The annotations, in relative coordinates.

    Raises:
        UserError: for a line that is neither a box nor a polygon within the image.
    """
    lines, classes, names = {}, {}, config.with_names_in(path.parent).names
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip():
            classes[number] = _class_name(line.split()[0], names)
            try:
                lines[number] = np.array(line.replace(",", ".").split()[1:], dtype=float)
            except ValueError:
                lines[number] = np.empty(0)
            if len(lines[number]) < 4:
                raise _bad_line(path, number)
    has_keypoints = config.has_keypoints or _are_poses(list(lines.values()))
    has_ids = any(values[-1] >= 2 for values in lines.values())
    annotations = Annotations(relative=True)
    for number, values in lines.items():
        values = values[:4] if has_keypoints else _without_scores(values, has_ids)
        if not (np.abs(values - 0.5) <= 0.5 + OVERHANG).all():
            raise _bad_line(path, number)
        if len(values) > 4:
            annotations.polygons.append([values.reshape(-1, 2)])
        else:
            annotations.boxes.append((*(values[:2] - values[2:] / 2), *(values[:2] + values[2:] / 2)))
        annotations.classify(classes[number])
    return annotations


def _class_name(word: str, names: dict[str, str]) -> str:
    """NumPy writes class 1 as 1.000e+00. Some tools write the class's name, which stays as it is."""
    try:
        number = f"{float(word.replace(',', '.')):.0f}"
    except ValueError:
        return word
    return names.get(number) or f"class {number}"


def _bad_line(path: Path, number: int) -> UserError:
    return UserError(f"{path}, line {number}: expected a class, then x, y, width and height from 0 to 1.")


def _without_scores(values: np.ndarray, has_ids: bool) -> np.ndarray:
    """Drop the confidence, the track id or both, which follow the coordinates in a model's output."""
    if len(values) % 2:
        return values[:-1]
    if len(values) == 4 or values[-1] < 1 or values[-1] % 1:
        return values
    if has_ids or len(values) == 6:
        return values[:-2]
    # A final 1 is the first track's id, unless it is a corner at the image's bottom edge, close to the other corners.
    points, last = values[:-2].reshape(-1, 2), values[-2:]
    longest_side = np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1).max()
    is_near = np.linalg.norm(points - last, axis=1).min() <= longest_side
    return values if is_near else values[:-2]


def _are_poses(lines: list[np.ndarray]) -> bool:
    """Whether lines that could be polygons are boxes with keypoints, of two or three numbers each."""
    if len({len(values) for values in lines}) != 1:
        return False
    table = np.array(lines)
    centres, sizes = table[:, None, :2], table[:, None, 2:4]
    if not sizes.all():
        return False

    def in_box(points: np.ndarray) -> np.ndarray:
        return (np.abs(points - centres) <= 0.6 * sizes).all(axis=-1)

    # Read as a polygon's second corner, a box's width and height are a spike that points far away from the rest.
    has_spikes = (~in_box(sizes)).mean() >= 0.5
    for columns in (2, 3):
        for scores in (0, 1, 2):
            keypoints = table[:, 4 : table.shape[1] - scores]
            if not keypoints.size or keypoints.shape[1] % columns:
                continue
            keypoints = keypoints.reshape(len(table), -1, columns)
            has_visibility = columns == 3 and np.isin(keypoints[..., 2], (0, 1, 2)).all()
            if has_visibility and (keypoints[..., 2] == 2).any() and not scores:
                return True
            unseen = (keypoints[..., :2] == 0).all(axis=-1)
            if (has_spikes or has_visibility) and (in_box(keypoints[..., :2]) | unseen).all():
                return True
    return False
