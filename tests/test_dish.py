"""Finding the dish, and each of a plate's flags. Drawn plates check the plumbing; they prove no accuracy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from monai_multipath import api
from monai_multipath.apps.colonies.detection.dish import Dish
from monai_multipath.apps.colonies.detection.vessels import find_dish, find_vessels
from monai_multipath.apps.colonies.flags import Surface, plate_flags, survey_surface
from monai_multipath.apps.colonies.simulation import simulate_plate

pytestmark = pytest.mark.slow

SHAPE = (600, 640)
DISH = Dish(np.array([300.0, 320.0]), 270 * np.eye(2))
RADIUS = DISH.radius_at(*np.indices(SHAPE))
CLEAN = Surface(growth=0.1, unresolved=0, glare=0, lumpy=0)


def photo():
    """Blood agar with 25 nearly white colonies."""
    rows, columns = np.indices(SHAPE)
    colonies = (np.hypot(rows % 60 - 30, columns % 60 - 30) < 6) & (abs(rows - 270) < 150) & (abs(columns - 330) < 150)
    rings = [colonies, RADIUS < 0.94, RADIUS < 0.98, RADIUS < 1]
    pixels = np.select([ring[..., None] for ring in rings], [np.array([235, 230, 215]), (140, 25, 30), 90, 170], 40)
    noise = np.random.default_rng(0).normal(0, 1.5, pixels.shape)
    return (ndimage.gaussian_filter(pixels.astype(float), (1, 1, 0)) + noise).astype(np.uint8)


PHOTO = photo()
REAL_PHOTO = Image.open(Path(__file__).parents[1] / "docs/plate.jpg").convert("RGB")


# On the last three, the clearest ellipse follows the agar's edge on one side and the wall on the other.
# Hard photos are stored, so that they outlast changes to the simulator. The seed still gives the dish's shape.
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 14, 21, 45])
def test_the_dish_is_found_on_simulated_plates(seed):
    simulated = simulate_plate(np.random.default_rng(seed), 400)
    stored = Path(__file__).parent / f"data/rims/{seed}.png"
    pixels = np.moveaxis(np.array(Image.open(stored)), -1, 0) if stored.exists() else simulated.pixels
    rim = np.rint(find_dish(pixels).outline()).astype(int).clip(0, 459)
    assert simulated.radius[tuple(rim.T)] == pytest.approx(1, abs=0.02)


def test_a_second_dish_is_noticed_and_a_close_up_has_none():
    pixels = np.moveaxis(PHOTO, -1, 0)
    assert len(find_vessels(pixels).dishes) == 1
    assert len(find_vessels(np.concatenate([pixels, pixels], axis=2)).dishes) == 2
    assert find_dish(pixels[:, 150:450, 170:470]) is None


# test_plates.py has a dish that is cut off or missing, a lawn, streaks and paper discs.
def test_a_tiny_photo_is_flagged():
    assert "low resolution" in api.segment(np.array(REAL_PHOTO.reduce(5)), "colonies").flags


def test_the_unspoilt_photo_raises_no_flag():
    assert api.segment(np.array(REAL_PHOTO), "colonies").flags == []


def test_coarse_grain_is_taken_for_a_lawn_unless_spots_stand_out_in_it():
    agar = np.ones((200, 200), bool)
    grain = 6 * ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 0.2, (1, 200, 200)), 1.5)
    for image, spots, expected in (
        (0 * grain, 0, []),
        (grain, 20, ["uneven surface, perhaps a lawn"]),
        (grain, 0, ["overgrown"]),
    ):
        surface = replace(survey_surface(image, ~agar, ~agar, ~agar, agar), spots=spots)
        assert plate_flags(DISH, SHAPE, surface) == expected


def test_the_survey_tells_glare_from_white_colonies_and_a_lawn_from_noise():
    agar = np.ones((200, 200), bool)
    nothing, quarter = ~agar, np.pad(agar[:100, :100], (0, 100))
    flat, noise = np.zeros((1, 200, 200)), np.random.default_rng(0).normal(0, 0.2, (1, 200, 200))
    assert survey_surface(flat, quarter, quarter, quarter, agar) == replace(CLEAN, growth=0.25)
    assert survey_surface(flat, quarter, nothing, nothing, agar).unresolved == 0.25
    assert survey_surface(flat, nothing, nothing, quarter, agar).glare == 0.25
    assert survey_surface(noise, nothing, nothing, nothing, agar).lumpy < 0.05
    assert survey_surface(6 * ndimage.gaussian_filter(noise, 1.5), nothing, nothing, nothing, agar).lumpy > 0.6


def test_a_blemished_12_bit_plate_and_a_float_one_with_glare():
    blemished = np.pad(PHOTO.astype(np.uint16) * 16, ((0, 0), (50, 0), (0, 0)), constant_values=65535)
    blemished[5::97, 5::89] = 65535
    result = api.segment(blemished, "colonies")
    assert (result.count, result.flags) == (25, [])
    rows, columns = np.indices(SHAPE)
    lamp = ndimage.gaussian_filter(1.5 * ((abs(rows - 465) < 14) & (abs(columns - 320) < 90)), 4)
    assert "heavy glare" in api.segment((PHOTO / 255 + lamp[..., None]).clip(0, 1), "colonies").flags
