"""The self-contained HTML report."""

import base64
import io
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from ...io.images.picture import Picture
from ...measure.shapes import ObjectTable
from ...results.tables import filter_in_words
from ...utils.files import atomic_path
from ...visualize import PALETTE, css_colour, flat, outline_layer, preview
from .advice import ADVICE

TEMPLATES = Environment(
    loader=PackageLoader("monai_multipath.apps.reports"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
# The pictures of a page share this many pixels, about 50 MB, but none gets fewer than a usable size.
PAGE_PIXELS = 400_000_000
PICTURE_SIDES = (640, 4096)
OBJECT_PIXELS = 24
MOST_TOOLTIPS = 3000
BINS_PER_DOUBLING = 4


class Section(NamedTuple):
    """A part of a report.

    Attributes:
        title: its heading.
        rows: its table, by column title.
        text: a sentence beside the table.
        picture: a picture to show with it, or nothing.
    """

    title: str
    rows: Sequence[Mapping[str, Any]] = ()
    text: str = ""
    picture: str = ""


@dataclass(frozen=True)
class Sortable:
    """A table's cell whose text does not sort as its value does.

    Attributes:
        text: what the cell shows.
        value: what it sorts by.
    """

    text: str
    value: float | None

    def __str__(self) -> str:
        return self.text


def data_uri(image: Image.Image, kind: str, **options: Any) -> str:
    """Encode a picture as a page embeds it.

    Args:
        image: the picture.
        kind: ``png`` or ``jpeg``.
        options: passed to Pillow's ``save``.

    Returns:
        A data URI.
    """
    file = io.BytesIO()
    image.save(file, kind, **options)
    return embedded(file.getvalue(), kind)


def embedded(content: bytes, kind: str) -> str:
    """Embed a picture's file in a page.

    Args:
        content: the file.
        kind: its format, such as ``png``.

    Returns:
        A data URI.
    """
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def card_view(
    picture: Picture, layers: Sequence[tuple[np.ndarray, np.ndarray]], table: ObjectTable | None = None, images: int = 1
) -> dict[str, Any]:
    """Draw an image for its card.

    Args:
        picture: the image as it was read.
        layers: each a label image, and a palette index for each of its ids.
        table: columns of ``objects.csv``.
        images: the number of images on the page, which limits each one's size.

    Returns:
        The picture, its outlines and its tooltips.
    """
    longest = float(np.clip(math.sqrt(PAGE_PIXELS / images), *PICTURE_SIDES))
    if table and len(table["pixels"]):
        # No sharper than the smaller objects need.
        needed = max(picture.shape) * OBJECT_PIXELS / 2 / np.sqrt(np.percentile(table["pixels"], 25))
        longest = min(longest, max(1600, needed))
    photo = preview(picture, int(longest))
    view = {"photo": data_uri(photo, "jpeg", quality=80), "size": photo.size}
    if not layers:
        return view | {"paths": {}, "objects": "[]"}
    return view | {
        "outlines": outlines_png(layers, picture, photo.size, min(2 * longest, 1600)),
        "objects": tooltips(table, picture.shape, MOST_TOOLTIPS if images < 200 else 300),
    }


def outlines_png(
    layers: Sequence[tuple[np.ndarray, np.ndarray]], picture: Picture, size: Sequence[int], longest: float = 1600
) -> str:
    """Draw the outlines that lie over a picture.

    Args:
        layers: each a label image, and a palette index for each of its ids.
        picture: the image as it was read.
        size: the picture's width and height.
        longest: the outlines are drawn finer than the picture while no side exceeds this.

    Returns:
        A transparent PNG as a data URI.
    """
    zoom = int(np.clip(longest // max(size), 1, 4))
    layer = np.zeros((size[1] * zoom, size[0] * zoom), np.uint8)
    for labels, colours in layers:
        drawn = outline_layer(flat(labels, picture), colours, layer.shape[::-1])
        np.copyto(layer, drawn, where=drawn > 0)
    outlines = Image.fromarray(layer)
    outlines.putpalette(PALETTE[: int(layer.max()) + 1].tobytes())  # A short palette makes a smaller file.
    return data_uri(outlines, "png", transparency=0, compress_level=3)


def card_html(
    name: str, caption: str, flags: Sequence[str] = (), unit: str = "px", view: Mapping[str, Any] | None = None
) -> bytes:
    """Make one image's part of a page.

    Args:
        name: the image's name.
        caption: what to say of it.
        flags: its flags.
        unit: the unit of its lengths.
        view: what :func:`card_view` returned, if it has a picture.

    Returns:
        Encoded HTML.
    """
    values = {"name": name, "caption": caption, "flags": flags, "unit": unit, "view": view, "advice": ADVICE}
    return TEMPLATES.get_template("card.html").render(values).encode(errors="replace")


def provenance(run: Mapping[str, Any]) -> list[Section]:
    """Say what made a page's numbers.

    Args:
        run: the content of ``run.json``.

    Returns:
        The sections on the method and the inputs.
    """
    chosen = {name: value for name, value in run["options"].items() if value not in (None, False)}
    thresholds = [settings["thresholds"] for settings in run["model_settings"]]
    facts = {
        "Date": run["date"],
        "Program": f"monai-multipath {run['version']}",
        "Model": run["model"],
        "SHA-256 of its weights": ", ".join(run["weights_sha256"]),
        "Its thresholds": "; ".join(_listed(each) for each in thresholds),
        "Settings": _listed(chosen),
    }
    if filters := dict.fromkeys(filter_in_words(each["filter"]) for each in run["inputs"] if "filter" in each):
        facts["Filters"] = "; ".join(filters)
    inputs = [
        {"image": each["name"], "date": each["date"], "version": each["version"], "SHA-256": each["sha256"]}
        for each in run["inputs"]
    ]
    return [Section("Method", [{"what": k, "value": v} for k, v in facts.items()]), Section("Inputs", inputs)]


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items() if value is not None)


def tooltips(table: Mapping[str, Any] | None, shape: Sequence[int], most: int = MOST_TOOLTIPS) -> str:
    """List what the viewer tells of each object.

    Args:
        table: columns of ``objects.csv``.
        shape: the image's rows and columns.
        most: with more objects than this, none are listed.

    Returns:
        JSON with each object's place as shares of the image's sides, its diameter and its confidence.
    """
    if not table or "z" in table or len(table["object"]) > most:
        return "[]"
    x, y = (np.add(table[axis], 0.5) / side for axis, side in zip("xy", shape[::-1], strict=True))
    columns = (x, y, table["diameter"], table["confidence"])
    return json.dumps(
        [[float(f"{value:.4g}") for value in row] for row in zip(*columns, strict=True)], separators=(",", ":")
    )


def size_bins(diameters: np.ndarray) -> Counter[int]:
    """Count diameters into the bins of a page's histogram.

    Args:
        diameters: the objects' diameters.

    Returns:
        The number in each logarithmic bin.
    """
    return Counter(np.floor(BINS_PER_DOUBLING * np.log2(diameters)).astype(int).tolist())


def write_page(
    path: Path,
    title: str,
    summary: str,
    cards: Iterable[bytes] = (),
    sections: Sequence[Section] = (),
    legend: Mapping[int, str] | None = None,
    sizes: Mapping[str, Counter[int]] | None = None,
    method: Sequence[Section] = (),
) -> list[tuple[int, int]]:
    """Write a page that needs no other file.

    Args:
        path: the HTML file.
        title: its heading.
        summary: the sentences under that.
        cards: each image's part, read one at a time.
        sections: tables and figures.
        legend: what the outlines mean, by palette index.
        sizes: by unit, what :func:`size_bins` counted.
        method: sections that stay folded until they are clicked or printed.

    Returns:
        The offset and the length of each card in the file.
    """
    histograms = {
        unit: [
            (2 ** (n / BINS_PER_DOUBLING), 2 ** ((n + 1) / BINS_PER_DOUBLING), bins[n])
            for n in range(min(bins), max(bins) + 1)
        ]
        for unit, bins in (sizes or {}).items()
        if bins
    }
    colours = {text: css_colour(index) for index, text in (legend or {}).items()}
    html = TEMPLATES.get_template("page.html").render(
        title=title, summary=summary, sections=sections, legend=colours, histograms=histograms, method=method
    )
    head, tail = html.encode(errors="replace").split(b"<!--cards-->")
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(head)
        spans = [(file.tell(), file.write(card)) for card in cards]
        file.write(tail)
    return spans
