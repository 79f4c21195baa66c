"""What the frames of a time series give together: a label stack for trackers, and a growth curve."""

import io
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ...io.images.files import read_image, write_label_stack
from ...results.folder import ResultsFolder
from ...results.record import Entry
from ...utils.files import shortened_path
from .page import data_uri

MOST_NAMED = 10  # Regions. The curves of more share their colours.
MOST_SERIES = 24  # That a page draws. The tables have them all.
TIME_UNITS = {"h": 3600, "min": 60, "s": 1}


class Curve(NamedTuple):
    """The counts and total sizes of a time series, for each of its regions.

    Attributes:
        series: the series' name.
        time_title: the label of the time axis.
        size_title: the label of the size axis.
        points: each frame's figures, by region.
    """

    series: str
    time_title: str
    size_title: str
    points: dict[str, list[tuple[float, int, float, float]]]


def series_among(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Gather the frames of each time series.

    Args:
        entries: the folder's images, as they stand.

    Returns:
        The frames in order, by the name of their series.
    """
    all_series = defaultdict(list)
    for entry in sorted((entry for entry in entries if entry.frame), key=lambda entry: entry.frame or 0):
        all_series[entry.image].append(entry)
    return all_series


def growth_curves(entries: Sequence[Entry]) -> list[Curve]:
    """Follow the count and the total size through each time series.

    Args:
        entries: the folder's images, as they stand.

    Returns:
        A curve for each. It goes by time if the file states every frame's, and otherwise by frame.
    """
    curves = []
    for series, frames in series_among(entries).items():
        rows = [row for entry in frames if entry.method for row in entry.rows]
        if not rows:
            continue
        times, title = [row["frame"] for row in rows], "Frame"
        if all("seconds" in row for row in rows) and (last := max(row["seconds"] for row in rows)):
            unit = next((unit for unit, seconds in TIME_UNITS.items() if last >= 3 * seconds), "s")
            times, title = [row["seconds"] / TIME_UNITS[unit] for row in rows], f"Time ({unit})"
        size, power = ("area", "²") if "total_area" in rows[0] else ("volume", "³")
        points: dict[str, Any] = defaultdict(list)
        length = statistics.mode(row["unit"] for row in rows)  # A frame without a dish has no millimetres.
        for time, row in zip(times, rows, strict=True):
            covered = row.get("covered_share")
            total = row[f"total_{size}"] if row["unit"] == length else math.nan
            points[row.get("region", "")].append((time, row["count"], total, math.nan if covered is None else covered))
        curves.append(Curve(series, title, f"Total {size} ({length.replace('um', 'µm')}{power})", points))
    return curves


def growth_picture(curve: Curve) -> str:
    """Draw a growth curve.

    Args:
        curve: one of :func:`growth_curves`.

    Returns:
        The figure as a data URI.
    """
    from matplotlib.figure import Figure

    titles = ["Count", curve.size_title]
    titles += ["Share covered"] * any(math.isfinite(each[3]) for points in curve.points.values() for each in points)
    figure, file = Figure((4 * len(titles), 3), layout="constrained"), io.BytesIO()
    for column, (axes, title) in enumerate(zip(figure.subplots(1, len(titles)), titles, strict=True), 1):
        for region, points in curve.points.items():
            axes.plot(*np.array(points)[:, [0, column]].T, marker="." if len(points) < 60 else "", label=region)
        axes.set(xlabel=curve.time_title, ylabel=title, ylim=(0, 1.05 * axes.dataLim.y1 or 1))
    if len(curve.points) in range(2, MOST_NAMED + 1):
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize=8)
    figure.savefig(file, format="png", dpi=100)
    return data_uri(Image.open(file), "png")


def write_label_stacks(folder: ResultsFolder, entries: Sequence[Entry]) -> None:
    """Stack the label images of each time series, unless its stack is up to date. A frame without one is blank.

    Args:
        folder: the open results folder.
        entries: the folder's images, as they stand.
    """
    for series, frames in series_among(entries).items():
        name = shortened_path(f"labels/{series}.tif")
        files = [next((folder.path / f for f in entry.files if f.startswith("labels/")), None) for entry in frames]
        present = [file for file in files if file and file.is_file()]
        if not present or (folder.is_ours(name) and _is_newest(folder.path / name, [present[0].parent, *present])):
            continue
        like = read_image(present[0], as_labels=True)
        seconds: Any = [entry.row.get("seconds") for entry in frames]
        interval = float(np.median(np.diff(seconds))) if len(frames) > 1 and None not in seconds else None
        most = max(int(plane.max()) for plane in _planes(files, like.shape))
        with folder.writing(name) as path:
            write_label_stack(path, _planes(files, like.shape), len(frames), like, interval or None, most)


def _planes(files: Sequence[Path | None], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    for file in files:
        plane = read_image(file, as_labels=True).pixels[0] if file and file.is_file() else None
        yield plane if plane is not None and plane.shape == shape else np.zeros(shape, np.uint16)


def _is_newest(stack: Path, others: Sequence[Path]) -> bool:
    return stack.stat().st_mtime_ns > max(path.stat().st_mtime_ns for path in others)
