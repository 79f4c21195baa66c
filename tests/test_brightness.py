"""Artefacts, levels, bit depths and channels, on synthetic fields of nuclei."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from support import cells

from monai_multipath import api
from monai_multipath.core.settings import Normalisation
from monai_multipath.io.images.picture import Picture
from monai_multipath.preprocessing.artefacts import REPLACED, remove_artefacts, within_padding
from monai_multipath.preprocessing.channels import select_channels
from monai_multipath.preprocessing.intensity import levels_of, offset_and_unit, photo_range

SHAPE = (256, 320)
ROWS, COLUMNS = np.indices(SHAPE)
PLACES = [(row, column) for row in range(60, 200, 42) for column in range(30, 300, 43)]


def distance(row, column):
    return np.hypot(ROWS - row, COLUMNS - column)


def field(places=PLACES, gain=1000, blur=1.2, noise=6, seed=0):
    """A 12-bit field with a background of 120 and nuclei 22 pixels wide."""
    random = np.random.default_rng(seed)
    nuclei = sum((random.uniform(0.6, 1) * (distance(*place) < 11) for place in places), np.zeros(SHAPE))
    return (120 + gain * ndimage.gaussian_filter(nuclei, blur) + random.normal(0, noise, SHAPE)).astype(np.uint16)


def scattered(image, count, values, side=1):
    changed = image.copy()
    rows, columns = np.random.default_rng(count).integers(0, np.array(image.shape[-2:]) - side, (count, 2)).T
    for down, across in np.ndindex(side, side):
        changed[..., rows + down, columns + across] = values
    return changed


def stamped(image, ink, smooth=False, bar=True, text=True):
    layer = Image.new("L", SHAPE[::-1])
    pen, font = ImageDraw.Draw(layer), ImageFont.load_default(18)
    if bar:
        pen.rectangle((220, 240, 300, 245), fill=255)
    if text:
        pen.text((232, 216), "100 um", fill=255, font=font)
        pen.text((10, 8), "02d 14h 30m", fill=255, font=font)
    cover = np.array(layer) / 255 if smooth else np.array(layer) > 127
    return (image * (1 - cover) + cover * np.reshape(ink, (-1, 1, 1))).round().astype(image.dtype).squeeze()


def rotated(image, fill):
    return ndimage.rotate(image, 25, order=1, cval=fill)


def speck(image, radius, value, places=((81, 94),)):
    return np.where(np.min([distance(*place) for place in places], axis=0) < radius, value, image).astype(image.dtype)


def mended(image):
    return remove_artefacts(image[None]).pixels[0]


FIELD, BLANK, SPARSE = field(), field([]), field(PLACES[8:10])
NARROW, BYTES, FLOATS = FIELD + 33_000, (FIELD // 5).astype(np.uint8), FIELD / np.float32(4095)
BRIGHT_FIELD = (230 - FIELD // 8).astype(np.uint8)
SUBTRACTED = (FIELD.astype(int) - 150).clip(0).astype(np.uint16)
VOLUME = np.stack([field(seed=seed)[40:140, :120] for seed in range(8)])
GAPS = [(row + 21, column + 21) for row, column in PLACES[:5]]

STUCK = {
    "hot pixels": (FIELD, scattered(FIELD, 150, 65535)),
    "hot pixels of many values": (FIELD, scattered(FIELD, 100, np.linspace(4000, 65535, 100))),
    "hot clusters": (FIELD, scattered(FIELD, 30, 65535, side=2)),
    "one hot pixel": (FIELD, scattered(FIELD, 1, 65535)),
    "hot floats": (FLOATS, scattered(FLOATS, 150, 1e6)),
    "hot pixels, 8 bits": (BYTES // 5, scattered(BYTES // 5, 150, 255)),
    "hot pixels, blank": (BLANK, scattered(BLANK, 150, 4095)),
    "hot pixels, sparse": (SPARSE, scattered(SPARSE, 150, 65535)),
    "hot pixels, background of 0": (SUBTRACTED, scattered(SUBTRACTED, 150, 65535)),
    "hot pixels, volume": (VOLUME, scattered(VOLUME, 30, 65535)),
    "dead pixels": (NARROW, scattered(NARROW, 150, 0)),
}
LEFT_IN = {
    "dead patch": (NARROW, speck(NARROW, 6, 0)),
    "saturated speck": (FIELD, speck(FIELD, 8, 65535)),
    "small specks": (FIELD, speck(FIELD, 3, 8000, GAPS)),
    "smooth speck": (FIELD, (FIELD + 40_000 * np.exp(-(distance(25, 200) ** 2) / 32)).astype(np.uint16)),
    "scale bar, 16 bits": (FIELD, stamped(FIELD, 65535)),
    "scale bar, 12 bits": (FIELD, stamped(FIELD, 4095)),
    "scale bar, 8 bits": (BYTES, stamped(BYTES, 255)),
    "scale bar, twice as bright": (FIELD, stamped(FIELD, 2000)),
    "scale bar, 12-bit bright field": (1300 - FIELD, stamped(1300 - FIELD, 4095, smooth=True)),
    "scale bar, background of 0": (SUBTRACTED, stamped(SUBTRACTED, 4095)),
    "bar alone": (BYTES, stamped(BYTES, 255, text=False)),
    "text alone": (BYTES, stamped(BYTES, 255, bar=False)),
    "smoothed text": (BYTES, stamped(BYTES, 255, smooth=True)),
    "black text": (BRIGHT_FIELD, stamped(BRIGHT_FIELD, 0, smooth=True)),
}


@pytest.mark.parametrize("name", STUCK)
def test_hot_and_dead_pixels_are_replaced(name):
    clean, blemished = STUCK[name]
    before = blemished.copy()
    low, high, noise = levels_of(clean[None])
    error = np.abs(mended(blemished).astype(float) - clean) / max(high - low, 50 * noise)
    assert error.max() < 0.6 and np.count_nonzero(error > 0.25) < 10
    np.testing.assert_array_equal(blemished, before)


def seen(image):
    """The offset and unit with which the network would see an image."""
    return offset_and_unit(mended(image[within_padding(image[None])])[None], Normalisation(noise_floor=50))


@pytest.mark.parametrize("name", LEFT_IN)
def test_a_bar_or_speck_does_not_throw_the_normalisation(name):
    (offset, unit), (found_offset, found_unit) = map(seen, LEFT_IN[name])
    # The range may widen by half on either side, which training's changes of gain cover.
    assert found_offset == pytest.approx(offset, abs=0.5 * unit) and 0.9 < found_unit / unit < 1.5


@pytest.mark.parametrize("ink", [(255, 255, 0), (255, 0, 0), (0, 200, 255), (255, 255, 255)])
def test_a_coloured_overlay_is_no_stain(ink):
    for channels in ([BYTES] * 3, [BYTES * 0, BYTES, BYTES * 0]):
        grey = select_channels(Picture(stamped(np.stack(channels), ink), rgb=True), 1)
        assert np.corrcoef(grey[0, 30:210].ravel(), BYTES[30:210].ravel())[0, 1] > 0.999


MARGINS = {
    "one side": (FIELD, lambda image: np.pad(image, ((0, 0), (60, 0)))),
    "thin": (NARROW, lambda image: np.pad(image, 1)),
    "most of the frame": (NARROW, lambda image: np.pad(image, ((300, 100), (50, 400)))),
    "white": (FIELD, lambda image: np.pad(image, ((0, 40), (0, 0)), constant_values=65535)),
    "white, 8 bits": (BYTES // 3, lambda image: np.pad(image, 30, constant_values=255)),
    "black and white": (NARROW, lambda image: np.pad(np.pad(image, ((0, 0), (0, 40))), (30, 0), constant_values=65535)),
    "bright field": (BRIGHT_FIELD, lambda image: np.pad(image, 40)),
    "blank": (BLANK, lambda image: np.pad(image, 200)),
    "rotated": (NARROW, lambda image: rotated(image, 0)),
    "rotated, white": (FLOATS, lambda image: rotated(image, 1)),
    "stitched": (NARROW, lambda image: np.block([[image, image * 0], [image, image]])),
    "missing tile": (NARROW, lambda image: np.block([[image] * 3, [image, image * 0, image], [image] * 3])),
    "with hot pixels": (NARROW, lambda image: scattered(np.pad(image, 50), 300, 65535)),
    "volume": (VOLUME + 33_000, lambda image: np.pad(image, ((2, 0), (10, 10), (0, 20)))),
}


@pytest.mark.parametrize("name", MARGINS)
def test_a_margin_leaves_the_scaling_as_it_was(name):
    clean, framed = MARGINS[name]
    (offset, unit), (found_offset, found_unit) = seen(clean), seen(framed(clean))
    assert found_offset == pytest.approx(offset, abs=0.05 * unit) and found_unit == pytest.approx(unit, rel=0.15)


def brain():
    inside = np.linalg.norm((np.indices((40, 48, 40)).T - (20, 24, 20)) / (15, 21, 17), axis=-1).T < 1
    return inside * np.random.default_rng(0).normal(600, 60, inside.shape).astype(np.float32)


CLEAN = {
    "nuclei": FIELD,
    "narrow band": NARROW,
    "bright field": BRIGHT_FIELD,
    "volume": VOLUME,
    "blank": BLANK,
    "flat": BLANK * 0,
    "one nucleus": field(PLACES[:1], gain=30_000),
    "saturated nuclei": field(gain=3000).clip(0, 1023),
    "sharp saturated nuclei": field(blur=0).clip(0, 255).astype(np.uint8),
    "dividing nucleus": FIELD + field([(25, 100)], gain=6000, noise=0) - 120,
    "foci in nuclei": speck(FIELD, 2, 6000, PLACES[:4]),
    "spots as small as a lens draws": BLANK + ndimage.gaussian_filter(scattered(BLANK * 0, 40, 9000), 0.7),
    "background of 0": SUBTRACTED,
    "masked nuclei": FIELD * (FIELD > 400),
    "drawn discs": field(blur=0, noise=0),
    "drawn rectangles": ((ROWS % 64 < 8) & (COLUMNS % 80 < 50)).astype(np.uint8) * 255,
    "one drawn square": np.pad(np.full((80, 80), 200, np.uint8), 40),
    "skull-stripped MRI": brain(),
    "tiny": FIELD[:3, :2],
}


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_image_is_left_alone(name):
    pixels = CLEAN[name][None]
    cleaned, notes = remove_artefacts(pixels)
    assert cleaned is pixels and not notes


def test_the_levels_of_an_ordinary_image_are_its_percentiles_and_noise():
    low, high, noise = levels_of(FIELD[None])
    assert (low, high) == pytest.approx(np.percentile(FIELD, (1, 99.9))) and noise == pytest.approx(6, rel=0.3)


@pytest.mark.parametrize("name", ["saturated nuclei", "sharp saturated nuclei", "masked nuclei", "background of 0"])
def test_saturated_objects_and_a_background_of_0_set_the_levels(name):
    assert levels_of(CLEAN[name][None])[:2] == pytest.approx(np.percentile(CLEAN[name], (1, 99.9)))


def test_one_nucleus_sets_the_levels_of_a_large_empty_field():
    large = np.tile(BLANK, (4, 4))
    large[:256, :320] = one = field(PLACES[:1])
    assert levels_of(large[None]).high == pytest.approx(one[PLACES[0]], rel=0.05)


@pytest.mark.parametrize("gain", [5000, 12_000, 60_000])
def test_one_bright_nucleus_does_not_dim_the_others(gain):
    dividing = FIELD + field([(25, 100)], gain=gain, noise=0) - 120
    assert levels_of(dividing[None]).high == pytest.approx(levels_of(FIELD[None]).high, rel=0.05)


def test_a_haze_is_not_taken_for_the_objects():
    hazy = field(PLACES[8:9], gain=8000) + 300 * np.exp(-(distance(128, 160) ** 2) / 20_000)
    assert levels_of(hazy[None]).high > 5000


def test_z_scores_do_not_hang_on_hot_pixels():
    method = Normalisation(method="zscore")
    found = offset_and_unit(mended(scattered(FIELD, 150, 65535))[None], method)
    assert found == pytest.approx(offset_and_unit(FIELD[None], method), rel=0.01)


@pytest.mark.parametrize(("factor", "dtype"), [(1, "u2"), (16, "u2"), (257, "u2"), (1 / 255, "f4"), (1, "f8")])
def test_a_photo_has_the_same_range_at_any_bit_depth(factor, dtype):
    photo = (BYTES[None].astype(float) * factor).astype(dtype)
    assert photo_range(photo) == photo_range(scattered(photo, 20, 65535)) == (0, pytest.approx(255 * factor))


def test_a_photo_from_a_12_bit_camera_or_in_a_narrow_band():
    assert photo_range(FIELD[None] * 3) == (0, 4095)
    assert photo_range(NARROW[None]) == pytest.approx((33_100, 1000), rel=0.03)


def merge(red, green, blue, rgb=True):
    return Picture((np.stack([red, green, blue]) // 5).astype(np.uint8), rgb=rgb)


def as_jpeg(picture):
    file = io.BytesIO()
    Image.fromarray(np.moveaxis(picture.pixels, 0, -1)).save(file, "JPEG", quality=85)
    return Picture(np.moveaxis(np.array(Image.open(file)), -1, 0), rgb=True)


CYTOPLASM, OTHER_STAIN = field(blur=9, seed=1), field(GAPS, seed=2)


@pytest.mark.parametrize("rgb", [True, False])
@pytest.mark.parametrize("others", [(OTHER_STAIN, CYTOPLASM), (BLANK * 0, CYTOPLASM), (OTHER_STAIN // 4, BLANK)])
def test_a_merge_of_stains_needs_a_channel_or_a_model_that_blends(others, rgb):
    picture = merge(*others, FIELD, rgb)
    with pytest.raises(api.UserError, match="--channel"):
        select_channels(picture, 1)
    np.testing.assert_array_equal(select_channels(picture, 1, [3]), BYTES[None])
    np.testing.assert_allclose(select_channels(picture, 1, blend=True)[0], picture.pixels.mean(axis=0), rtol=1e-6)
    assert select_channels(picture, 3) is picture.pixels


@pytest.mark.parametrize("rgb", [True, False])
def test_one_stain_needs_no_channel(rgb):
    for others in ((FIELD * 0, FIELD * 0), (BLANK, field([], seed=1)), (FIELD, FIELD)):
        np.testing.assert_array_equal(select_channels(merge(*others, FIELD, rgb), 1), BYTES[None])
    cyan, azure = merge(FIELD * 0, FIELD, FIELD, rgb), merge(FIELD // 9, FIELD // 2, FIELD, rgb)
    for picture in (cyan, azure, as_jpeg(cyan), as_jpeg(merge(FIELD * 0, FIELD * 0, FIELD))):
        assert np.corrcoef(select_channels(picture, 1).ravel(), FIELD.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("rgb", [True, False])
def test_true_colour_turns_grey(rgb):
    histology = merge(1270 - FIELD, 1270 - CYTOPLASM, 1270 - OTHER_STAIN // 2, rgb)
    np.testing.assert_allclose(select_channels(histology, 1)[0], histology.pixels.mean(axis=0), rtol=1e-6)


@pytest.mark.slow
def test_the_shipped_model_counts_through_several_artefacts_at_once():
    image = scattered(np.pad(stamped(FIELD, 4095), ((0, 40), (70, 0))), 200, 65535)
    result = api.segment(image, "nuclei")
    assert (result.count, result.flags) == (len(PLACES), [])
    assert REPLACED in result.notes


@pytest.mark.slow
def test_a_nucleus_thirty_times_as_bright_as_the_others_is_counted():
    result = api.segment(FIELD + field([(25, 100)], gain=30_000, noise=0) - 120, "nuclei")
    assert result.count == len(PLACES) + 1 and result.labels[25, 100]


@pytest.mark.parametrize("seed", range(4))
def test_dark_objects_with_sharp_edges_are_no_margin(seed):
    _, labels = cells(seed)
    grey = np.choose(np.where(labels > 0, labels % 2 + 1, 0), [100, 200, 30])
    image = (grey + np.random.default_rng(seed).normal(0, 3, grey.shape)).astype(np.uint8)
    assert levels_of(image[None]).low == pytest.approx(30, abs=6)
