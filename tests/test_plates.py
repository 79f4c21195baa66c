"""Dishes, the simulator and ``count``. Drawn plates check the plumbing; they prove no accuracy."""

import json
import shutil

import numpy as np
import pytest
import torch
from monai.transforms import Compose
from PIL import Image, ImageDraw
from scipy import ndimage
from support import REAL_PLATE, cli, discs, flags, rows, save

from monai_multipath import api
from monai_multipath.apps.colonies.flags import ANTIBIOGRAM, STREAKED
from monai_multipath.apps.colonies.simulation import cut_out_colonies, simulate_plate
from monai_multipath.core.installed import COLONY_BUNDLE
from monai_multipath.core.options import TrainOptions
from monai_multipath.core.settings import Normalisation, Settings
from monai_multipath.objects.geometry import moments
from monai_multipath.objects.matching import match_annotations
from monai_multipath.training import SimulatedPlates
from monai_multipath.training.model_planning import ModelParts, plan_model
from monai_multipath.transforms import RandIntensityd, RandWarpedCropd

pytestmark = pytest.mark.slow

AGAR, COLONY = np.array([140, 25, 30]), np.array([225, 220, 205])


def plate(count=30, seed=0, lawn=0.0):
    """A dish 900 px wide, so 0.1 mm a pixel, with colonies 2 mm wide, and look-alikes on the bench."""
    random = np.random.default_rng(seed)
    spots = [(r, c) for r in range(150, 900, 45) for c in range(200, 950, 45) if np.hypot(r - 500, c - 560) < 380]
    centres = random.permutation(spots)[:count] + random.integers(-8, 9, (count, 2))
    radius = np.hypot(*(np.indices((1000, 1100)) - np.array([500, 560])[:, None, None]))
    photo = np.select([radius[..., None] < edge for edge in (425, 440, 450)], [AGAR, 90, 170], 40).astype(float)
    photo[discs(radius.shape, [*centres, (40, 50), (950, 1040)], 10) > 0] = COLONY
    if lawn:
        grain, patches = (ndimage.gaussian_filter(random.normal(size=radius.shape), size) for size in (2, 25))
        covered = (patches < np.quantile(patches[radius < 425], lawn)) & (radius < 425)
        photo[covered] = COLONY - 12 + 8 * grain[covered, None] / grain.std()
    photo = ndimage.gaussian_filter(photo, (1, 1, 0)) + random.normal(0, 1.5, photo.shape)
    return photo.clip(0, 255).astype(np.uint8)


def test_the_simulator_is_seeded_and_its_labels_lie_on_the_agar():
    one, again = (simulate_plate(np.random.default_rng(5), 500, clean=True) for _ in range(2))
    np.testing.assert_array_equal(one.pixels, again.pixels)
    assert 15 < one.labels.max() <= 1000 and one.radius[tuple(moments(one.labels)[1].astype(int).T)].max() < 1
    cut_outs = cut_out_colonies(one.pixels, one.labels)
    windows = [simulate_plate(np.random.default_rng(seed), 1024, 64, cut_outs) for seed in range(60)]
    assert cut_outs and 0 < sum(window.labels.any() for window in windows) < 60


def test_from_photos_to_cfu_per_ml(tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    for name, photo in {"a": plate(135), "b": plate(14, 1), "empty": plate(0), "lawn": plate(0, lawn=0.85)}.items():
        save(photos / f"{name}.jpg", photo, quality=92)
    sheet = "Image;Sample;Dilution;Volume\na;=milk;1:100;1\nb;=milk;0,001;1\nempty;water;1;0,1\nlawn;soil;10^-1;1\n"
    (tmp_path / "plates.csv").write_text(sheet)
    assert cli("count", photos, "--out", out, "--plates", tmp_path / "plates.csv") == 0
    a, b, empty, lawn = rows(out / "counts.csv")
    assert [(row["count"], row["class"], row["flags"]) for row in (a, b, empty)] == [
        ("135", "40 to 299", ""), ("14", "under 40", ""), ("0", "under 40", "nothing found"),
    ]  # fmt: skip
    assert (float(a["mean_diameter"]), a["unit"]) == (pytest.approx(2, rel=0.1), "mm")
    assert "overgrown" in lawn["flags"] and lawn["class"] == "300 and over"
    assert [(row["sample"], row["cfu_per_ml"], row["qualifier"]) for row in rows(out / "samples.csv")] == [
        ("'=milk", "14000", ""), ("water", "10", "less than"), ("soil", "3000", "too numerous to count"),
    ]  # fmt: skip


def test_the_camera_and_the_framing():
    photo = plate()
    larger = api.segment(np.array(Image.fromarray(photo).resize((2400, 1900))), "colonies", dish_mm=45)
    assert (larger.count, larger.flags) == (30, []) and np.median(larger.objects["diameter"]) == pytest.approx(
        1, rel=0.1
    )
    assert api.segment(photo[75:], "colonies").flags == []
    assert api.segment(photo[250:], "colonies").flags == ["agar cut off by the frame"]
    close_up = api.segment(photo[300:700, 360:760], "colonies")
    assert close_up.flags == ["no dish found"] and close_up.unit == "px" and close_up.count > 3


def test_a_noisy_photo_is_not_a_lawn():
    noisy = plate() + np.random.default_rng(0).normal(0, 14, (1000, 1100, 1))
    result = api.segment(noisy.clip(0, 255).astype(np.uint8), "colonies")
    assert (result.count, result.flags) == (30, [])


def test_streaks_and_paper_discs_are_named():
    streaked, random = Image.fromarray(plate(0)), np.random.default_rng(0)
    for row in range(250, 560, 45):
        for column in range(300, 820, 5):
            y, x = row + column / 9 + random.normal(0, 1.5), column + random.normal(0, 2)
            ImageDraw.Draw(streaked).circle((x, y), random.uniform(5, 8), tuple(COLONY.tolist()))
    assert STREAKED in api.segment(np.array(streaked), "colonies").flags
    photo = plate(0)
    photo[discs(photo.shape[:2], [(300, 560), (600, 380), (600, 740)], 31) > 0] = 240
    assert api.segment(photo, "colonies").flags == [ANTIBIOGRAM]


def test_a_laboratory_adapts_the_model_from_our_own_rois(tmp_path, capsys):
    data = tmp_path / "data"
    for seed in range(2):
        save(data / f"images/{seed}.jpg", plate(20, seed))
    api.count(data / "images", tmp_path / "counted", rois=True)
    shutil.copytree(tmp_path / "counted/rois", data / "rois")
    quick = {"epochs": 1, "steps_per_epoch": 3, "crop": 64}
    assert cli("train", data, "--from", "colonies", "--out", tmp_path / "run", *flags(quick)) == 0
    assert Settings.load(tmp_path / "run").dish_pixels == 1024
    assert json.loads((tmp_path / "run/training.json").read_text())["val_f1"] > 0.9
    assert "too few to tell whether the new model beats colonies: F1 1.000 against 1.000" in capsys.readouterr().out
    tuned, parent = Settings.load(tmp_path / "run"), Settings.load(COLONY_BUNDLE)
    assert tuned.classifier == parent.classifier and tuned.thresholds == parent.thresholds


def test_the_shipped_model_counts_a_real_photo():
    """Makrai et al. marked 23 colonies on this plate, which the model never trained on."""
    folder = REAL_PLATE.parent
    result = api.Predictor("colonies")(folder / "plate.jpg")
    boxes = np.loadtxt(folder / "boxes.csv", delimiter=",", skiprows=1)
    assert len(boxes) == 23 and match_annotations(result.labels, boxes).true.sum() >= 22
    assert result.count <= 25 and result.count_range[0] <= 23 <= result.count_range[1]
    assert result.unit == "mm"


def test_plates_are_decided_on_the_whole_set(tmp_path):
    save(tmp_path / "images/0.png", plate(20)[300:700, 360:760])
    for seed in (1, 2):
        save(tmp_path / f"images/{seed}.png", plate(20, seed)[::2, ::2])
    (tmp_path / "boxes.csv").write_text(
        "image,x,y,width,height\n" + "".join(f"{n}.png,200,200,10,10\n" for n in range(3))
    )
    parts = ModelParts(Settings.load(COLONY_BUNDLE).network)
    assert plan_model(api.check(tmp_path), TrainOptions(), parts).dish_pixels == 1024


def simulated_crops(strength=0, count=12, **changes):
    settings = Settings.load(COLONY_BUNDLE).model_copy(update={"dish_pixels": 256, "crop": [64, 64]} | changes)
    plates = SimulatedPlates(1, settings, Compose([RandWarpedCropd(settings.crop, 0), RandIntensityd(strength)]))
    plates.transform.set_random_state(0)
    crops = [plates.crop(np.random.default_rng(draw), draw) for draw in range(count)]
    return {key: torch.stack([crop[key] for crop in crops]) for key in ("image", "label", "depth")}


def test_simulated_crops_follow_the_settings():
    usual = simulated_crops()
    assert simulated_crops(channels=1)["image"].shape == (12, 1, 64, 64)
    augmented = simulated_crops(strength=2)
    assert torch.equal(augmented["label"], usual["label"]) and (augmented["image"] - usual["image"]).abs().mean() > 0.03
    window = Normalisation(method="window", window=(0, 255), offset=-255, unit=255)
    assert usual["image"].min() < 0 and simulated_crops(count=3, normalisation=window)["image"].min() >= 1

    def colonies(scale):
        """Each has one peak. A window onto a larger plate holds fewer."""
        return (simulated_crops(count=40, scale=scale)["depth"] == 1).sum()

    assert colonies(1) > 2 * colonies(3)
