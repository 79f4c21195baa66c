"""DICOM: one file, or a folder with one series. pydicom reads the headers, and ITK decodes the pixels."""

from pathlib import Path
from typing import Any

import numpy as np

from ...utils.errors import UserError
from .medical import LPS_TO_RAS, from_itk
from .picture import Picture, check_size, from_stored_order

SUFFIXES = (".dcm", ".dicom", ".ima")
DIRECTORY_CLASS = b"1.2.840.10008.1.3.10"
SPACING_TAGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
# How far a slice may lie from its place in an even stack, in steps. Positions are often rounded.
LARGEST_DRIFT = 0.15


def is_dicom(path: Path) -> bool:
    """Recognise a DICOM file by its suffix or, if that is a number or absent, by its content.

    Args:
        path: a file.

    Returns:
        Whether it is DICOM.
    """
    if path.suffix[1:].isdigit() or not path.suffix:
        return _head(path)[128:132] == b"DICM"
    return path.suffix.lower() in SUFFIXES


def is_slice(path: Path) -> bool:
    """Recognise a DICOM file that may hold an image.

    Args:
        path: a file.

    Returns:
        Whether it is DICOM and not a ``DICOMDIR``, the index of a disc.
    """
    return is_dicom(path) and DIRECTORY_CLASS not in _head(path)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def read_dicom(path: Path) -> Picture:
    """Read a DICOM file, or a series as one volume.

    Args:
        path: a file, or a folder with one series.

    Returns:
        The image.

    Raises:
        UserError: for several series, a time series, or slices that are unevenly spaced or not parallel.
    """
    import SimpleITK

    headers = _headers(path)
    first = headers[0]
    frames = sum(int(header.get("NumberOfFrames") or 1) for header in headers)
    check_size([first.Columns, first.Rows, frames], first.get("SamplesPerPixel", 1))
    if 1 < len(headers) < frames:
        raise UserError("it holds several DICOM files with many frames each; give each file a folder of its own")
    normal, step = _normal(first), None
    if len(headers) > 1:
        headers, step = _in_order(headers, normal)
    elif frames > 1:
        step = _frame_step(first, normal)
    files = [str(header.filename) for header in headers]
    if len(files) == 1:
        pixels, affine = from_itk(SimpleITK.ReadImage(files[0], imageIO="GDCMImageIO"))
    else:
        pixels, affine = from_itk(_decode_series(files))
    # ITK makes up a size where there is none, and overlooks the stated one in some kinds of image.
    stated = next((spacing for tag in SPACING_TAGS if (spacing := _find(first, tag)) and min(spacing) > 0), None)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    affine[:3, :3] /= spacing
    width, height = (float(stated[1]), float(stated[0])) if stated else spacing[:2]
    depth = step or (width if frames > 1 else spacing[2])
    affine[:3, :3] *= [width, height, depth]
    if len(files) > 1 and normal is not None:
        affine[:3, 2] = LPS_TO_RAS[:3, :3] @ normal * depth
    unit = "mm" if stated and (step or frames == 1) else ""
    return from_stored_order(pixels, affine, unit, rgb=len(pixels) == 3)


def _headers(path: Path) -> list[Any]:
    """The headers of the files that hold an image. Reports and plans often lie among the slices."""
    import pydicom

    files = [path]
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.name[0] != "." and file.is_file() and is_dicom(file)]
    headers = [pydicom.dcmread(file, stop_before_pixels=True, force=True) for file in files]
    image_classes = {header.file_meta.get("MediaStorageSOPClassUID") for header in headers if "Rows" in header}
    for file, header in zip(files, headers, strict=True):
        if "Rows" not in header and header.file_meta.get("MediaStorageSOPClassUID") in {None, *image_classes}:
            raise UserError(f"the DICOM header of {file.name} is damaged or cut short")
    headers = [header for header in headers if "Rows" in header]
    if not headers:
        raise UserError("it holds no DICOM image")
    series = {header.get("SeriesInstanceUID") for header in headers}
    if len(series) > 1:
        raise UserError(f"it holds {len(series)} DICOM series; give each series a folder of its own")
    if len({(header.Rows, header.Columns) for header in headers}) > 1:
        raise UserError("its slices differ in size; move those that are not part of the volume out of the folder")
    return headers


def _decode_series(files: list[str]) -> Any:
    import SimpleITK

    reader: Any = SimpleITK.ImageSeriesReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileNames(files)
    reader.SetSpacingWarningRelThreshold(np.inf)  # The steps have been checked.
    return reader.Execute()


def _find(header: Any, tag: str) -> Any:
    """A tag's value. A file of many frames keeps its geometry in nested groups."""
    groups = [
        *header.get("SharedFunctionalGroupsSequence", []),
        *header.get("PerFrameFunctionalGroupsSequence", [])[:1],
    ]
    nested = (element.value for group in groups for element in group.iterall() if element.keyword == tag)
    return header.get(tag) or next(nested, None)


def _normal(header: Any) -> np.ndarray | None:
    axes = _find(header, "ImageOrientationPatient")
    return np.cross(*np.array(axes, float).reshape(2, 3)) if axes else None


def _in_order(headers: list[Any], normal: np.ndarray | None) -> tuple[list[Any], float | None]:
    """Sort the slices, and find the step between them if the files state it."""
    if normal is not None and all(header.get("ImagePositionPatient") for header in headers):
        if any((other := _normal(header)) is None or other @ normal < 0.999 for header in headers):
            raise UserError("its slices are not parallel; move the scout views out of the folder")
        places = np.array([header.ImagePositionPatient for header in headers], float) @ normal
        return [headers[index] for index in np.argsort(places)], _even_step(np.sort(places))
    numbers = [int(header.get("InstanceNumber") or 0) for header in headers]
    if len(set(numbers)) == len(numbers):
        headers = [headers[index] for index in np.argsort(numbers)]
        _even_step(np.sort(numbers), "the slices numbered {:g} and {:g}")
    return headers, abs(float(headers[0].get("SpacingBetweenSlices") or 0)) or None


def _frame_step(header: Any, normal: np.ndarray | None) -> float | None:
    """The step between the frames of one file, if it states it."""
    if "FrameTime" in header or "FrameTimeVector" in header:
        raise UserError("it is a time series; save each frame to its own file")
    frames = header.get("PerFrameFunctionalGroupsSequence", [])
    if normal is not None and frames and all("PlanePositionSequence" in frame for frame in frames):
        positions = [frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames]
        return _even_step(np.array(positions, float) @ normal)
    if offsets := header.get("GridFrameOffsetVector"):
        return _even_step(np.array(offsets, float))
    return abs(float(_find(header, "SpacingBetweenSlices") or 0)) or None


def _even_step(places: np.ndarray, between: str = "the slices at {:g} and {:g} mm") -> float:
    steps = np.abs(np.diff(places))
    if steps.min() < 1e-6:
        raise UserError("it has several slices at one place, as a time series has; give each volume its own folder")
    drift = np.abs(places - np.linspace(places[0], places[-1], len(places))).max()
    if drift > LARGEST_DRIFT * steps.mean():
        usual = np.sort(steps)[(len(steps) - 1) // 2]
        worst = int(np.abs(steps - usual).argmax())
        raise UserError(
            f"there is a gap of {steps[worst]:g}, not {usual:g}, between {between.format(*places[worst : worst + 2])}; "
            "add the missing slices, or resample the series to even steps"
        )
    return float(steps.mean())
