"""CZI, ND2, LIF and OME-Zarr."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from microscope_writers import write_group, write_lif, write_nd2, write_zarr

from monai_multipath.io.images.files import ImageSource, files_of, frames_in, label_file_name, read_image
from monai_multipath.io.images.folders import find_images, visible_files
from monai_multipath.utils.errors import UserError

CZI = Path(__file__).parent / "data/czi"
FORMATS = ["czi", "nd2", "lif", "0.4", "0.5"]
VERSIONS = FORMATS[-2:]


def ramp(*shape):
    return (np.arange(np.prod(shape)).reshape(shape) * 37 % 60_000).astype(np.uint16)


SCENES = ramp(2, 3, 2, 2, 6, 8)  # Scenes, time, channels, depth.
PLANE = SCENES[0, 0, 0, 0]
PHOTO = (ramp(10, 14, 3) % 251).astype(np.uint8)


def write_scenes(folder, kind):
    if kind == "czi":  # Its three frames are uncompressed, in zstd, and in zstd with split bytes.
        return Path(shutil.copy(CZI / "scenes.czi", folder / "a.czi"))
    if kind == "nd2":
        return write_nd2(folder / "a.nd2", SCENES.transpose(1, 0, 3, 4, 5, 2), "TPZ", ["DAPI", "GFP"], width=0.25)
    if kind == "lif":  # The two images have the same name.
        return write_lif(folder / "a.lif", ("TCZYX", SCENES[0]), ("ZTCYX", SCENES[1].transpose(2, 0, 1, 3, 4)))
    write_group(folder / "a.zarr", kind, {"bioformats2raw.layout": 3})
    for number, scene in enumerate(SCENES):
        write_zarr(folder / f"a.zarr/{number}", kind, scene, "tczyx", [{"label": "DAPI"}, {"label": "GFP"}])
    return folder / "a.zarr"


def read_all(path):
    return [[read_image(frame) for frame in frames_in(scene)] for scene in find_images([path]).values()]


@pytest.mark.parametrize("kind", FORMATS)
def test_scenes_frames_channels_and_sizes(tmp_path, kind):
    path = write_scenes(tmp_path, kind)
    os.utime(path, (0, 0))
    found = find_images([tmp_path])
    assert list(found) == list(find_images([path])) == [f"{path.name}#1", f"{path.name}#2"]
    assert {label_file_name(name, 3)[-4:] for name in (*found, path.name)} == {".tif"}
    with ThreadPoolExecutor(3) as pool:
        pictures = list(pool.map(read_image, [frame for scene in found.values() for frame in frames_in(scene)]))
    np.testing.assert_array_equal([picture.pixels for picture in pictures], SCENES.reshape(6, 2, 2, 6, 8))
    seconds = {"czi": [None] * 3, "nd2": [0, 2, 4]}.get(kind, [0, 90, 180])
    assert [picture.seconds for picture in pictures] == pytest.approx(seconds * 2)
    for picture in pictures:
        assert picture.spacing == pytest.approx((2, 0.25 if kind == "nd2" else 0.5, 0.25))
        assert picture.channel_names == ("DAPI", "Green" if kind == "lif" else "GFP")
        assert (picture.unit, picture.rgb, picture.depth_is_stated) == ("um", False, True)
    for source, cause in ((path, "2 separate images"), (ImageSource(path, 1), "time series of 3 frames")):
        with pytest.raises(UserError, match=cause):
            read_image(source)


@pytest.mark.parametrize("kind", FORMATS)
def test_the_limit_is_checked_before_decoding(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("monai_multipath.io.images.picture.PIXEL_LIMIT", 95)
    monkeypatch.delattr("monai_multipath.io.images.scenes.decode_part")
    with pytest.raises(UserError, match="at 2 x 6 x 8 it is past the limit"):
        read_image(ImageSource(write_scenes(tmp_path, kind), 1, 1))


@pytest.mark.parametrize(("kind", "library"), [("czi", "czifile"), ("nd2", "nd2"), ("lif", "liffile"), ("0.5", "zarr")])
def test_without_the_extra_the_message_gives_the_command(tmp_path, monkeypatch, kind, library):
    path = write_scenes(tmp_path, kind)
    monkeypatch.setitem(sys.modules, library, None)
    reader = path.suffix[1:].replace("zarr", "ome_zarr")
    monkeypatch.delitem(sys.modules, f"monai_multipath.io.images.{reader}", raising=False)
    (source,) = find_images([tmp_path]).values()
    with pytest.raises(UserError, match=r'run pip install "\.\[microscopes\]"'):
        read_image(source)


@pytest.mark.parametrize("kind", FORMATS[:3])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kind):
    path = write_scenes(tmp_path, kind)
    os.truncate(path, path.stat().st_size - 600)
    with pytest.raises(UserError, match="cut short"):
        read_all(path)


def test_colour_is_red_green_and_blue(tmp_path):
    shown = [{"color": colour} for colour in ("FF0000", "00FF00", "0000FF")]
    write_nd2(tmp_path / "a.nd2", PHOTO[..., ::-1], "", ["Camera"], compressed=True)
    write_lif(tmp_path / "a.lif", ("YXS", PHOTO[..., ::-1]))
    write_zarr(tmp_path / "a.zarr", "0.4", np.moveaxis(PHOTO, -1, 0), "cyx", shown)
    for picture in map(read_image, tmp_path.iterdir()):
        np.testing.assert_array_equal(np.moveaxis(picture.pixels, 0, -1), PHOTO)
        assert picture.rgb and not picture.channel_names
    assert read_image(tmp_path / "a.nd2").unit == ""  # It was never calibrated.
    stains = [channel | {"label": name} for channel, name in zip(shown, ("RFP", "GFP", "DAPI"), strict=True)]
    assert not read_image(write_zarr(tmp_path / "b.zarr", "0.4", np.moveaxis(PHOTO, -1, 0), "cyx", stains)).rgb


def test_a_czi_mosaic_is_joined():
    """The first of its three tiles is black where the second overlaps it, and the fourth corner has no tile."""
    picture, expected = read_image(CZI / "mosaic.czi"), PHOTO.copy()
    expected[6:, 8:] = 0
    np.testing.assert_array_equal(np.moveaxis(picture.pixels, 0, -1), expected)
    assert picture.rgb and picture.unit == ""


def test_lif_tiles_are_scenes_with_their_own_time_stamps(tmp_path):
    film = SCENES[:, :, 0, 0]
    path = write_lif(tmp_path / "a.lif", ("TMYX", film.swapaxes(0, 1)), stamps=[0, 1, 10, 12, 30, 35])
    tiles = read_all(path)
    np.testing.assert_array_equal([[picture.pixels[0] for picture in tile] for tile in tiles], film)
    assert [[picture.seconds for picture in tile] for tile in tiles] == [[0, 10, 30], [0, 11, 34]]


@pytest.mark.parametrize("compressed", [False, True])
def test_a_stopped_nd2_film_gives_no_black_frames_but_its_own(tmp_path, compressed):
    path = write_nd2(tmp_path / "a.nd2", np.zeros((3, 6, 8, 1), np.uint8), "T", ["a"], compressed=compressed, missing=1)
    assert read_image(ImageSource(path, frame=2)).shape == (6, 8)
    with pytest.raises(UserError, match="planes are missing"):
        read_image(ImageSource(path, frame=3))


def test_other_axes_are_refused_by_name(tmp_path):
    planes = SCENES[0, :, 0, 0]
    (tmp_path / "a.czi").write_bytes((CZI / "scenes.czi").read_bytes().replace(b"Z\0\0\0", b"H\0\0\0"))
    for path, cause in (
        (tmp_path / "a.czi", "2 phases"),
        (write_nd2(tmp_path / "a.nd2", planes[..., None], "U", ["a"]), "3 steps of a custom loop"),
        (write_lif(tmp_path / "a.lif", ("WYX", planes)), "3 emission wavelengths"),
        (write_lif(tmp_path / "b.lif", ("TX", PLANE)), "line scan"),
        (write_zarr(tmp_path / "a.zarr", "0.5", planes, ["angle", "y", "x"]), "3 steps along 'angle'"),
    ):
        assert frames_in(ImageSource(path, 1), depth_is_time=True) == [ImageSource(path, 1)]
        with pytest.raises(UserError, match=cause):
            read_image(ImageSource(path, 1))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_plate_has_a_scene_for_each_field(tmp_path, version):
    wells = [{"path": f"{'AB'[row]}/1", "rowIndex": row, "columnIndex": 0} for row in (1, 0)]
    write_group(tmp_path / "plate", version, {"plate": {"wells": wells}, "bioformats2raw.layout": 3})
    for row, fields in zip("AB", SCENES[:, :, 0, 0], strict=True):
        write_group(tmp_path / f"plate/{row}/1", version, {"well": {"images": [{"path": name} for name in "012"]}})
        for number, field in enumerate(fields):
            write_zarr(tmp_path / f"plate/{row}/1/{number}", version, field)
    assert list(find_images([tmp_path])) == [f"plate.zarr#{row}1-{field}" for row in "AB" for field in "123"]
    np.testing.assert_array_equal(
        [field.pixels[0] for (field,) in read_all(tmp_path)], SCENES[:, :, 0, 0].reshape(6, 6, 8)
    )
    assert len(read_all(tmp_path / "plate/B/1")) == 3 and not list(visible_files(tmp_path))


def test_a_group_of_zarr_images_is_a_folder_and_a_damaged_one_is_reported(tmp_path):
    write_group(tmp_path / "all.zarr", "0.4", {})
    write_zarr(tmp_path / "all.zarr/raw", "0.4", PLANE)
    (tmp_path / "copy.zarr/0").mkdir(parents=True)
    found = find_images([tmp_path])
    assert list(found) == ["all.zarr/raw.zarr", "copy.zarr"]
    with pytest.raises(UserError, match="hidden files"):
        read_image(found["copy.zarr"])


def test_a_zarr_is_hashed_with_its_metadata_and_read_anew_when_it_changes(tmp_path):
    path = tmp_path / "a.zarr"
    for pixels in (PLANE, PLANE.T):
        shutil.rmtree(path, ignore_errors=True)
        np.testing.assert_array_equal(read_image(write_zarr(path, "0.4", pixels)).pixels[0], pixels)
    (path / ".DS_Store").touch()
    names = [file.relative_to(path).as_posix() for file in files_of(path)]
    assert names == [".zattrs", ".zgroup", "0/.zarray", "0/.zattrs", "0/0.0"]


@pytest.mark.parametrize(("version", "options"), [("0.4", {}), ("0.5", {}), ("0.5", {"shards": (12, 16)})])
def test_a_zarr_gives_only_its_own_pixels(tmp_path, version, options):
    other = write_zarr(tmp_path / "other.zarr", version, PLANE, **options)
    levels = ["../other.zarr/0", str(other / "0"), (other / "0").as_uri()]
    paths = [write_zarr(tmp_path / f"{n}.zarr", version, PLANE, level=level) for n, level in enumerate(levels)]
    write_group(tmp_path / "plate.zarr", version, {"plate": {"wells": [{"path": "../other.zarr"}]}})
    linked, chunk = (
        write_zarr(tmp_path / "link.zarr", version, PLANE, **options),
        "0/0.0" if version == "0.4" else "0/c/0/0",
    )
    (linked / chunk).unlink()
    (linked / chunk).symlink_to(other / chunk)
    for path in (*paths, tmp_path / "plate.zarr", linked):
        with pytest.raises(UserError, match="not a file in its own folder"):
            read_image(path)
    assert linked / chunk not in files_of(linked)
    (tmp_path / "whole.zarr").symlink_to(other)
    np.testing.assert_array_equal(read_image(tmp_path / "whole.zarr").pixels[0], PLANE)


def test_a_codec_that_could_run_code_is_refused(tmp_path):
    header = write_zarr(tmp_path / "a.zarr", "0.4", PLANE) / "0/.zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"compressor": {"id": "pickle"}}))
    with pytest.raises(UserError, match="compression, pickle"):
        read_image(tmp_path / "a.zarr")


def test_a_lif_that_refers_to_other_files_is_refused(tmp_path):
    write_lif(tmp_path / "other.lif", ("YX", PLANE))
    with pytest.raises(UserError, match="other files"):
        read_image(write_lif(tmp_path / "a.lif", children='<Reference File="other.lif"/>'))
