"""Display tables, colour models, transparency and arrays."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from monai_multipath.io.annotations.masks import read_mask
from monai_multipath.io.images.files import read_image
from monai_multipath.io.images.picture import from_array, turn_upright
from monai_multipath.utils.errors import UserError

RANDOM = np.random.default_rng(0)
SMOOTH = ndimage.gaussian_filter(RANDOM.random((3, 48, 64)), (0, 5, 5))
COLOURS = np.rint((SMOOTH - SMOOTH.min()) / np.ptp(SMOOTH) * 255).astype(np.uint8)
PHOTO = Image.fromarray(np.moveaxis(COLOURS, 0, -1))
GREY = COLOURS[0]
IDS = np.zeros((20, 30), np.uint8)
IDS[2:8, 3:9], IDS[10:18, 15:27] = 1, 2
RAMP = np.arange(256, dtype=np.uint8)
TABLES = {
    "blue": np.stack([0 * RAMP, 0 * RAMP, RAMP]),
    "inverted": np.stack([~RAMP] * 3),
    "all hues": np.array(Image.fromarray(np.dstack([RAMP, RAMP | 255, RAMP | 255]), "HSV").convert("RGB"))[0].T,
    "random": RANDOM.integers(0, 256, (3, 256), np.uint8),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("stored", [GREY, np.stack([GREY, GREY // 2])])
def test_an_imagej_lookup_table_leaves_the_stored_values(tmp_path, table, stored):
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, colormap=TABLES[table].astype(np.uint16) * 256)
    picture = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(picture.pixels.squeeze(), stored)
    assert not picture.rgb


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_an_inverted_imagej_table_leaves_the_stored_values(tmp_path, dtype):
    saved = {"photometric": "miniswhite", "description": "ImageJ=1.53t\n", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", GREY.astype(dtype), **saved)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels[0], GREY)


@pytest.mark.parametrize("colours", [16, 256])
@pytest.mark.parametrize("description", ["", "ImageJ=1.53t\n"])
def test_a_photo_reduced_to_a_palette_keeps_its_colours(tmp_path, colours, description):
    reduced = PHOTO.quantize(colours)
    reduced.save(tmp_path / "a.tif", description=description)
    np.testing.assert_array_equal(np.moveaxis(read_image(tmp_path / "a.tif").pixels, 0, -1), reduced.convert("RGB"))


@pytest.mark.parametrize("as_labels", [False, True])
def test_one_bit_files_give_the_objects_whoever_wrote_them(tmp_path, as_labels):
    mask = IDS > 0
    tifffile.imwrite(tmp_path / "fax.tif", ~mask, photometric="miniswhite", software=False, metadata=None)
    tifffile.imwrite(tmp_path / "meant.tif", ~mask, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "default.tif", mask)
    Image.fromarray(mask).save(tmp_path / "pillow.tif", compression="group4")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(path, as_labels).pixels[0], mask, path.name)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("mode", "compression"), [("YCbCr", None), ("YCbCr", "jpeg"), ("LAB", None)])
def test_other_colour_spaces_become_rgb(tmp_path, mode, compression, orientation):
    PHOTO.convert(mode).save(tmp_path / "a.tif", compression=compression, tiffinfo={274: orientation})
    picture = read_image(tmp_path / "a.tif")
    assert picture.rgb and picture.orientation == orientation
    assert np.abs(picture.pixels.astype(int) - turn_upright(COLOURS, orientation)).mean() < 2.5


def test_a_ten_bit_heic_keeps_its_depth():
    ramp = np.repeat(np.arange(1024, dtype=np.uint16).reshape(16, 64, 1) * 64, 3, axis=-1)
    pixels = read_image(Path(__file__).parent / "data/heic/ramp-10-bit.heic").pixels
    assert len(np.unique(pixels)) > 800 and np.abs(np.moveaxis(pixels, 0, -1).astype(int) - ramp).max() <= 128


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(("painted", "behind"), [(255, 255), (0, 0), (0, 255), (90, 200)])
def test_a_mask_is_background_where_it_is_transparent(tmp_path, suffix, painted, behind):
    colour = np.where(IDS > 0, painted, behind).astype(np.uint8)
    layer = Image.fromarray(np.dstack([colour, colour, colour, (IDS > 0) * np.uint8(255)]))
    layer.save(tmp_path / f"a.{suffix}", lossless=True, exact=True)
    np.testing.assert_array_equal(read_mask(tmp_path / f"a.{suffix}").pixels[0] > 0, IDS > 0)


def test_transparency_keeps_ids_apart(tmp_path):
    on_white = np.where(IDS > 0, IDS, 255).astype(np.uint8)
    Image.fromarray(on_white).save(tmp_path / "key.png", transparency=255)
    Image.fromarray(on_white.astype(np.uint16)).save(tmp_path / "deep key.png", transparency=255)
    Image.fromarray(np.dstack([on_white, (IDS > 0) * np.uint8(128)])).save(tmp_path / "overlay.png")
    Image.fromarray(np.dstack([IDS | 255, IDS])).save(tmp_path / "ids in alpha.png")
    Image.fromarray(np.dstack([IDS, IDS | 255])).save(tmp_path / "opaque.png")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_mask(path).pixels[0], IDS, path.name)
    palette = Image.fromarray((IDS + 2) % 3)
    palette.putpalette([255, 0, 0, 0, 255, 0, 9, 9, 9])
    palette.save(tmp_path / "palette.png", transparency=2)
    ids = read_mask(tmp_path / "palette.png").pixels[0]
    assert np.array_equal(ids > 0, IDS > 0) and len(np.unique(ids)) == 3


def test_an_animation_is_refused(tmp_path):
    PHOTO.save(tmp_path / "a.png", save_all=True, append_images=[PHOTO.rotate(180)])
    with pytest.raises(UserError, match="animation"):
        read_image(tmp_path / "a.png")


def test_only_eight_bit_channels_that_come_last_are_a_colour_photo():
    last = np.moveaxis(COLOURS, 0, -1)
    arrays = [last, np.dstack([last, GREY | 255]), COLOURS, last.astype(np.uint16), last.astype(np.float32)]
    pictures = [from_array(array, 2) for array in arrays]
    assert [picture.rgb for picture in pictures] == [True, True, False, False, False]
    for picture in pictures:
        np.testing.assert_array_equal(picture.pixels, COLOURS)


def test_reading_leaves_pillow_alone_and_loads_no_library_it_does_not_need(tmp_path):
    PHOTO.save(tmp_path / "a.jpg")
    script = f"""
import pathlib, sys
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS = 100
from monai_multipath.io.images.folders import find_images
from monai_multipath.io.images.files import read_image
assert read_image(find_images([pathlib.Path({str(tmp_path)!r})])["a.jpg"]).shape == (48, 64)
assert Image.MAX_IMAGE_PIXELS == limit
loaded = {{"nibabel", "SimpleITK", "pydicom", "nrrd", "pi_heif", "torch"}} & set(sys.modules)
assert not loaded, loaded
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
