"""Our readers and label writer as MONAI components, and conversions between a ``Picture`` and a ``MetaTensor``."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import ImageReader, MetaTensor
from monai.data.utils import to_affine_nd
from monai.transforms import MapTransform, Transform
from monai.utils import ensure_tuple

from ..core.notes import Note
from ..core.options import LabelKind
from ..datasets.cases import make_case
from ..datasets.truth import load_truth
from ..io.annotations.masks import read_mask
from ..io.images.files import (
    DICOM,
    IMAGE_SUFFIXES,
    ITK,
    NIFTI,
    ImageSource,
    label_file_name,
    read_image,
    suffix_of,
    write_labels,
)
from ..io.images.picture import Picture
from ..utils.errors import UserError

Item = dict[str, Any]
# The fields of a ``Picture`` that a ``MetaTensor`` carries in its metadata under the same names.
DESCRIPTIONS = ("unit", "plane_unit", "rgb", "orientation", "depth_is_stated")


def picture_of(image: torch.Tensor | Picture) -> Picture:
    """Convert an image to the form that the ``Predictor``'s steps take.

    Args:
        image: from :class:`ReadImaged` or :class:`PictureReader`, or any channel-first tensor.

    Returns:
        The picture, with rows before columns.
    """
    if isinstance(image, Picture):
        return image
    meta, pixels = getattr(image, "meta", {}), np.ascontiguousarray(pixels_of(image, like=image))
    described = {name: meta[name] for name in DESCRIPTIONS if name in meta}
    seconds, names, notes = json.loads(meta.get("variable_fields", "[null, [], []]"))
    described["notes"] = tuple(Note(kind, text, is_flag, tuple(channels)) for kind, text, is_flag, channels in notes)
    affine = reordered_affine(to_affine_nd(3, np.asarray(meta.get("affine", np.eye(4)))), pixels.ndim - 1, meta)
    return Picture(pixels, affine, seconds=seconds, channel_names=tuple(names), **described)


def pixels_of(tensor: Any, like: torch.Tensor | None = None) -> np.ndarray:
    """View a channel-first tensor as an array with a ``Picture``'s order of axes.

    Args:
        tensor: an image, a prediction or a label image.
        like: the image whose axis order it has. Without one, the axes stay as they are.

    Returns:
        The array, which shares the tensor's memory on a CPU.
    """
    array = torch.as_tensor(tensor).detach().cpu().as_subclass(torch.Tensor).numpy()
    return reordered(array, getattr(like, "meta", {}))


def reordered(array: np.ndarray, meta: Mapping[str, Any]) -> np.ndarray:
    """Switch an array between a ``Picture``'s order of axes and its tensor's, in either direction.

    Args:
        array: channel-first.
        meta: the tensor's metadata.

    Returns:
        A view, with the spatial axes reversed if :class:`PictureReader` reversed them.
    """
    return np.moveaxis(array.T, -1, 0) if meta.get("reversed_axes") else array


def reordered_affine(affine: np.ndarray, dims: int, meta: Mapping[str, Any]) -> np.ndarray:
    """Switch an affine as :func:`reordered` switches its array.

    Args:
        affine: 4 x 4.
        dims: the number of spatial axes.
        meta: the tensor's metadata.

    Returns:
        The affine of the reordered array.
    """
    order = [*range(dims - 1, -1, -1), *range(dims, 4)] if meta.get("reversed_axes") else list(range(4))
    # A plain 2D picture's first world axis runs down its rows, where MONAI's runs along them.
    return affine[:, order] if dims == 3 or meta.get("has_world_axes") else affine[np.ix_(order, order)]


def _read(source: Any, is_label: bool = False) -> tuple[Picture, Path, Item]:
    """Read an ``ImageSource``, a path or one path for each channel. Returns the picture, its file and its metadata."""
    first = ensure_tuple(source)[0]
    paths = [first.path] if isinstance(first, ImageSource) else [Path(path) for path in ensure_tuple(source)]
    picture = read_mask(paths[0]) if is_label else read_image(first if isinstance(first, ImageSource) else paths)
    meta = {name: getattr(picture, name) for name in DESCRIPTIONS}
    # As one string, because fields that only some images have would not collate.
    meta["variable_fields"] = json.dumps([picture.seconds, picture.channel_names, list(map(astuple, picture.notes))])
    return picture, paths[0], meta


class PictureReader(ImageReader):
    """A reader for ``LoadImage`` that reads every supported format as ``predict`` does: upright and at full depth.

    Images come channel-first, and with MONAI's order of axes, (x, y) or (x, y, z), so that ``SaveImage`` writes them
    back as they were. NIfTI, NRRD and MetaImage volumes keep their stored order.

    Example::

        LoadImaged("image", reader=PictureReader(), dtype=None)
    """

    def verify_suffix(self, filename: Any) -> bool:
        """Check whether files have a supported suffix.

        Args:
            filename: one or more paths.

        Returns:
            Whether all of them do.
        """
        return all(suffix_of(Path(name)) in IMAGE_SUFFIXES for name in ensure_tuple(filename))

    def read(self, data: Any, **kwargs: Any) -> Any:
        """Defer reading to :meth:`get_data`. After an error here, ``LoadImage`` would try readers that check less.

        Args:
            data: a path, one path for each channel, or an ``ImageSource``.
            kwargs: not used.

        Returns:
            ``data`` itself.
        """
        return data

    def get_data(self, img: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """Read an image.

        Args:
            img: what :meth:`read` returned.

        Returns:
            The pixels in the file's own number type, and the metadata.

        Raises:
            UserError: if the file is damaged, unsupported or too large.
        """
        picture, path, meta = _read(img)
        suffix, dims = suffix_of(path), len(picture.shape)
        meta["has_world_axes"] = suffix in (*NIFTI, *ITK, *DICOM) or not suffix  # A folder of DICOM files has none.
        meta["reversed_axes"] = dims == 2 or not meta["has_world_axes"]
        # `LoadImage` sets `filename_or_obj` to what it was given, which cannot name a scene or a frame.
        numbers = {name: getattr(ensure_tuple(img)[0], name, None) for name in ("scene", "frame")}
        ending = "".join(f"_{name}{number}" for name, number in numbers.items() if number)
        meta["source"] = str(
            path.with_name(path.name[: len(path.name) - len(suffix)] + ending + suffix) if ending else path
        )
        pixels, affine = reordered(picture.pixels, meta), reordered_affine(picture.affine, dims, meta)
        meta |= {"affine": affine, "original_affine": affine.copy(), "spatial_shape": np.array(pixels.shape[1:])}
        return np.require(pixels, requirements="W"), meta | {"original_channel_dim": 0}


class ReadImaged(MapTransform):
    """Read any supported file as a ``MetaTensor`` of (channels, rows, columns), or channels and three axes.

    Images are upright and at full depth, and all formats get the same metadata, so they collate together.

    Args:
        keys: entries that hold a path, or one path for each channel.
        label_keys: those of ``keys`` that are label images: they keep exact ids, in one channel of ``int64``.
        keep_type: keep each image's own dtype instead of converting to ``float32``, which saves memory.
    """

    def __init__(self, keys: KeysCollection, label_keys: KeysCollection = (), keep_type: bool = False) -> None:
        super().__init__(keys)
        self.label_keys, self.keep_type = ensure_tuple(label_keys), keep_type

    def __call__(self, data: Mapping[Any, Any]) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            if isinstance(item[key], Picture):
                continue
            is_label = key in self.label_keys
            picture, path, meta = _read(item[key], is_label)
            dtype = np.int64 if is_label else picture.pixels.dtype if self.keep_type else np.float32
            meta["filename_or_obj"] = str(path)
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
    """Write a label image exactly, with the geometry of an image from :class:`ReadImaged` or :class:`PictureReader`.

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
        labels = data[self.key]
        labels = pixels_of(labels if labels.ndim > len(like.shape) else labels[None], like=data[self.image_key])
        if (labels % 1).any():
            raise UserError(f"'{self.key}' holds fractions, not ids; discretise it before saving.")
        write_labels(path, labels[0], like, source)
        return data
