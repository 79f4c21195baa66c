"""The report in a real browser, and names that must stay text."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import cells, rows, save

from monai_multipath import api
from monai_multipath.core.files import sha256_of
from monai_multipath.data.csv_files import csv_bytes
from monai_multipath.data.picture import Picture
from monai_multipath.reports.drawing import GOOD
from monai_multipath.reports.page import card_html, card_view, write_page

HOSTILE = "=1+<img src=x onerror=document.title='hacked'>.png"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program and not os.environ.get("CI"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def test_a_user_can_check_single_objects(tmp_path, model, browser):
    for seed, name in enumerate((HOSTILE, "b.png")):
        save(tmp_path / "in" / name, cells(seed)[0])
    api.predict(tmp_path / "in", model, tmp_path / "out")
    assert (
        rows(tmp_path / "out/counts.csv")[0]["image"] == rows(tmp_path / "out/objects.csv")[0]["image"] == f"'{HOSTILE}"
    )
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(shutil.move(tmp_path / "out/report.html", tmp_path / "alone.html").as_uri())
    assert page.locator("figcaption b").first.inner_text() == HOSTILE and page.locator(".histogram i").count()
    page.click("#method summary")
    assert sha256_of(tmp_path / "in/b.png") in page.inner_text("#method")
    assert sha256_of(model / "models/model.pt") in page.inner_text("#method")
    page.locator(".view").first.click()
    width = page.locator("#sheet").bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator("#sheet").bounding_box()["width"] == pytest.approx(1.5 * width)
    page.mouse.move(600, 300)
    assert "confidence" in page.inner_text("#pointed") and page.locator("#sheet .outlines").is_visible()
    page.keyboard.press("o")
    assert not page.locator("#sheet .outlines").is_visible()
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#viewer-title").startswith("b.png 6 objects")
    assert page.title() != "hacked" and not errors
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_a_thousand_images_can_be_searched_and_opened(tmp_path, browser):
    image, labels = cells()
    view = card_view(Picture(image[None]), [(labels, np.full(6, GOOD))], images=1000)
    cards = [card_html(f"well {number}", "6 objects", view=view) for number in range(1000)]
    write_page(tmp_path / "report.html", "Counts", "", cards, legend={GOOD: "counted"})
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    page.fill("#search", "well 987")
    page.locator("figure:not([hidden]) .view").click()
    assert page.inner_text("#viewer-title").startswith("well 987")


def test_csv_cells_cannot_become_formulas():
    assert (
        csv_bytes([["@a", "-b", " +c", -1.5, "plain"], ["x;=1", 2]]) == b'\'@a,\'-b,\' +c,-1.5,plain\r\n"x;=1","2"\r\n'
    )
