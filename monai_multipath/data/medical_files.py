"""NIfTI, NRRD, MetaImage and DICOM. Volumes keep the file's index order; single slices become rows and columns."""

import math
import warnings
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from ..core.errors import UserError
from .picture import Picture, check_size

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
NIFTI_UNITS = {"mm": "mm", "micron": "um"}
ITK_FORMATS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}


def read_nifti(path: Path) -> Picture:
    image: Any = nibabel.load(path, mmap=False)
    shape = (*image.shape, 1)[:3]
    check_size(shape, math.prod(image.shape[3:]))
    pixels = np.moveaxis(np.asarray(image.dataobj).reshape(*shape, -1), -1, 0)
    return _picture(pixels, image.affine, NIFTI_UNITS.get(image.header.get_xyzt_units()[0], ""))


def read_with_itk(path: Path) -> Picture:
    """NRRD, MetaImage, one DICOM file, or a folder that holds one DICOM series."""
    with warnings.catch_warnings():
        # ITK's bindings warn as they load, and crash if warnings are errors.
        warnings.simplefilter("ignore", DeprecationWarning)
        import itk

        files = _series_files(itk, path) if path.is_dir() else [str(path)]
        header = getattr(itk, ITK_FORMATS.get(path.suffix.lower(), "GDCMImageIO")).New()
        header.SetFileName(files[0])
        header.ReadImageInformation()
        sides = [header.GetDimensions(axis) for axis in range(header.GetNumberOfDimensions())]
        check_size([*sides, len(files)], header.GetNumberOfComponents())
        if len(sides) > 3:
            raise UserError("it has more than three axes; save each volume to its own file")
        image = itk.imread(files if len(files) > 1 else files[0])
        dims = image.GetImageDimension()
        affine = np.eye(4)
        affine[:dims, :dims] = itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing())
        affine[:dims, 3] = image.GetOrigin()
        array = np.asarray(itk.array_from_image(image))
    channels = header.GetNumberOfComponents()
    pixels = array.reshape(-1, sides[1], sides[0], channels).T
    return _picture(pixels, LPS_TO_RAS @ affine, "mm", rgb=channels == 3 and array.dtype == np.uint8)


def _series_files(itk: Any, folder: Path) -> list[str]:
    names = itk.GDCMSeriesFileNames.New()
    names.SetDirectory(str(folder))
    series = names.GetSeriesUIDs()
    if len(series) != 1:
        raise UserError(f"it holds {len(series)} DICOM series; give each series a folder of its own")
    return list(names.GetFileNames(series[0]))


def _picture(pixels: np.ndarray, affine: np.ndarray, unit: str, rgb: bool = False) -> Picture:
    flat = [axis for axis in range(3) if pixels.shape[axis + 1] == 1]
    if not flat:
        return Picture(pixels, affine, unit, rgb)
    order = [*(axis for axis in (2, 1, 0) if axis != flat[-1]), flat[-1]]
    return Picture(pixels.transpose(0, *(axis + 1 for axis in order))[..., 0], affine[:, [*order, 3]], unit, rgb)


def _as_stored(labels: np.ndarray, like: Picture) -> tuple[np.ndarray, np.ndarray]:
    if labels.ndim == 3:
        return labels, like.affine
    return labels.T[..., None], like.affine[:, [1, 0, 2, 3]]


def write_nifti(path: Path, labels: np.ndarray, like: Picture, source: Path | None) -> None:
    """A NIfTI ``source`` lends its shape and both its transforms, so that the two files overlay in any viewer."""
    stored, affine = _as_stored(labels, like)
    original: Any = nibabel.load(source) if source else None
    if original:
        stored, affine = stored.reshape(original.shape[:3]), original.affine
    image = nibabel.Nifti1Image(stored, affine, dtype=stored.dtype)
    if original:
        image.set_qform(*original.get_qform(coded=True))
        image.set_sform(*original.get_sform(coded=True))
    image.header.set_xyzt_units({ours: theirs for theirs, ours in NIFTI_UNITS.items()}.get(like.unit))
    nibabel.save(image, path)


def write_with_itk(path: Path, labels: np.ndarray, like: Picture) -> None:
    stored, affine = _as_stored(labels, like)
    affine = LPS_TO_RAS @ affine
    dims = 2 if labels.ndim == 2 and np.allclose(affine[2], [0, 0, 1, 0]) else 3
    spacing = np.linalg.norm(affine[:dims, :dims], axis=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        import itk

        image = itk.image_from_array(np.ascontiguousarray(stored.reshape(stored.shape[:dims]).T))
        image.SetSpacing(spacing.tolist())
        image.SetOrigin(affine[:dims, 3].tolist())
        image.SetDirection(itk.matrix_from_array(np.ascontiguousarray(affine[:dims, :dims] / spacing)))
        itk.imwrite(image, str(path), compression=True)
