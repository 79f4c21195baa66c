"""OME-Zarr 0.4 and 0.5, through zarr. Each field of a plate, and each series of a converted file, is a scene."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from ...core.notes import Note
from ...utils.errors import UserError
from .microscopes import ZARR_HEADERS
from .scenes import AS_COLOUR, Part, Scene, Sizes, is_photo, refuse_axis, steady_clock

OWN_FILES_ONLY = "it refers to something that is not a file in its own folder"
# Zarr 2 also has codecs that run the code in a file, such as pickle.
CODECS = ("blosc", "zstd", "zlib", "gzip", "bz2", "lz4", "lzma", "delta", "shuffle", "crc32", "crc32c", "fletcher32")
LETTERS = {"time": "T", "channel": "C"}
# Writers leave out chunks that hold only the fill value, so a store with gaps need not be damaged.
CHUNKS_MISSING = Note("assumed", "chunks are missing, taken as blank", is_flag=True)


def _inside(root: Path, key: str) -> Path:
    path = (root / key).resolve()
    if "://" in key or not path.is_relative_to(root) or (path.exists() and not (path.is_file() or path.is_dir())):
        raise UserError(OWN_FILES_ONLY)
    return path


class _OwnFiles(LocalStore):
    """A store whose links may not lead outside it, and which records whether a requested file was missing."""

    has_missed = False

    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        _inside(self.root, key)
        content = await super().get(key, *arguments, **options)
        self.has_missed |= content is None
        return content

    def get_sync(self, key: str, **options: Any) -> Any:
        _inside(self.root, key)
        content = super().get_sync(key, **options)
        self.has_missed |= content is None
        return content


class ZarrScenes:
    """An OME-Zarr folder's images at full resolution, without their labels.

    Args:
        path: the folder.
    """

    def __init__(self, path: Path) -> None:
        self._root = path.resolve()
        self.companions: Sequence[Path] = [path / name for name in ZARR_HEADERS]
        self._groups = self._image_groups()
        is_plate = "plate" in self._attributes("")
        # A well's path is its row's name and its column's.
        self.names: Sequence[str] = ["".join(group.split("/")[:2]) * is_plate for group in self._groups]

    def __len__(self) -> int:
        return len(self._groups)

    def scene(self, index: int) -> Scene:
        """Describe an image. Its own metadata is small, and is read on each call.

        Args:
            index: counted from 0.

        Returns:
            The scene.
        """
        attributes = self._attributes(self._groups[index])
        if not attributes.get("multiscales"):
            raise UserError("its OME-Zarr metadata is missing; if it was copied, copy its hidden files too")
        pyramid = attributes["multiscales"][0]
        if "axes" not in pyramid or not all(isinstance(axis, dict) for axis in pyramid["axes"]):
            raise UserError("we read only versions 0.4 and 0.5 of OME-Zarr; convert it to one of those")
        level = pyramid["datasets"][0]
        array = self._array(_joined(self._groups[index], str(level["path"])))
        axes = _letters(pyramid["axes"], array.shape)
        scale = np.ones(len(axes))
        for step in (*level.get("coordinateTransformations", ()), *pyramid.get("coordinateTransformations", ())):
            if step["type"] == "scale":
                scale *= step["scale"]
        stated: Sizes = {
            letter: (float(size), axis.get("unit") or "")
            for letter, size, axis in zip(axes, scale, pyramid["axes"], strict=True)
        }
        channels = attributes.get("omero", {}).get("channels", ())
        names = tuple(str(channel.get("label") or "") for channel in channels)
        if is_photo([str(channel.get("color")) for channel in channels], names, array.dtype):
            axes, names = axes.replace("C", "S"), ()

        def decode(part: Part) -> np.ndarray:
            return np.asarray(array[tuple(slice(steps.start, steps.stop) for steps in part)])

        def notes() -> list[Note]:
            return [AS_COLOUR] * ("S" in axes) + [CHUNKS_MISSING] * array.store.has_missed

        return Scene(axes, array.shape, decode, stated, names, steady_clock(*stated.get("T", (0, ""))), notes=notes)

    def open(self) -> None:
        """Do nothing, since each chunk is opened when it is read."""

    def close(self) -> None:
        """Do nothing, since no file stays open."""

    def _image_groups(self) -> list[str]:
        top = self._attributes("")
        if "plate" in top:
            wells = sorted(
                top["plate"]["wells"], key=lambda well: (well.get("rowIndex", 0), well.get("columnIndex", 0))
            )
            return [field for well in wells for field in self._fields(well["path"])]
        if "well" in top:
            return self._fields("")
        if "bioformats2raw.layout" in top and "multiscales" not in top:
            numbered = itertools.takewhile(self._attributes, map(str, itertools.count()))
            return list(self._attributes("OME").get("series") or numbered)
        return [""]

    def _fields(self, well: str) -> list[str]:
        """A well that is missing counts as one field, so that reading it gives the cause."""
        images = self._attributes(well).get("well", {}).get("images")
        return [well] if images is None else [_joined(well, image["path"]) for image in images]

    def _json(self, group: str, name: str) -> dict[str, Any]:
        path = _inside(self._root, _joined(group, name))
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}

    def _attributes(self, group: str) -> dict[str, Any]:
        attributes = self._json(group, "zarr.json").get("attributes") or self._json(group, ".zattrs")
        return dict(attributes.get("ome", attributes))

    def _array(self, key: str) -> Any:
        old = self._json(key, ".zarray")
        if not old and not self._json(key, "zarr.json"):
            raise UserError("it is cut short: its pixels are missing")
        for codec in filter(None, (old.get("compressor"), *(old.get("filters") or ()))):
            if codec["id"] not in CODECS:
                raise UserError(f"we do not read its compression, {codec['id']}; save it with Blosc or zstd")
        store = _OwnFiles(self._root, read_only=True)
        array = zarr.open_array(store, path=key, mode="r", zarr_format=2 if old else 3)
        store.has_missed = False  # From here on, only chunks are read.
        return array


def _joined(group: str, name: str) -> str:
    return f"{group}/{name}" if group else name


def _letters(axes: list[dict[str, Any]], shape: tuple[int, ...]) -> str:
    """Name the axes by their types. Those in space go by their names, or else by their order."""
    kinds = [axis.get("type") or {"t": "time", "c": "channel"}.get(axis["name"].lower()) for axis in axes]
    space = [i for i, axis in enumerate(axes) if kinds[i] == "space" or axis["name"].lower() in ("z", "y", "x")]
    if len(space) not in (2, 3):
        raise UserError("it has no rows and columns")
    usual, names = "ZYX"[-len(space) :], "".join(axes[index]["name"].upper() for index in space)
    letters = dict(zip(space, names if sorted(names) == sorted(usual) else usual, strict=True))
    for index, (axis, kind, length) in enumerate(zip(axes, kinds, shape, strict=True)):
        if letters.setdefault(index, LETTERS.get(kind or "", "Q")) == "Q" and length > 1:
            refuse_axis(f"steps along '{axis['name']}'", length)
    return "".join(letters[index] for index in range(len(axes)))
