"""The report in a real browser, and names that must stay text."""

import shutil

import numpy as np
import pytest
from support import cells, cli, rows, save

from monai_multipath import api
from monai_multipath.apps.reports.page import card_html, card_view, write_page
from monai_multipath.io.images.picture import Picture
from monai_multipath.io.tables.csv_writer import csv_bytes
from monai_multipath.utils.files import sha256_of
from monai_multipath.visualize import GOOD

pytestmark = pytest.mark.slow

HOSTILE = "=1+<img src=x onerror=document.title='hacked'>.png"
HAS_GREEN = """(canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
    .some((value, i, all) => i % 4 == 0 && all[i + 1] > value + 100))(document.querySelector("canvas"))"""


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
    zoom = int(page.inner_text("#zoom")[:-1])
    page.keyboard.press("+")
    assert abs(int(page.inner_text("#zoom")[:-1]) - 1.5 * zoom) < 2
    page.mouse.move(600, 300)
    assert "confidence" in page.inner_text("#pointed")
    for key, has_outlines in (("0", True), ("o", False)):
        page.keyboard.press(key)
        page.wait_for_function(f"() => ({HAS_GREEN}) == {str(has_outlines).lower()}")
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


def test_all_samples_are_printed_shown_on_a_phone_and_sorted(tmp_path, model, browser):
    for number in range(1, 18):
        save(tmp_path / f"in/plate_{number}.png", cells()[0])
    (tmp_path / "in/torn.png").write_text("no image")
    lines = [f"plate_{number},sample {number},1e-{number % 5},1" for number in range(1, 18)]
    (tmp_path / "s.csv").write_text("\n".join(["image,sample,dilution,volume", *lines]))
    assert cli("count", tmp_path / "in", "--model", model, "--out", tmp_path / "out", "--plates", tmp_path / "s.csv")
    page = browser.new_page(viewport={"width": 375, "height": 700})
    page.goto((tmp_path / "out/report.html").as_uri())
    assert "1 without a count: torn.png" in page.inner_text("#summary")
    names = [f"plate_{number}.png" for number in range(1, 18)]
    assert page.locator("figcaption b").all_text_contents() == ["torn.png", *names]
    results = page.locator("td[data-column='CFU/mL']")
    box = results.first.bounding_box()
    assert box["x"] + box["width"] <= page.evaluate("document.documentElement.scrollWidth") == 375
    page.click("th:has-text('CFU/mL')")
    values = [float(text.split()[0]) for text in results.all_text_contents()]
    assert values == sorted(values) and len(set(values)) == 5
    page.emulate_media(media="print")
    assert page.locator(".scroll:visible").evaluate_all("all => all.every(e => e.scrollHeight <= e.clientHeight)")


def test_csv_cells_cannot_become_formulas():
    assert (
        csv_bytes([["@a", "-b", " +c", -1.5, "plain"], ["x;=1", 2]]) == b'\'@a,\'-b,\' +c,-1.5,plain\r\n"x;=1","2"\r\n'
    )
