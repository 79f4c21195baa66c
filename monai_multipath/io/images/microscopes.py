"""Recognising CZI, ND2, LIF and OME-Zarr. Their libraries are optional, and are imported only when needed."""

import os
from pathlib import Path

from ...utils.errors import UserError
from .scenes import SceneFile

# How each format's files begin. The second is ND2's old form.
SIGNATURES = {".czi": (b"ZISRAWFILE",), ".nd2": (b"\xda\xce\xbe\x0a", b"\0\0\0\x0cjP"), ".lif": (b"\x70\0\0\0",)}
SUFFIXES = (*SIGNATURES, ".zarr")
ZARR_HEADERS = ("zarr.json", ".zattrs", ".zgroup", ".zarray")
LIBRARIES = ("czifile", "nd2", "liffile", "zarr")
INSTALL = 'pip install ".[microscopes]"'


def is_zarr(path: Path) -> bool:
    """Recognise a Zarr image or plate, whatever its name.

    Args:
        path: any path.

    Returns:
        Whether it is one. A Zarr group that only holds other groups counts as a plain folder.
    """
    if not (headers := _zarr_headers(path)):
        return path.suffix.lower() == ".zarr" and os.path.isdir(path)  # Its hidden files may have been left behind.
    try:
        text = b"".join(header.read_bytes() for header in headers)
    except OSError:
        return True  # Reading it gives the cause.
    if any(key in text for key in (b'"multiscales"', b'"plate"', b'"well"', b'"bioformats2raw.layout"', b'"shape"')):
        return True
    return not any(_zarr_headers(child) for child in path.iterdir())


def _zarr_headers(path: Path) -> list[Path]:
    """List the files that describe a Zarr folder's top level."""
    return [path / name for name in ZARR_HEADERS if os.path.isfile(path / name)] if os.path.isdir(path) else []


def zarr_files(path: Path) -> list[Path]:
    """List a Zarr folder's files.

    Args:
        path: the folder.

    Returns:
        Its files in a stable order, without the system's hidden files and links that lead outside it.
    """
    root = path.resolve()
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    own = (file for file in files if not file.name.startswith(".") or file.name in ZARR_HEADERS)
    own = (file for file in own if file.is_file() and (not file.is_symlink() or file.resolve().is_relative_to(root)))
    return sorted(own, key=lambda file: file.relative_to(path).parts)


def is_microscope_file(path: Path) -> bool:
    """Recognise a path for :func:`parse`.

    Args:
        path: any path.

    Returns:
        Whether it is an OME-Zarr folder, or a file with the suffix of CZI, ND2 or LIF.
    """
    return is_zarr(path) if path.is_dir() else path.suffix.lower() in SIGNATURES and path.is_file()


def parse(path: Path) -> SceneFile:
    """Parse the header of a CZI, ND2, LIF or OME-Zarr file.

    Args:
        path: the file or folder.

    Returns:
        Its scenes.

    Raises:
        UserError: if the content does not fit the suffix, or the format's library is not installed.
    """
    suffix = ".zarr" if path.is_dir() else path.suffix.lower()
    name = "OME-Zarr" if path.is_dir() else suffix[1:].upper()
    if suffix in SIGNATURES:
        with path.open("rb") as file:
            if not file.read(16).startswith(SIGNATURES[suffix]):
                raise UserError(f"it does not begin as {name} files do; save it again, or export it as an OME-TIFF")
    try:
        if suffix == ".czi":
            from .czi import CziScenes

            return CziScenes(path)
        if suffix == ".nd2":
            from .nd2 import Nd2Scenes

            return Nd2Scenes(path)
        if suffix == ".lif":
            from .lif import LifScenes

            return LifScenes(path)
        from .ome_zarr import ZarrScenes

        return ZarrScenes(path)
    except ModuleNotFoundError as error:
        if error.name not in LIBRARIES:
            raise
        raise UserError(
            f"{name} needs the microscopes extra; in the folder of monai-multipath's source, run {INSTALL}"
        ) from error
