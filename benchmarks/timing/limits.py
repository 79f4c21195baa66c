"""Time and memory as images, folders and data sets grow tenfold."""

from collections.abc import Mapping
from pathlib import Path

from harness import Usage, ours, show

from .inputs import data_set, mosaic, small_images


def show_growth(usages: Mapping[str, Usage], most_gigabytes: float | None = None) -> None:
    """Ten times the input may take ten times as long, but hardly more memory, unless a limit on that is given."""
    before = None
    for title, usage in usages.items():
        show(f"{title}: seconds", usage.seconds, at_most=before and 10 * before.seconds)
        show(f"{title}: GB", usage.gigabytes, at_most=most_gigabytes or (before and 1.1 * before.gigabytes))
        before = usage


def predicted(images: Path) -> Usage:
    return ours("predict", images, "--model", "nuclei", "--out", images.with_suffix(".results"))


def mosaics(data: Path, scratch: Path) -> None:
    sides = (1000, 3162, 10_000)
    show_growth({f"predict, {n:,} px square": predicted(mosaic(data, scratch / str(n), n)) for n in sides}, 4)


def folders(data: Path, scratch: Path) -> None:
    folder_of = {count: small_images(data, scratch / str(count), count) for count in (100, 1000)}
    show_growth({f"predict, {count:,} images of 256 x 256": predicted(each) for count, each in folder_of.items()})
    show("The report of 1,000 images: MB", (scratch / "1000.results/report.html").stat().st_size / 1e6)


def data_sets(data: Path, scratch: Path) -> None:
    options, usages = ("--epochs", 1, "--steps-per-epoch", 30, "--validate-on", 0), {}
    for count in (30, 300):
        folder = data_set(data, scratch / str(count), count)
        usages[f"train, 30 steps on {count} images"] = ours("train", folder, "--out", folder / "run", *options)
    show_growth(usages)
