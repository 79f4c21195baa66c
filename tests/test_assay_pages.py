"""Conditions, filters and tracks in the review page, in a real browser."""

import pytest
from assay_support import SHAPE, image_of, predict, write_stained, write_time_series
from playwright.sync_api import expect
from support import discs, rows, save
from test_conditions import LEVELS, MAP
from test_review_page import on_screen, open_page, serving  # noqa: F401
from test_tracks import FRAMES

pytestmark = pytest.mark.slow


def test_a_dropped_plate_map_gives_means_and_plots_that_follow_a_click(tmp_path, open_page):  # noqa: F811
    for seed, (well, levels) in enumerate(LEVELS.items()):
        write_stained(tmp_path / f"in/{well}.tif", levels, seed)
    predict(tmp_path / "in", tmp_path / "out", channel=1)
    (tmp_path / "map.csv").write_text(MAP.replace("drug", "<b>drug</b>"))
    with serving(tmp_path / "out") as address:
        page = open_page(address)
        page.mouse.click(*on_screen(page, 13, 13, SHAPE[::-1]))
        expect(page.locator("#count")).to_have_text("3")
        page.click("[data-tab=conditions]")
        page.set_input_files("#files", tmp_path / "map.csv")
        expect(page.locator("#means tr").nth(1)).to_contain_text("DMSO2 wells4.5 ± 2.12")
        expect(page.locator("#condition-notes")).to_contain_text("condition for C1.tif")
        page.select_option("#negative-control", "DMSO")
        expect(page.locator("#means tr").nth(2)).to_contain_text("<b>drug</b>")
        expect(page.locator("#means tr").nth(2)).to_contain_text("0.833")
        for picture in page.locator("#plots img").all():
            expect(picture).not_to_have_js_property("naturalWidth", 0)
        expect(page.locator("#plots img")).to_have_count(2)
    assert rows(tmp_path / "out/conditions.csv")[0]["count"] == "4.5"


def test_the_page_filters_as_the_command_does(tmp_path, open_page):  # noqa: F811
    labels = discs(SHAPE, [(13, 13), (39, 13), (65, 101)], 6) + discs(SHAPE, [(13, 65)], 4)
    predict(save(tmp_path / "0.png", image_of(labels)), tmp_path / "out", exclude_edge=True)
    with serving(tmp_path / "out") as address:
        page = open_page(address)
        expect(page.locator("#edge")).to_be_checked()
        expect(page.locator("#count")).to_have_text("3")
        expect(page.locator("#measures")).to_contain_text("Share covered: 0.0")
        page.uncheck("#edge")
        expect(page.locator("#beside")).not_to_contain_text("edge")
        expect(page.locator("#count")).to_have_text("4")
        page.locator("#largest").fill("9")
        expect(page.locator("#beside")).to_contain_text("largest diameter of 9 px left out 3")
    assert rows(tmp_path / "out/counts.csv")[0]["count"] == "1"


def test_tracking_is_switched_on_in_the_page(tmp_path, open_page):  # noqa: F811
    predict(write_time_series(tmp_path / "a.tif", FRAMES), tmp_path / "out")
    with serving(tmp_path / "out") as address:
        page = open_page(address)
        with page.expect_response(lambda answer: "/images/" in answer.url and b'"track":[1,2,3]' in answer.body()):
            page.check("#track")
    assert {row["parent"] for row in rows(tmp_path / "out/objects.csv")} == {"0", "2", "3"}
