"""The self-contained HTML report."""

import base64
import io
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from ..core.files import atomic_path
from ..data.picture import Picture
from ..objects.measuring import ObjectTable
from .drawing import PALETTE, flat, outline_layer, preview
from .spool import Part, copy_parts

TEMPLATES = Environment(
    loader=PackageLoader("monai_multipath.reports"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
# The pictures of a page share this many pixels, about 50 MB, but none gets fewer than a usable size.
PAGE_PIXELS = 400_000_000
PICTURE_SIDES = (640, 4096)
OBJECT_PIXELS = 24
MOST_TOOLTIPS = 3000
BINS_PER_DOUBLING = 4


class Section(NamedTuple):
    """A titled table, with an optional sentence and picture."""

    title: str
    rows: Sequence[Mapping[str, Any]] = ()
    text: str = ""
    picture: str = ""


def data_uri(image: Image.Image, kind: str, **options: Any) -> str:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def card(
    name: str,
    caption: str,
    flags: Sequence[str] = (),
    picture: Picture | None = None,
    layers: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    table: ObjectTable | None = None,
    unit: str = "px",
    images: int = 1,
) -> bytes:
    """One image's part of a page of ``images``. Each of ``layers`` is a label image and a palette index for each id."""
    view: dict[str, Any] = {}
    if picture:
        longest = float(np.clip(math.sqrt(PAGE_PIXELS / images), *PICTURE_SIDES))
        if table and len(table["pixels"]):
            # No sharper than the smaller objects need.
            needed = max(picture.shape) * OBJECT_PIXELS / 2 / np.sqrt(np.percentile(table["pixels"], 25))
            longest = min(longest, max(1600, needed))
        photo = preview(picture, int(longest))
        zoom = int(np.clip(min(2 * longest, 1600) // max(photo.size), 1, 4))
        layer = np.zeros((photo.height * zoom, photo.width * zoom), np.uint8)
        for labels, colours in layers:
            drawn = outline_layer(flat(labels, picture), colours, layer.shape[::-1])
            np.copyto(layer, drawn, where=drawn > 0)
        outlines = Image.fromarray(layer)
        outlines.putpalette(PALETTE.tobytes())
        view = {
            "photo": data_uri(photo, "jpeg", quality=80),
            "outlines": data_uri(outlines, "png", transparency=0, compress_level=3),
            "size": photo.size,
            "objects": _tooltips(table, picture, MOST_TOOLTIPS if images < 200 else 300),
        }
    html = TEMPLATES.get_template("card.html").render(name=name, caption=caption, flags=flags, unit=unit, **view)
    return html.encode(errors="replace")


def _tooltips(table: ObjectTable | None, picture: Picture, most: int) -> str:
    if not table or "z" in table or len(table["object"]) > most:
        return "[]"
    height, width = picture.shape
    columns = ((table["x"] + 0.5) / width, (table["y"] + 0.5) / height, table["diameter"], table["confidence"])
    return json.dumps(
        [[float(f"{value:.4g}") for value in row] for row in zip(*columns, strict=True)], separators=(",", ":")
    )


def size_bins(diameters: np.ndarray) -> Counter[int]:
    return Counter(np.floor(BINS_PER_DOUBLING * np.log2(diameters)).astype(int).tolist())


def write_page(
    path: Path,
    title: str,
    summary: str,
    cards: Iterable[Part] = (),
    sections: Sequence[Section] = (),
    legend: Mapping[int, str] | None = None,
    sizes: Mapping[str, Counter[int]] | None = None,
) -> None:
    histograms = {
        unit: [
            (2 ** (n / BINS_PER_DOUBLING), 2 ** ((n + 1) / BINS_PER_DOUBLING), bins[n])
            for n in range(min(bins), max(bins) + 1)
        ]
        for unit, bins in (sizes or {}).items()
        if bins
    }
    colours = {text: "#" + PALETTE[index].tobytes().hex() for index, text in (legend or {}).items()}
    html = TEMPLATES.get_template("page.html").render(
        title=title, summary=summary, sections=sections, legend=colours, histograms=histograms
    )
    head, tail = html.encode(errors="replace").split(b"<!--cards-->")
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(head)
        copy_parts(cards, file)
        file.write(tail)
