"""Find more like this: what is offered, and what accepting and undoing do to the journal and the tables."""

import shutil

import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect
from support import cells, discs, do, drawn_dish, finish, ring_of, rows, save, start
from test_review_page import has_count, on_screen, open_page, serving  # noqa: F401

from monai_multipath import api
from monai_multipath.apps.review import Review
from monai_multipath.apps.review.similar import Choice, Search
from monai_multipath.apps.review.views import image_view
from monai_multipath.core.settings import Settings
from monai_multipath.utils.errors import UserError

pytestmark = pytest.mark.slow

SHAPE, PITCH = (112, 140), 28
RADII = {"usual": 6, "small": 3.5, "large": 8.5}
NAMES = ("0.png", "1.png", "2.png")


def places(kind, seed=0):
    """The x and y of an image's ten usual, five small or five large discs."""
    grid = (np.argwhere(np.ones((5, 4))) + 0.5) * PITCH
    chosen = {"usual": slice(10), "small": slice(10, 15), "large": slice(15, 20)}[kind]
    return np.random.default_rng(seed).permutation(grid)[chosen]


@pytest.fixture(scope="module")
def counted(tmp_path_factory, model):
    """The model's least size makes it miss the small discs. The large ones stand for false objects."""
    folder = tmp_path_factory.mktemp("similar")
    settings = Settings.load(run := shutil.copytree(model, folder / "run"))
    thresholds = settings.thresholds.model_copy(update={"min_size": round(70 * settings.scale**2)})
    settings.model_copy(update={"thresholds": thresholds}).save(run)
    for seed, name in enumerate(NAMES):
        inside = sum(discs(SHAPE, places(kind, seed)[:, ::-1], radius) for kind, radius in RADII.items()) > 0
        save(folder / "in" / name, np.random.default_rng(seed).normal(30 + 150 * inside, 3).astype(np.uint8))
    api.predict(folder / "in", run, folder / "out")
    return folder / "out"


@pytest.fixture
def review(counted, tmp_path):
    review = Review(shutil.copytree(counted, tmp_path / "out"))
    assert found(review) == [(10, 0, 5)] * 3
    return review


def found(review):
    """For each image, how many of the usual, the small and the large discs count. Nothing else may."""
    counts = []
    for seed, name in enumerate(NAMES):
        labels = review.result(name).labels()
        counts.append(tuple(np.count_nonzero(labels[*places(kind, seed).astype(int).T[::-1]]) for kind in RADII))
        assert sum(counts[-1]) == labels.max()
    return counts


def id_at(review, name, point):
    result = review.result(name)
    return int(result.ids[np.hypot(result.table["x"] - point[0], result.table["y"] - point[1]).argmin()])


def searched(review, everywhere=True):
    search = Search(review, "0.png", everywhere)
    search.run()
    assert not search.progress()["problems"]
    return search


def teach(review):
    for small, large in zip(places("small")[:3], places("large")[:3], strict=True):
        do(review, "add", points=[small.tolist()])
        do(review, "remove", ids=[id_at(review, "0.png", large)])


def test_offers_are_accepted_and_undone_in_one_step_and_count_as_the_models(review):
    teach(review)
    assert searched(review).accept(Choice(image="0.png", likeness=0.6)) == {"added": 12, "removed": 12, "images": 3}
    review = Review(review.path)
    assert found(review) == [(10, 5, 0)] * 3
    review.export()
    first, second, _ = rows(review.path / "counts.csv")
    assert (first["counted_by"], second["counted_by"]) == ("review", "model")
    assert "added 5 and removed 5 by likeness to a person's examples" in second["notes"]
    sure = [row["image"] for row in rows(review.path / "objects.csv") if float(row["confidence"]) == 1]
    assert sure == ["0.png"] * 3
    assert [row["action"] for row in rows(review.path / "corrections.csv")][6:] == ["similar"] * 3
    assert image_view(review, "1.png")["examples"] == {"added": 0, "removed": 0}
    do(review, "undo", "2.png")
    assert found(review) == [(10, 3, 2), (10, 0, 5), (10, 0, 5)]
    do(review, "redo", "1.png")
    assert found(review) == [(10, 5, 0)] * 3
    # A later change builds on the offers, so an undo from another image leaves them.
    do(review, "remove", "1.png", ids=[id_at(review, "1.png", places("small", 1)[0])])
    do(review, "undo")
    assert found(review) == [(10, 3, 2), (10, 4, 0), (10, 0, 5)]


def test_a_persons_word_outranks_the_offers(review):
    teach(review)
    do(review, "done", "2.png")
    do(review, "confirm", "1.png", ids=[id_at(review, "1.png", places("large", 1)[0])])
    search = searched(review)
    assert search.progress()["notes"] == ["Passed over 2.png: marked as done."]
    do(review, "add", "1.png", points=[places("small", 1)[0].tolist()])  # On an offer, after the search.
    search.accept(Choice(image="2.png", likeness=0.6, declined={offer["number"] for offer in search.view("0.png")}))
    assert found(review) == [(10, 3, 2), (10, 5, 1), (10, 0, 5)]
    with pytest.raises(UserError, match="no offer"):
        search.accept(Choice(image="0.png", likeness=0.6))
    do(review, "undo", "2.png")  # It had no offers, but was in view.
    assert found(review)[1] == (10, 1, 5)
    assert review.result("2.png").reviewed_at


def test_a_search_of_one_image_leaves_the_others_and_respects_its_filter(review):
    teach(review)
    do(review, "filter", least_diameter=10)
    assert searched(review, everywhere=False).accept(Choice(image="0.png", likeness=0.6)) == {
        "added": 0,
        "removed": 2,
        "images": 1,
    }


def test_an_image_whose_file_has_gone_is_passed_over(review):
    teach(review)
    review.current.record.amend(review.current.stored["1.png"], path="gone.png")
    review.current.refresh()
    progress = searched(review).progress()
    assert progress["notes"] == ["Passed over 1.png: The file of the image has moved or changed; add it again."]
    assert (progress["searched"], len(progress["images"])) == (3, 2)


def test_a_known_diameter_gives_the_scale():
    predictor = api.Predictor("nuclei")
    zoom = predictor.prepare(cells()[0], diameter=48).grid.zoom
    np.testing.assert_allclose(zoom, predictor.settings.object_diameter / 48, atol=0.02)


def test_examples_that_are_like_all_others_remove_nothing(review):
    do(review, "filter", largest_diameter=14)
    for point in places("usual")[:3]:
        do(review, "remove", ids=[id_at(review, "0.png", point)])
    with pytest.raises(UserError, match="no offer"):
        searched(review).accept(Choice(image="0.png", likeness=0.6))


def test_what_cannot_be_searched_is_refused(review, model, tmp_path):
    do(review, "add", points=[places("small")[0].tolist()])
    with pytest.raises(UserError, match="First add at least 2"):
        Search(review, "0.png")
    shared = review.current.record.shared()
    shared.method.model_settings[0]["network"]["name"] = "UNet"
    review.current.record.save_shared(shared)
    with pytest.raises(UserError, match="the network UNet gives no features"):
        Search(review, "0.png")
    assert image_view(review, "0.png")["examples"] is None
    stack = np.repeat(30 + 150 * discs((32, 32), [(16, 16)], 6)[None], 3, axis=0).astype(np.uint8)
    tifffile.imwrite(tmp_path / "z.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    api.predict(tmp_path / "z.tif", model, tmp_path / "stack")
    with pytest.raises(UserError, match="stacks and volumes"):
        Search(Review(tmp_path / "stack"), "z.tif")


def test_the_page_shows_offers_and_takes_a_click_on_one(review, open_page):  # noqa: F811
    with serving(review.path) as address:
        page = open_page(address)
        for count, point in enumerate(places("small")[:3], start=16):
            page.mouse.click(*on_screen(page, *point, SHAPE[::-1]))
            has_count(page, count)
        page.click("#find-all")
        expect(page.locator("#rows small")).to_have_text(["+2", "+5", "+5"])
        expect(page.locator("#accept")).to_be_enabled()
        page.mouse.click(*on_screen(page, *places("small")[4], SHAPE[::-1]))
        expect(page.locator("#offer-counts")).to_contain_text("11 objects to add")
        page.click("#accept")
        expect(page.locator("#rows b")).to_have_text(["19", "20", "20"])
        expect(page.locator("#offers")).to_be_hidden()
        page.click("#undo")
        expect(page.locator("#rows b")).to_have_text(["18", "15", "15"])


SEARCH_PLATE = """
import sys
from pathlib import Path
from monai_multipath import api
from monai_multipath.apps.review import Change, Review
from monai_multipath.apps.review.similar import Choice, Search
api.predict("plate.png", "colonies", "out")
review = Review(Path("out"))
result = review.result("plate.png")
inner = result.ids[(result.table["x"] - 200) ** 2 + (result.table["y"] - 200) ** 2 < 80**2]
review.apply(Change(action="remove", image="plate.png", ids=inner[:3].tolist()))
search = Search(review, "plate.png")
search.run()
search.accept(Choice(image="plate.png", likeness=0.5))
print(len(inner), *review.result("plate.png").objects["colour_group"], "torch" in sys.modules)
"""


def test_colonies_of_one_colour_are_removed_from_both_dishes_without_pytorch(tmp_path):
    dish = drawn_dish(ring_of(12, radius=0.6) + ring_of(7, (235, 200, 60), 0.3))
    save(tmp_path / "plate.png", np.hstack([dish, dish[::-1]]))
    said = finish(start("-c", SEARCH_PLATE, cwd=tmp_path)).splitlines()[-1].split()
    assert said == ["7", *["white"] * 24, "False"]
