"""Inputs of any size, made from real images."""

import shutil
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from skimage import draw

from monai_multipath.datasets.layouts import read_layouts

MOST_COLONIES = 250  # On an ordinary plate. OpenCFU labours over a crowded one, which would flatter us.
FIELD = (520, 696)


def ordinary_plates(data: Path) -> list[Path]:
    cases = [case for name in ("agar", "makrai") for case in read_layouts([data / name]).cases]
    return [case.image[0] for case in cases if len(case.annotations.boxes) <= MOST_COLONIES]


def copies(files: list[Path], folder: Path) -> Path:
    folder.mkdir(parents=True)
    for file in files:
        shutil.copy(file, folder)
    return folder


def fields(data: Path) -> list[Path]:
    return sorted((data / "bbbc039/train/images").glob("*.tif"))


def small_images(data: Path, folder: Path, count: int) -> Path:
    """Add different squares of 256 pixels to a folder, until it has this many."""
    sources = [tifffile.imread(path) for path in fields(data)[:count]]
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(list(folder.iterdir())), count):
        turn, source = divmod(number, len(sources))
        tifffile.imwrite(folder / f"field{number}.tif", sources[source][3 * turn :, 5 * turn :][:256, :256])
    return folder


def mosaic(data: Path, folder: Path, side: int) -> Path:
    pixels, sources = np.zeros((side, side), np.uint16), fields(data)
    for number, corner in enumerate(np.ndindex(*(-(-side // step) for step in FIELD))):
        part = pixels[*(slice(at * step, (at + 1) * step) for at, step in zip(corner, FIELD, strict=True))]
        part[:] = tifffile.imread(sources[number % len(sources)])[: part.shape[0], : part.shape[1]]
    folder.mkdir(parents=True)
    tifffile.imwrite(folder / "mosaic.tif", pixels)
    return folder


def time_series(data: Path, folder: Path, frames: int) -> Path:
    """A field that drifts by two pixels a frame."""
    field = tifffile.imread(fields(data)[0])
    pixels = np.stack([field[:384, 2 * frame :][:, :384] for frame in range(frames)])
    folder.mkdir(parents=True)
    tifffile.imwrite(folder / "series.tif", pixels, imagej=True, metadata={"axes": "TYX"})
    return folder


def wells(data: Path, folder: Path, count: int) -> Path:
    """Two channels for each well, in files of their own, and a sheet of conditions beside the folder."""
    folder.mkdir(parents=True)
    names = [f"{'ABCDEFGH'[number // 12]}{number % 12 + 1:02}" for number in range(count)]
    for name, source in zip(names, fields(data), strict=False):
        for channel in (1, 2):
            tifffile.imwrite(folder / f"plate_{name}_s1_w{channel}.tif", tifffile.imread(source) // channel)
    lines = [f"{name},dose {number % 2}" for number, name in enumerate(names)]
    folder.with_suffix(".csv").write_text("\n".join(["well,condition", *lines]))
    return folder


def diluted_plates(data: Path, folder: Path, count: int) -> Path:
    """Plates, and a sheet of their dilutions beside the folder."""
    photos = ordinary_plates(data)[:count]
    lines = [f"{photo.name},sample {n // 2},1:{10 ** (2 + n % 2)},0.1 mL" for n, photo in enumerate(photos)]
    copies(photos, folder).with_suffix(".csv").write_text("\n".join(["image,sample,dilution,volume", *lines]))
    return folder


def data_set(data: Path, folder: Path, count: int) -> Path:
    """Labelled images. Each round through the sources is a grey level brighter, so that no two are the same."""
    sources = fields(data)
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for number in range(count):
        turn, source = number // len(sources), sources[number % len(sources)]
        tifffile.imwrite(folder / f"images/{number}.tif", tifffile.imread(source) + turn)
        shutil.copyfile(source.parents[1] / f"labels/{source.stem}.png", folder / f"labels/{number}.png")
    return folder


def crowded_plate(path: Path, side: int = 3000, pitch: int = 47) -> Path:
    """A synthetic plate of about 2,000 colonies."""
    pixels, random = np.full((side, side, 3), 25, np.uint8), np.random.default_rng(0)
    for radius, colour in ((1450, (150, 150, 150)), (1420, (120, 30, 30))):
        pixels[draw.disk((side / 2,) * 2, radius)] = colour
    for centre in pitch * np.argwhere(np.ones((side // pitch,) * 2)):
        if np.hypot(*(centre - side / 2)) < 1200:
            pixels[draw.disk(tuple(centre + random.uniform(-5, 5, 2)), random.uniform(11, 15))] = 220, 210, 180
    Image.fromarray(pixels).save(path, quality=92)
    return path
