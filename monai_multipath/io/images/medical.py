"""NIfTI, NRRD and MetaImage. Their libraries are slow to import, so each is imported when it is needed."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ...utils.errors import UserError
from .picture import Picture, check_size, common_unit, from_stored_order

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# By the lowest three bits of the header's ``xyzt_units``.
NIFTI_UNITS = {1: "meter", 2: "mm", 3: "micron"}
ITK_FORMATS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}


def read_nifti(path: Path) -> Picture:
    """Read a NIfTI file.

    Args:
        path: the file. Any axes past the third are channels.

    Returns:
        The image, with its geometry and, if the file states one, its unit.
    """
    import nibabel

    image: Any = nibabel.load(path, mmap=False)
    shape = (*image.shape, 1)[:3]
    colours = image.get_data_dtype().names or ()
    check_size(shape, math.prod(image.shape[3:]) * max(1, len(colours)))
    array = structured_to_unstructured(image.dataobj.get_unscaled())[..., :3] if colours else np.asarray(image.dataobj)
    pixels = np.moveaxis(array.reshape(*shape, -1), -1, 0)
    unit, (factor,) = common_unit([_nifti_unit(path, image)])
    affine = np.diag([factor, factor, factor, 1]) @ image.affine
    return from_stored_order(pixels, affine, unit, rgb=bool(colours) and len(pixels) == 3)


def _nifti_unit(path: Path, image: Any) -> str:
    from nibabel.openers import ImageOpener

    # Loading has replaced a size of 0 with 1, so look at the header as it is stored.
    with ImageOpener(str(path)) as file:
        header = image.header_class.from_fileobj(file, check=False)
    sizes = [size for size, side in zip(header["pixdim"][1:4], image.shape, strict=False) if side > 1]
    return NIFTI_UNITS.get(int(header["xyzt_units"]) & 7, "") if header["sform_code"] or all(sizes) else ""


def read_with_itk(path: Path) -> Picture:
    """Read a NRRD or MetaImage file. ITK takes every length for millimetres, so the unit comes from the header.

    Args:
        path: the file.

    Returns:
        The image, with its geometry.
    """
    reader = _itk_header(path)
    sides = reader.GetSize()
    check_size(sides, reader.GetNumberOfComponents())
    if len(sides) > 3:
        raise UserError("it has more than three axes; save each volume to its own file")
    names, along_world = _stated_units(path, reader)
    pixels, affine = from_itk(reader.Execute())
    unit, factors = common_unit(names)
    if unit:
        scale = np.diag([*factors, *factors[:1] * (3 - len(factors)), 1])
        affine = scale @ affine if along_world else affine @ scale
    return from_stored_order(pixels, affine, unit, rgb=len(pixels) == 3 and pixels.dtype == np.uint8)


def from_itk(image: Any) -> tuple[np.ndarray, np.ndarray]:
    """Convert a SimpleITK image.

    Args:
        image: 2D or 3D.

    Returns:
        Its pixels as (channels, x, y, z), and its affine to RAS.
    """
    import SimpleITK

    dims = image.GetDimension()
    affine = np.eye(4)
    affine[:dims, :dims] = np.reshape(image.GetDirection(), (dims, dims)) * image.GetSpacing()
    affine[:dims, 3] = image.GetOrigin()
    array = SimpleITK.GetArrayFromImage(image)
    pixels = array.reshape(-1, image.GetHeight(), image.GetWidth(), image.GetNumberOfComponentsPerPixel()).T
    return pixels, LPS_TO_RAS @ affine


def _itk_header(path: Path) -> Any:
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    reader.SetImageIO(ITK_FORMATS[path.suffix.lower()])
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _stated_units(path: Path, reader: Any) -> tuple[list[str], bool]:
    """The unit of each axis, and whether those are the world's axes. The list is empty if a size is not stated."""
    if reader.GetImageIO() == "MetaImageIO":
        with path.open("rb") as file:
            header = file.read(65_536).partition(b"ElementDataFile")[0]
        has_size = b"ElementSpacing" in header or b"ElementSize" in header
        has_unit = reader.HasMetaDataKey("ITK_VoxelUnits")
        return [reader.GetMetaData("ITK_VoxelUnits")] * 3 if has_size and has_unit else [], True

    import nrrd

    fields = nrrd.read_header(str(path))
    if "space directions" in fields:
        return list(fields.get("space units", []))[:3], True
    # An axis of channels has no spacing.
    stated = zip(fields.get("spacings", []), fields.get("units", []), strict=False)
    names = [name for spacing, name in stated if np.isfinite(spacing)]
    return names if len(names) >= sum(side > 1 for side in reader.GetSize()) else [], False


def _as_stored(labels: np.ndarray, like: Picture) -> tuple[np.ndarray, np.ndarray]:
    if labels.ndim == 3:
        return labels, like.affine
    return labels.T[..., None], like.affine[:, [1, 0, 2, 3]]


def write_nifti(path: Path, labels: np.ndarray, like: Picture, source: Path | None) -> None:
    """Write a label image as NIfTI.

    Args:
        path: the destination.
        labels: the ids.
        like: gives the geometry.
        source: the image's NIfTI file, if it has one. Its shape, unit, qform and sform are copied.
    """
    import nibabel

    stored, affine = _as_stored(labels, like)
    unit = "micron" if like.unit == "um" else like.unit
    original: Any = nibabel.load(source) if source else None
    if source and math.prod(original.shape[:3]) != labels.size:  # A projection is not on its volume's grid.
        source = None
    if source:
        stored, affine, unit = stored.reshape(original.shape[:3]), original.affine, _nifti_unit(source, original)
    image = nibabel.Nifti1Image(stored, affine, dtype=stored.dtype)
    if source:
        image.set_qform(*original.get_qform(coded=True))
        image.set_sform(*original.get_sform(coded=True))
    image.header.set_xyzt_units(unit or None)
    nibabel.save(image, path)


def write_nrrd(path: Path, labels: np.ndarray, like: Picture, source: Path | None) -> None:
    """Write a label image as NRRD. This uses pynrrd, since ITK cannot write the unit.

    Args:
        path: the destination.
        labels: the ids.
        like: gives the geometry.
        source: the image's NRRD or MetaImage file, if it has one. Its own unit is kept.
    """
    import nrrd

    stored, steps, origin, unit = _in_lps(labels, like, source)
    header: dict[str, Any] = {"space": "left-posterior-superior"} if stored.ndim == 3 else {"space dimension": 2}
    header |= {"space directions": steps.T, "space origin": origin, "kinds": ["domain"] * stored.ndim}
    header |= {"space units": [unit] * stored.ndim} if unit else {}
    nrrd.write(str(path), stored, header, compression_level=1)


def write_mha(path: Path, labels: np.ndarray, like: Picture, source: Path | None) -> None:
    """Write a label image as MHA.

    Args:
        path: the destination.
        labels: the ids.
        like: gives the geometry.
        source: the image's file. If that is an MHA file, its own unit is kept.
    """
    import SimpleITK

    stored, steps, origin, unit = _in_lps(labels, like, source if source and source.suffix.lower() == ".mha" else None)
    spacing = np.linalg.norm(steps, axis=0)
    image: Any = SimpleITK.GetImageFromArray(stored.T)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(origin.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    if unit:
        image.SetMetaData("ITK_VoxelUnits", unit)
    SimpleITK.WriteImage(image, str(path), useCompression=True)


def _in_lps(labels: np.ndarray, like: Picture, source: Path | None) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    """The ids in stored order, each axis' step as a column, the origin, and their unit."""
    stored, affine = _as_stored(labels, like)
    affine, unit = LPS_TO_RAS @ affine, like.unit
    dims = 2 if labels.ndim == 2 and np.allclose(affine[2, [0, 1, 3]], 0) and affine[2, 2] == 1 else 3
    # Most viewers ignore the unit, so the files only overlay if the numbers are the source's own.
    if source and unit:
        reader = _itk_header(source)
        names, along_world = _stated_units(source, reader)
        dims = reader.GetDimension()
        if len(set(names)) == 1:
            unit, factor = names[0], common_unit(names)[1][0]
            affine = affine / factor if along_world else affine / [factor, factor, factor, 1]
    return stored.reshape(stored.shape[:dims]), affine[:dims, :dims], affine[:dims, 3], unit
