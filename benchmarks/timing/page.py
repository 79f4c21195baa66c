"""The review page in headless Chromium: dropping images, opening a large folder, and clicking."""

import itertools
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import ours, show
from playwright.sync_api import Page, sync_playwright

from monai_multipath.apps.review import Change, Review
from monai_multipath.apps.review.workspace import TITLES

from .inputs import copies, crowded_plate, ordinary_plates, small_images

CLICKS, EDITS, EDITED_PLATES = 20, 10_000, 10
MODEL_LOADS = 3000  # Milliseconds.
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
def opened(results: Path, awaited: str = "#size:enabled") -> Iterator[tuple[Page, float, float]]:
    """The page, by default with its first image shown, and the seconds that the command and then the page took."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        command = [sys.executable, "-um", "monai_multipath.cli", "review", results, "--no-browser"]
        began = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address, started = server.stdout.readline().split()[-1], time.monotonic()
                page.goto(address)
                page.wait_for_selector(awaited)
                yield page, started - began, time.monotonic() - started
            finally:
                server.terminate()


def seconds_from_drop(images: list[Path], model: str, results: Path) -> float:
    """Until the tables are written and the first image shows."""
    with opened(results, f"text={TITLES[model]}") as (page, _, _):
        page.get_by_label(TITLES[model], exact=True).check()
        began = time.monotonic()
        page.set_input_files("#files", images)
        page.wait_for_selector("#size:enabled", timeout=600_000)
        while not (results / "report.html").exists():
            page.wait_for_timeout(20)
        return time.monotonic() - began


def show_clicks(results: Path, title: str, most_until_stored: float | None = None) -> None:
    with opened(results) as (page, _, _):
        page.wait_for_timeout(MODEL_LOADS)
        box, times = page.locator("#stage").bounding_box(), []
        for number in range(CLICKS):
            page.evaluate(TIMED_CLICK)
            page.mouse.click(box["x"] + box["width"] / 2 + 9 * number - 90, box["y"] + box["height"] / 2 + 3 * number)
            times.append(page.evaluate("timing"))
    (shown, stored), slowest = np.median(times, axis=0), np.max(times, axis=0)[0]
    show(f"A click {title}: ms until it shows, the slowest of {CLICKS}", slowest, at_most=100)
    show(f"A click {title}: ms until it shows, the median", shown)
    show(f"A click {title}: ms until it is stored and redrawn, the median", stored, at_most=most_until_stored)


def clicks(data: Path, scratch: Path) -> None:
    ours("count", crowded_plate(scratch / "crowded.jpg"), "--out", scratch / "results")
    show_clicks(scratch / "results", "among 2,000 colonies")


def edits(data: Path, scratch: Path) -> None:
    """Each plate's history is one real removal, and then copies of it in turn with their undoing."""
    results = scratch / "results"
    ours("count", copies(ordinary_plates(data)[:EDITED_PLATES], scratch / "photos"), "--out", results)
    review = Review(results)
    journal, names = review.current.journal, list(review.current.stored)
    for name in names:
        review.apply(Change(action="remove", image=name, ids=[1]))
        review.apply(Change(action="undo", image=name))
        (removal, undoing), last = journal.edits[-2:], len(journal.edits)
        with journal.path.open("a") as file:  # In one write, since the journal would flush each edit to the disk.
            for number in range(last + 1, last + EDITS // len(names) - 1, 2):
                print(removal.model_copy(update={"number": number}).model_dump_json(), file=file)
                print(undoing.model_copy(update={"number": number + 1, "target": number}).model_dump_json(), file=file)
    times = []
    for action in itertools.islice(itertools.cycle(("remove", "undo")), CLICKS):
        began = time.perf_counter()
        review.apply(Change(action=action, image=names[0], ids=[1]))
        review.result(names[0])
        times.append(1000 * (time.perf_counter() - began))
    assert len(journal.edits) == EDITS + CLICKS
    show(f"A change after {EDITS:,} edits, from Python: ms, the median", np.median(times), at_most=50)
    show_clicks(results, f"after {EDITS:,} edits", 50)


def opening(data: Path, scratch: Path) -> None:
    images = small_images(data, scratch / "images", 1000)
    ours("predict", images, "--model", "nuclei", "--diameter", 30, "--out", scratch / "results")
    with opened(scratch / "results") as (_, command, shown):
        show("review, 1,000 images: seconds until the command prints its address", command)
        show("review, 1,000 images: seconds from there until the first one shows", shown, at_most=2)
