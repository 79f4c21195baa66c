"""The review page: how soon a click shows and a large folder opens, and how many corrections learning saves."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import arguments, evaluate, ours, read_json, show
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from scipy import ndimage
from skimage import draw

from monai_multipath.apps.review import Change, Review
from monai_multipath.datasets.cases import Case
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.datasets.truth import load_truth
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.matching import match_truth
from monai_multipath.objects.outlines import outlines

SIDE, PITCH, CLICKS = 3000, 47, 20
# From the click to the frame that shows it, and to the frame that shows the server's answer.
TIMED_CLICK = """() => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  window.timing = new Promise((done) => addEventListener("pointerup", async ({ timeStamp }) => {
    const undo = document.getElementById("undo");
    const saved = new Promise((seen) => new MutationObserver(seen).observe(undo, { attributeFilter: ["title"] }));
    const [shown, answered] = await Promise.all([painted(), saved.then(painted)]);
    done([shown - timeStamp, answered - timeStamp]);
  }, { once: true }));
}"""


@contextmanager
def opened(results: Path) -> Iterator[tuple[Page, float, float]]:
    """The page with its first image shown, and the seconds that the command and then the page took."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began, command = (
            time.monotonic(),
            [sys.executable, "-um", "monai_multipath.cli", "review", results, "--no-browser"],
        )
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            address, started = server.stdout.readline().split()[-1], time.monotonic()
            page.goto(address)
            page.wait_for_selector("#size:enabled")
            yield page, started - began, time.monotonic() - started
            server.terminate()


def crowded_plate(path: Path) -> None:
    pixels, random = np.full((SIDE, SIDE, 3), 25, np.uint8), np.random.default_rng(0)
    for radius, colour in ((1450, (150, 150, 150)), (1420, (120, 30, 30))):
        pixels[draw.disk((SIDE / 2,) * 2, radius)] = colour
    for centre in PITCH * np.argwhere(np.ones((SIDE // PITCH,) * 2)):
        if np.hypot(*(centre - SIDE / 2)) < 1200:
            pixels[draw.disk(tuple(centre + random.uniform(-5, 5, 2)), random.uniform(11, 15))] = 220, 210, 180
    Image.fromarray(pixels).save(path, quality=92)


def correct(review: Review, case: Case) -> None:
    """Do what a person would who knows the truth: remove, click, and draw where a click does not give the object."""
    truth = load_truth(case, read_image(case.image), "instances", [1])
    dish = next(iter(review.result(case.name).layout.vessels), None)
    review.originals.prepare_outlines(review.current.stored[case.name], review.shared(), dish).result()
    for action in ("add", "draw"):
        result = review.result(case.name)
        matching = match_truth(result.labels(), truth)
        if wrong := result.ids[result.counted][matching.found_ids[~matching.found] - 1].tolist():
            review.apply(Change(action="remove", image=case.name, ids=wrong))
        for label in np.flatnonzero(~matching.true) + 1:
            if (mask := truth.labels == label).sum() > 3:
                middle = np.add(ndimage.center_of_mass(mask)[::-1], 0.5)
                points = [middle.tolist()] if action == "add" else next(outlines(mask.astype(int))).tolist()
                review.apply(Change(action=action, image=case.name, points=points))
    review.apply(Change(action="done", image=case.name))


def learning(title: str, model: str, taught: Path, step: int, tested: Path) -> None:
    cases, results, run = read_layouts([taught]).cases, given.out / title, given.out / f"{title}-run"
    chosen = cases[::step][:5]
    if not run.exists():
        ours("predict", *(case.image[0] for case in chosen), "--model", model, "--out", results)
        review = Review(results)
        for case in chosen:
            correct(review, case)
        ours("train", results, "--out", run, "--minutes", 5)
    others = [word for case in cases if taught == tested and case not in chosen for word in ("--only", case.name)]
    needed = []
    for name, each in (("before", model), ("after", run)):
        rows = evaluate(tested, each, given.out / f"{title}-{name}", *others)["per_image"]
        needed.append(sum(row["found"] + row["true"] - 2 * row["matched"] for row in rows))
        show(f"{title}: corrections needed on {len(rows)} other images, {name}", needed[-1])
    show(f"{title}: share saved", 1 - needed[1] / needed[0], at_least=1 / 3)
    show(f"{title}: the page would offer the model", read_json(run / "training.json")["comparison"]["helped"])


given = arguments(__doc__, "clicks", "opening", "plates", "cells")

if "clicks" in given.parts:
    crowded_plate(given.out / "crowded.jpg")
    shutil.rmtree(given.out / "crowded", ignore_errors=True)
    ours("count", given.out / "crowded.jpg", "--out", given.out / "crowded")
    with opened(given.out / "crowded") as (page, _, _):
        show("Colonies on the plate", int(page.inner_text("#count").replace(",", "")))
        page.wait_for_timeout(8000)  # The model loads.
        box, times = page.locator("#stage").bounding_box(), []
        for number in range(CLICKS):
            page.evaluate(TIMED_CLICK)
            page.mouse.click(box["x"] + box["width"] / 2 + 9 * number - 90, box["y"] + box["height"] / 2 + 3 * number)
            times.append(page.evaluate("timing"))
        show(f"Slowest of {CLICKS} clicks: milliseconds until it shows", np.max(times, axis=0)[0], at_most=100)
        show("  median", np.median(times, axis=0)[0])
        show("  median until it is on the disk and shows its final outline", np.median(times, axis=0)[1])

if "opening" in given.parts:
    (given.out / "many").mkdir(exist_ok=True)
    field = Image.open(min((given.data / "bbbc039/train/images").iterdir()))
    for number in range(1000):
        field.crop((left := number % 400, top := number // 4, left + 256, top + 256)).save(
            given.out / f"many/{number}.png"
        )
    ours("predict", given.out / "many", "--model", "nuclei", "--diameter", 30, "--out", given.out / "many-results")
    with opened(given.out / "many-results") as (page, command, shown):
        show(f"{page.locator('#rows button').count()} images: seconds until the command prints its address", command)
        show("  seconds from there until the list and the first image show", shown, at_most=2)

if "plates" in given.parts:
    learning("agar", "colonies", given.data / "agar", 4, given.data / "agar")
if "cells" in given.parts:  # `cells` has never been shown the outlines of nuclei in tissue.
    learning("tnbc", "cells", given.data / "cells/tnbc/train", 9, given.data / "cells/tnbc/test")
