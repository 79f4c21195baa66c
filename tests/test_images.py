"""The reader and the writer, on files as users bring them."""

import struct
import tempfile
import zlib
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from monai.data import list_data_collate
from PIL import Image, ImageOps
from support import QUICK, cells, cli, finish, save, start

from monai_multipath import api
from monai_multipath.io.annotations.masks import read_mask
from monai_multipath.io.images.files import read_image, write_labels
from monai_multipath.io.images.folders import find_images
from monai_multipath.io.images.picture import Picture
from monai_multipath.transforms import ReadImaged, SaveLabelsd
from monai_multipath.utils.errors import UserError

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (7, 10, 3), np.uint8)
DEEP = RANDOM.integers(33_000, 36_900, (7, 10, 3), np.uint16)
OBLIQUE = np.array([[0, -0.5, 0, 10], [0.8, 0, 0.6, -20], [-0.6, 0, 0.8, 5], [0, 0, 0, 1]]) @ np.diag([1, 1, 3, 1])


def channels_last(path):
    return np.moveaxis(read_image(path).pixels, 0, -1).squeeze()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_orientation_is_applied_as_a_viewer_does(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    path = save(tmp_path / f"a.{suffix}", RGB, exif=exif)
    viewed = save(tmp_path / "viewed.png", RGB, exif=exif) if suffix == "tif" else path
    np.testing.assert_array_equal(channels_last(path), ImageOps.exif_transpose(Image.open(viewed)))


def test_a_path_may_be_given_as_text(tmp_path):
    np.testing.assert_array_equal(channels_last(str(save(tmp_path / "a.png", RGB))), RGB)


@pytest.mark.parametrize("name", ["a.heic", "a.jpg"])
def test_heic_is_read_whatever_its_name(tmp_path, name):
    image = cells(50, (80, 110), pairs=True)[0]
    (tmp_path / name).write_bytes((Path(__file__).parent / "data/heic/cells.heic").read_bytes())
    assert np.abs(channels_last(tmp_path / name)[..., 0].astype(int) - image).mean() < 3


@pytest.mark.parametrize("name", ["RGBA.png", "LA.png", "P.png", "RGBA.tif", "LA.tif", "P.tif", "CMYK.tif", "L.bmp"])
def test_colour_modes_give_what_is_shown(tmp_path, name):
    image = Image.fromarray(RGB).convert(name.split(".")[0])
    shown = image.convert("L" if image.mode in ("L", "LA") else "RGB")
    np.testing.assert_array_equal(channels_last(save(tmp_path / name, image)), shown)


@pytest.mark.parametrize(
    "options",
    [{"compression": c} for c in ("lzw", "zlib", "zstd")] + [{"byteorder": ">"}, {"bigtiff": True}, {"tile": (16, 16)}],
)
@pytest.mark.parametrize("pixels", [DEEP, DEEP[..., 0], DEEP[..., 0] / 7])
def test_tiff_variants_keep_full_depth(tmp_path, options, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    np.testing.assert_array_equal(channels_last(tmp_path / "a.tif"), pixels)


def test_deep_png_planar_and_inverted_tiff(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP))
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(DEEP, -1, 0), photometric="rgb", planarconfig="separate")
    tifffile.imwrite(tmp_path / "b.tif", ~DEEP[..., 0], photometric="miniswhite")
    for name, expected in (("a.png", DEEP), ("a.tif", DEEP), ("b.tif", DEEP[..., 0])):
        np.testing.assert_array_equal(channels_last(tmp_path / name), expected)


def test_axes_and_pixel_size_come_from_the_metadata(tmp_path):
    stack = RANDOM.integers(0, 999, (3, 2, 7, 10), np.uint16)
    imagej = {"axes": "ZCYX", "unit": "um", "spacing": 2}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(4, 2), metadata=imagej)
    ome = {"axes": "CZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite(tmp_path / "b.tif", stack.swapaxes(0, 1), ome=True, photometric="minisblack", metadata=ome)
    for picture in map(read_image, (tmp_path / "a.tif", tmp_path / "b.tif")):
        np.testing.assert_array_equal(picture.pixels, stack.swapaxes(0, 1))
        assert (picture.spacing, picture.unit) == ((2, 0.5, 0.25), "um")
    assert read_image(save(tmp_path / "c.tif", RGB, dpi=(300, 300))).spacing == (1, 1)


def test_unusable_files_are_refused_with_their_cause(tmp_path):
    tifffile.imwrite(tmp_path / "ambiguous.tif", np.zeros((2, 9, 9), np.uint8))
    tifffile.imwrite(tmp_path / "time series.tif", np.zeros((5, 9, 9), np.uint8), imagej=True, metadata={"axes": "TYX"})
    tifffile.imwrite(tmp_path / "NaN.tif", np.full((9, 9), np.nan))
    (tmp_path / "OME-TIFF.czi").write_bytes(b"ZISRAW")
    (tmp_path / "not an image.png").write_text("hello")
    for suffix in ("png", "jpg", "tif"):
        whole = save(tmp_path / f"cut short.{suffix}", cells()[0])
        whole.write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match=f"{path.name}: .*{path.stem}"):
            read_image(path)


def test_huge_images_are_refused_from_the_header_under_a_memory_cap(tmp_path):
    pytest.importorskip("resource")
    for side in (25_000, 90_000):
        header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
        chunks = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (header, b"IDAT")]
        (tmp_path / f"{side}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    with tifffile.TiffFile(save(tmp_path / "a.tif", RGB), mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(60_000)
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    header["vox_offset"] = 352
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(8))
    script = f"""
import pathlib, resource
from monai_multipath.io.images.files import read_image, UserError
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
for path in pathlib.Path({str(tmp_path)!r}).iterdir():
    try: read_image(path)
    except UserError as error: print(error)
"""
    assert finish(start("-c", script)).count("past the limit of 400,000,000 pixels") == 4


@given(
    labels=arrays.arrays(np.uint32, arrays.array_shapes(min_dims=2, max_dims=3, min_side=2, max_side=6)),
    shift=st.sampled_from([0, 14, 24]),
    spacing=st.sampled_from([0.125, 1, 2.5]),
    suffix=st.sampled_from([".tif", ".nii.gz"]),
)
def test_labels_and_pixel_size_survive_a_round_trip(labels, shift, spacing, suffix):
    labels = labels >> shift
    like = Picture(labels[None], np.diag([2 * spacing, spacing, spacing, 1]), "um")
    with tempfile.TemporaryDirectory() as folder:
        write_labels(Path(folder, f"a{suffix}"), labels, like)
        back = read_mask(Path(folder, f"a{suffix}"))
    np.testing.assert_array_equal(back.pixels[0], labels)
    assert back.spacing == pytest.approx(like.spacing) and back.unit == "um"


@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 1), (1, 6, 7)])
def test_nifti_labels_keep_shape_and_geometry(tmp_path, shape):
    stored = RANDOM.integers(0, 9, shape, np.int16)
    nibabel.save(nibabel.Nifti1Image(stored, OBLIQUE), tmp_path / "in.nii.gz")
    picture = read_image(tmp_path / "in.nii.gz")
    assert len(picture.shape) == 3 - (1 in shape)
    write_labels(tmp_path / "out.nii.gz", picture.pixels[0], picture, tmp_path / "in.nii.gz")
    written = nibabel.load(tmp_path / "out.nii.gz")
    np.testing.assert_array_equal(written.dataobj, stored)
    np.testing.assert_allclose(written.affine, OBLIQUE, atol=1e-6)


@pytest.mark.slow
def test_itk_formats_and_dicom_series_keep_geometry(tmp_path):
    stored = RANDOM.integers(0, 9, (5, 6, 7), np.int16)
    nibabel.save(nibabel.Nifti1Image(stored, OBLIQUE), tmp_path / "in.nii.gz")
    for name in ("a.nrrd", "a.mha"):
        SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "in.nii.gz"), tmp_path / name)
    (tmp_path / "scans/series").mkdir(parents=True)
    writer = SimpleITK.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for index in range(7):
        plane = SimpleITK.GetImageFromArray(stored[..., index].T[None])
        plane.SetOrigin([1, 2, 3.0 * index])
        plane.SetSpacing([0.5, 0.5, 3])
        tags = {"0008|0060": "CT", "0020|000d": "1.2", "0020|000e": "1.2.3", "0008|0018": f"1.2.3.{index}"}
        for tag, value in tags.items():
            plane.SetMetaData(tag, value)
        writer.SetFileName(str(tmp_path / f"scans/series/{7 - index}.dcm"))
        writer.Execute(plane)
    for name in ("a.nrrd", "a.mha"):
        picture = read_image(tmp_path / name)
        write_labels(tmp_path / f"out-{name}", picture.pixels[0], picture)
        for each in (picture, read_image(tmp_path / f"out-{name}")):
            np.testing.assert_array_equal(each.pixels[0], stored)
            np.testing.assert_allclose(each.affine, OBLIQUE, atol=1e-5)
    series = read_image(find_images([tmp_path / "scans"])["series"])
    np.testing.assert_array_equal(series.pixels[0], stored)
    np.testing.assert_allclose(series.affine, [[-0.5, 0, 0, -1], [0, -0.5, 0, -2], [0, 0, 3, 0], [0, 0, 0, 1]])

    volumes, masks = zip(*(cells(seed, (26, 26, 26)) for seed in range(2)), strict=True)
    model = api.train_on_arrays(volumes, masks, tmp_path / "run", counting="components", **QUICK)
    inputs = [tmp_path / name for name in ("scans", "a.nrrd", "a.mha")]
    assert cli("predict", *inputs, "--model", model, "--out", tmp_path / "out") == 0
    for name, affine in {"series.nii.gz": series.affine, "a.nrrd": OBLIQUE, "a.mha": OBLIQUE}.items():
        written = read_image(tmp_path / "out/labels" / name)
        assert written.shape == stored.shape
        np.testing.assert_allclose(written.affine, affine, atol=1e-5)


def test_transforms_collate_across_formats_and_refuse_collisions(tmp_path):
    image, labels = cells()
    paths = [save(tmp_path / "01/a.png", image), save(tmp_path / "02/a.png", image), save(tmp_path / "a.tif", image)]
    mask = save(tmp_path / "mask.png", labels * 1000)
    items = [ReadImaged(["image", "label"], "label")({"image": path, "label": mask}) for path in paths]
    batch = list_data_collate(items)
    assert batch["image"].shape == (3, 1, 64, 80) and (batch["image"] == batch["image"][0]).all()
    writer = SaveLabelsd("label", tmp_path / "out")
    writer(items[0])
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/a.png.tif"), labels * 1000)
    with pytest.raises(UserError, match="would replace"):
        writer(items[1])
