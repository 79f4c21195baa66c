"""Time and memory as images and folders grow tenfold, with the shipped model on mosaics of real images."""

import shutil
from pathlib import Path

import numpy as np
import tifffile
from harness import Usage, arguments, ours, show

given = arguments(__doc__, "image", "folder", "training")
sources = sorted((given.data / "bbbc039/train/images").glob("*.tif"))


def fresh(name: str) -> Path:
    shutil.rmtree(given.out / name, ignore_errors=True)
    (given.out / name).mkdir()
    return given.out / name


def mosaic(side: int) -> np.ndarray:
    pixels = np.zeros((side, side), np.uint16)
    for number, (row, column) in enumerate(np.ndindex(-(-side // 520), -(-side // 696))):
        part = pixels[row * 520 : (row + 1) * 520, column * 696 : (column + 1) * 696]
        part[:] = tifffile.imread(sources[number % len(sources)])[: part.shape[0], : part.shape[1]]
    return pixels


def show_growth(title: str, usages: list[Usage]) -> None:
    """Ten times the images may take ten times as long, but hardly more memory."""
    first, last = usages[0], usages[-1]
    show(f"{title}: seconds", last.seconds, at_most=10 * first.seconds if usages[1:] else None)
    show(f"{title}: GB", last.gigabytes, at_most=1.1 * first.gigabytes if usages[1:] else None)


if "image" in given.parts:
    usages = []
    for side in (1000, 3162, 10_000):
        folder = fresh("mosaic")
        tifffile.imwrite(folder / "mosaic.tif", mosaic(side))
        usages.append(ours("predict", folder / "mosaic.tif", "--model", "nuclei", "--out", folder / "out"))
        show(f"{side} x {side}: seconds", usages[-1].seconds, at_most=10 * usages[-2].seconds if usages[1:] else None)
        show(f"{side} x {side}: GB", usages[-1].gigabytes, at_most=4)

if "folder" in given.parts:
    usages = []
    for count in (100, 1000):
        folder = fresh("folder")
        for number in range(count):
            tifffile.imwrite(folder / f"{number}.tif", tifffile.imread(sources[number % len(sources)])[:256, :256])
        usages.append(ours("predict", folder, "--model", "nuclei", "--out", fresh("folder-out")))
        show_growth(f"{count} images of 256 x 256", usages)
    show("Their report: MB", (given.out / "folder-out/report.html").stat().st_size / 1e6)

if "training" in given.parts:
    usages = []
    for count in (30, 300):
        folder = fresh("training")
        for kind in ("images", "labels"):
            (folder / kind).mkdir()
        for number in range(count):
            source = sources[number % len(sources)]
            # One more grey level each round, so that the data check sees different images.
            tifffile.imwrite(folder / f"images/{number}.tif", tifffile.imread(source) + number // len(sources))
            shutil.copyfile(source.parents[1] / f"labels/{source.stem}.png", folder / f"labels/{number}.png")
        usages.append(
            ours("train", folder, "--out", folder / "run", "--epochs", 1, "--steps-per-epoch", 30, "--validate-on", 0)
        )
        show_growth(f"30 steps on {count} images", usages)
