"""The second look at a plate's finds, the count's range, and the comparison of a fine-tuning with its parent."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import QUICK, REAL_PLATE, rows, save

from monai_multipath import Predictor, api
from monai_multipath.apps.colonies.classifier.features import OWN_FEATURES, Candidates
from monai_multipath.apps.colonies.classifier.fitting import LabelledPlate, fit_classifier, fit_range, label_detections
from monai_multipath.apps.colonies.classifier.network import FalsePositiveClassifier
from monai_multipath.apps.colonies.simulation.spoiling import spoil
from monai_multipath.core.installed import COLONY_BUNDLE
from monai_multipath.core.settings import Settings, Thresholds
from monai_multipath.datasets.truth import Truth

pytestmark = pytest.mark.slow

SHIPPED = Settings.load(COLONY_BUNDLE)
PHOTO = np.array(Image.open(REAL_PLATE))
BOXES = np.loadtxt(REAL_PLATE.with_name("boxes.csv"), delimiter=",", skiprows=1)


def model_with(folder, **changes):
    shutil.copytree(COLONY_BUNDLE / "models", folder / "models")
    SHIPPED.model_copy(update=changes).save(folder)
    return folder


def dusty(photo, corners=16, radius=0.003):
    """White grains, by default rounded ones of about 0.4 mm."""
    random, side = np.random.default_rng(0), 2 * len(photo)
    image = Image.fromarray(photo).resize((2 * photo.shape[1], side))
    for place in random.uniform(0.25, 0.75, (60, 2)) * side:
        turn = np.sort(random.uniform(0, 2 * np.pi, corners))
        outline = place + np.c_[np.sin(turn), np.cos(turn)] * random.uniform(radius / 2, radius, (corners, 1)) * side
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), (int(random.integers(200, 255)),) * 3)
    return np.array(image)


@pytest.mark.parametrize("radius", [0.003, 0.006])
def test_angular_dust_changes_no_count(radius):
    assert Predictor("colonies")(dusty(PHOTO, 6, radius)).count == pytest.approx(23, abs=1)


def test_most_dust_on_a_real_plate_is_not_counted(tmp_path):
    without = Predictor(model_with(tmp_path, classifier=None))(dusty(PHOTO))
    result = Predictor("colonies")(dusty(PHOTO))
    assert without.count > 2 * 23 and without.count_range is None
    assert 23 <= result.count < 23 + (without.count - 23) / 4
    assert result.count_range[0] <= 23 <= result.count_range[1]


def test_the_tables_hold_the_range_and_the_page_speaks_of_empty_plates(tmp_path):
    save(tmp_path / "photos/a.png", PHOTO)
    save(tmp_path / "photos/b.png", np.full((600, 600, 3), 180, np.uint8))
    api.count(tmp_path / "photos", tmp_path / "out")
    real, blank = rows(tmp_path / "out/counts.csv")
    assert (int(real["count_low"]), int(real["count_high"])) == Predictor("colonies")(PHOTO).count_range
    assert (blank["count"], blank["count_low"]) == ("0", "0")
    assert "Look at the 1 plate without colonies" in (tmp_path / "out/report.html").read_text()
    assert SHIPPED.classifier.weights[:40] not in (tmp_path / "out/run.json").read_text()


def judged(random, colonies, specks):
    """Specks have every size, and a plate's colonies one size. Nothing else tells them apart."""
    sizes = np.r_[random.uniform(-20, 20) + random.normal(0, 0.2, colonies), random.uniform(-20, 20, specks)]
    own = np.zeros((len(sizes), OWN_FEATURES), np.float32)
    return LabelledPlate(Candidates(own, np.pad(sizes[:, None], ((0, 0), (0, 4)))), np.arange(len(sizes)) < colonies)


def test_it_learns_from_the_other_finds_and_is_stored_whole():
    random = np.random.default_rng(0)
    look = fit_classifier([judged(random, random.integers(40), 5) for _ in range(40)])
    plate = judged(random, 30, 8)
    assert ((look(plate.candidates) > 0.5) == plate.is_colony).mean() > 0.9
    stored = replace(look, below=[0] * 5, above=[1] * 5).stored()
    np.testing.assert_array_equal(FalsePositiveClassifier.load(stored)(plate.candidates), look(plate.candidates))
    with pytest.raises(api.UserError, match="damaged"):
        FalsePositiveClassifier.load(stored.model_copy(update={"weights": stored.weights[:-16]}))


def test_it_adapts_as_far_as_the_plates_call_for():
    def plate(lowest_colony):
        own = np.zeros((200, OWN_FEATURES), np.float32)
        own[:, 1] = np.linspace(-3, 3, 200)
        return LabelledPlate(Candidates(own, np.zeros((200, 5))), own[:, 1] > lowest_colony)

    def accuracy(look, plate):
        return ((look(plate.candidates) > 0.5) == plate.is_colony).mean()

    parent = replace(fit_classifier([plate(0)]), below=[1] * 5)
    adapted = fit_classifier([plate(-1)] * 4, start=parent)
    assert accuracy(parent, plate(-1)) < 0.87 and accuracy(adapted, plate(-1)) > 0.93 and adapted.below == parent.below


def test_adapting_to_clean_plates_does_not_make_it_count_dust(tmp_path):
    predictor = Predictor("colonies")
    clean = label_detections(
        predictor, predictor.prepare(PHOTO), Truth(23, np.zeros(PHOTO.shape[:2], int), boxes=BOXES)
    )
    look = fit_classifier([clean] * 4, start=FalsePositiveClassifier.load(SHIPPED.classifier))
    assert (clean.is_colony == 1).sum() >= 22
    assert Predictor(model_with(tmp_path, classifier=look.stored()))(dusty(PHOTO)).count < 23 + 10


def test_fine_tuning_refits_it_for_a_mistake_that_every_plate_shows(tmp_path):
    """The shipped model counts rounded grains of 0.8 mm."""
    grainy = dusty(PHOTO, radius=0.006)
    labels = Predictor("colonies")(dusty(PHOTO, radius=0)).labels
    for turns in range(3):
        save(tmp_path / f"data/images/{turns}.png", np.rot90(grainy, turns))
        save(tmp_path / f"data/labels/{turns}.png", np.rot90(labels, turns).astype(np.uint16))
    brief = {"epochs": 1, "steps_per_epoch": 1, "crop": 64, "validation_images": ["2.png"]}
    api.train(tmp_path / "data", tmp_path / "run", from_model="colonies", **brief)
    unseen = grainy[:, ::-1]
    assert Settings.load(tmp_path / "run").classifier not in (None, SHIPPED.classifier)
    assert Predictor("colonies")(unseen).count > 23 + 20
    assert Predictor(tmp_path / "run")(unseen).count == pytest.approx(23, abs=4)


def test_the_range_holds_nine_new_plates_in_ten():
    random = np.random.default_rng(0)

    def sure(candidates):
        return np.ones(len(candidates))

    plates = [(sure, judged(random, n, 0), round(n * random.normal(1.05, 0.05))) for n in random.integers(50, 300, 900)]
    below, above = fit_range(plates[:500])
    look, held = replace(FalsePositiveClassifier.load(SHIPPED.classifier), below=below, above=above), []
    for _, plate, true in plates[500:]:
        low, high = look.count_range(plate.candidates, sure(plate.candidates), plate.is_colony)
        held.append(low <= true <= high)
    assert 0.85 < np.mean(held) < 0.95 and sum(above) > sum(below)


def test_marks_follow_a_spoilt_photo():
    photo = np.zeros((3, 1800, 2200), np.uint8)
    photo[0, 700:760, 1300:1360] = 255
    for seed in range(3):
        spoilt, annotations = spoil(np.random.default_rng(seed), photo, None, np.array([[1300.0, 700, 1360, 760]]))
        left, top, right, bottom = annotations[-1].round().astype(int)
        assert abs(spoilt[0, top:bottom, left:right].mean() - np.median(spoilt[0])) > 150


def test_a_second_look_that_rejects_a_laboratorys_colonies_is_mended(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("monai_multipath.training.parent.MIN_VALIDATION_GROUPS", 1)
    look = FalsePositiveClassifier.load(SHIPPED.classifier)
    never = replace(look, among=replace(look.among, output=np.r_[0 * look.among.output[:-1], -9]))
    parent = model_with(tmp_path / "parent", classifier=never.stored(), thresholds=Thresholds(confidence=0.5))
    lines = ["image,xmin,ymin,xmax,ymax"]
    for name, photo in {"a.png": PHOTO, "b.png": PHOTO // 2 + 60}.items():
        save(tmp_path / "data/images" / name, photo)
        lines += [",".join([name, *map(str, box)]) for box in BOXES]
    (tmp_path / "data/boxes.csv").write_text("\n".join(lines))
    options = QUICK | {"crop": 64, "learning_rate": 1e-5, "validation_images": ["a"]}
    run = api.train(tmp_path / "data", tmp_path / "run", from_model=parent, **options)
    comparison = json.loads((run / "training.json").read_text())["comparison"]
    assert Settings.load(run).classifier != never.stored() and "the new model is better than" in capsys.readouterr().out
    assert comparison["helped"] and comparison["parent"]["f1"] == 0 and comparison["tuned"]["f1"] > 0.8
