"""The product's reader and writer as MONAI transforms."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from monai.utils import ensure_tuple

from ..core.options import LabelKind
from ..datasets.cases import make_case
from ..datasets.truth import load_truth
from ..io.annotations.masks import read_mask
from ..io.images.files import ImageSource, label_file_name, read_image, write_labels
from ..io.images.picture import Picture
from ..utils.errors import UserError

Item = dict[str, Any]
# What a picture knows beside its pixels and its affine, which a MetaTensor carries in its metadata.
DESCRIPTIONS = ("unit", "plane_unit", "rgb", "orientation", "depth_is_stated")


def picture_of(image: torch.Tensor | Picture) -> Picture:
    """View what :class:`ReadImaged` made, or any channel-first tensor, as a picture."""
    if isinstance(image, Picture):
        return image
    meta = getattr(image, "meta", {})
    pixels = image.as_subclass(torch.Tensor).numpy()
    described = {name: meta[name] for name in DESCRIPTIONS if name in meta}
    seconds, names = json.loads(meta.get("time_and_channels", "[null, []]"))
    affine = np.asarray(meta.get("affine", np.eye(4)))
    return Picture(pixels, affine, seconds=seconds, channel_names=tuple(names), **described)


class ReadImaged(MapTransform):
    """Read any supported file as a ``MetaTensor`` of (channels, rows, columns), or channels and three axes.

    Images are upright and at full depth, and all formats get the same metadata, so they collate together.

    Args:
        keys: entries that hold a path, or one path for each channel.
        label_keys: those of ``keys`` that are label images: they keep exact ids, in one channel of ``int64``.
        keep_type: keep each image's own number type, which saves memory, in place of ``float32``.
    """

    def __init__(self, keys: KeysCollection, label_keys: KeysCollection = (), keep_type: bool = False) -> None:
        super().__init__(keys)
        self.label_keys, self.keep_type = ensure_tuple(label_keys), keep_type

    def __call__(self, data: Mapping[Any, Any]) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            if isinstance(item[key], Picture):
                continue
            source = item[key] if isinstance(item[key], ImageSource) else None
            paths = [source.path] if source else [Path(path) for path in ensure_tuple(item[key])]
            is_label = key in self.label_keys
            picture = read_mask(paths[0]) if is_label else read_image(source or paths)
            dtype = np.int64 if is_label else picture.pixels.dtype if self.keep_type else np.float32
            meta = {"filename_or_obj": str(paths[0]), **{name: getattr(picture, name) for name in DESCRIPTIONS}}
            # As one text, since what only some images have would not collate.
            meta["time_and_channels"] = json.dumps([picture.seconds, picture.channel_names])
            pixels = torch.from_numpy(np.require(picture.pixels, dtype, "W"))
            item[key] = MetaTensor(pixels, affine=torch.as_tensor(picture.affine), meta=meta)
        return item


class ReadTruthd(Transform):
    """Add ``truth`` from the item's ``case`` or its ``label`` file: a mask, boxes, dots, polygons or a count.

    Args:
        labels: what the masks' values mean.
        class_values: the value of each foreground class.
    """

    def __init__(self, labels: LabelKind, class_values: Sequence[int]) -> None:
        self.labels, self.class_values = labels, class_values

    def __call__(self, data: Item) -> Item:
        if "truth" in data:
            return data
        case = data.get("case") or make_case("", (), Path(data["label"]))
        return data | {"truth": load_truth(case, picture_of(data["image"]), self.labels, self.class_values)}


class SaveLabelsd(Transform):
    """Write a label image exactly, with the geometry of the image that :class:`ReadImaged` read.

    Args:
        key: the entry that holds the ids, with or without a channel axis.
        output_dir: gets ``<image name>.tif``, or a file of the image's own format for NIfTI, NRRD and MHA.
        image_key: the entry that holds the image.
        data_root: the folders below it are repeated in ``output_dir``.
    """

    def __init__(
        self, key: str, output_dir: str | Path, image_key: str = "image", data_root: str | Path | None = None
    ) -> None:
        self.key, self.output_dir, self.image_key, self.data_root = key, Path(output_dir), image_key, data_root
        self._sources: dict[Path, Path] = {}

    def __call__(self, data: Item) -> Item:
        like, source = picture_of(data[self.image_key]), Path(data[self.image_key].meta["filename_or_obj"])
        name = source.relative_to(self.data_root).as_posix() if self.data_root else source.name
        path = self.output_dir / label_file_name(name, len(like.shape))
        if self._sources.setdefault(path, source) != source or path.resolve() == source.resolve():
            raise UserError(f"The labels of {source} would replace {path}; give data_root or another output_dir.")
        labels = np.asarray(torch.as_tensor(data[self.key]).cpu().as_subclass(torch.Tensor))
        if (labels % 1).any():
            raise UserError(f"'{self.key}' holds fractions, not ids; discretise it before saving.")
        write_labels(path, labels[0] if labels.ndim > len(like.shape) else labels, like, source)
        return data
