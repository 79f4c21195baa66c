"""Reading films frame by frame, and writing their labels."""

import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image
from test_finding_images import OME as HEADER
from test_finding_images import PLANES, ome_image, write_micro_manager, write_ome, write_pages

from monai_multipath.io.images import headers, tiff_scenes
from monai_multipath.io.images.files import ImageSource, files_of, frames_in, read_image, sources_in, write_label_stack
from monai_multipath.io.images.picture import Picture
from monai_multipath.io.images.scenes import affine_of
from monai_multipath.utils.errors import UserError

FILM = np.random.default_rng(0).integers(0, 60_000, (5, 3, 2, 7, 10), np.uint16)  # Time, depth, channels.
IMAGEJ = {"axes": "TZCYX", "unit": "um", "spacing": 2, "finterval": 1.5, "tunit": "min", "Labels": ["DAPI", "GFP"] * 15}
OME = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2, "Channel": {"Name": ["DAPI", "GFP"]}}


def read_frames(path, depth_is_time=False):
    return [read_image(frame) for frame in frames_in(ImageSource(path), depth_is_time)]


def assert_is_the_film(pictures, seconds=(0, 90, 180, 270, 360)):
    np.testing.assert_array_equal([picture.pixels for picture in pictures], FILM.swapaxes(1, 2))
    assert [picture.seconds for picture in pictures] == pytest.approx(seconds)
    for picture in pictures:
        assert picture.spacing == pytest.approx((2, 0.5, 0.25))
        assert (picture.unit, picture.channel_names, picture.depth_is_stated) == ("um", ("DAPI", "GFP"), True)


@pytest.mark.parametrize("options", [{}, {"truncate": True, "byteorder": ">"}, {"compression": "zlib"}])
def test_imagej_film(tmp_path, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, FILM, imagej=True, resolution=(4, 2), metadata=IMAGEJ, **options)
    assert sources_in(path) == [ImageSource(path)]
    assert_is_the_film(read_frames(path))
    assert_is_the_film(read_frames(path, depth_is_time=True))
    for frame, cause in ((None, "time series of 5 frames"), (0, "no frame 0"), (6, "frame 6 of .*from 1 to 5")):
        with pytest.raises(UserError, match=cause):
            read_image(ImageSource(path, frame=frame))


@pytest.mark.parametrize("axes", ["TZCYX", "CZTYX", "ZTCYX"])
def test_ome_film_in_any_order(tmp_path, axes):
    metadata = OME | {"axes": axes, "TimeIncrement": 90_000, "TimeIncrementUnit": "ms"}
    pixels = FILM.transpose(["TZCYX".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, photometric="minisblack", metadata=metadata)
    assert_is_the_film(read_frames(tmp_path / "a.ome.tif"))


def test_each_scene_has_its_own_frames_at_the_times_that_were_measured(tmp_path):
    path, times = tmp_path / "a.ome.tif", [7, 8, 10, 15, 30]
    planes = {"DeltaT": [time + plane / 10 for time in times for plane in range(6)]}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(PLANES[:2], metadata={"axes": "TYX"})
        tiff.write(FILM, metadata=OME | {"axes": "TZCYX", "TimeIncrement": 1, "Plane": planes})
    short, long = ([read_image(frame) for frame in frames_in(scene)] for scene in sources_in(path))
    assert [(picture.seconds, picture.channel_names) for picture in short] == [(None, ())] * 2
    assert_is_the_film(long, [0, 1, 3, 8, 23])


def test_micro_manager_film(tmp_path):
    places = [(channel, 0, time, 0) for time in range(4) for channel in range(2)]
    write_micro_manager(tmp_path / "a.tif", dict(zip(places, PLANES, strict=True)), Interval_ms=500, ChNames=["a", "b"])
    pictures = read_frames(tmp_path / "a.tif")
    np.testing.assert_array_equal([picture.pixels for picture in pictures], PLANES.reshape(4, 2, 24, 32))
    assert [(picture.seconds, picture.channel_names) for picture in pictures[::3]] == [
        (t, ("a", "b")) for t in (0, 1.5)
    ]


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}])
def test_colour_film(tmp_path, options):
    film = PLANES.reshape(4, 16, 32, 3)
    tifffile.imwrite(tmp_path / "a.tif", film, imagej=True, metadata={"axes": "TYXS"}, **options)
    pictures = read_frames(tmp_path / "a.tif")
    np.testing.assert_array_equal([picture.pixels for picture in pictures], np.moveaxis(film, -1, 1))
    assert all(picture.rgb for picture in pictures)


def test_the_planes_of_a_stack_are_frames_on_request(tmp_path):
    tifffile.imwrite(tmp_path / "shaped.tif", PLANES)
    write_pages(tmp_path / "loop.tif", PLANES)
    first, *others = map(Image.fromarray, PLANES)
    first.save(tmp_path / "pillow.tif", save_all=True, append_images=others, compression="tiff_lzw")
    slices = "ImageJ=1.54f\nimages=8\nslices=8\nloop=false\n"
    tifffile.imwrite(tmp_path / "slices.tif", PLANES, description=slices, metadata=None)
    tifffile.imwrite(tmp_path / "stated 1.tif", PLANES, description=f"{slices}spacing=2\n", metadata=None)
    tifffile.imwrite(tmp_path / "stated 2.tif", PLANES, ome=True, metadata={"axes": "ZYX"})
    for path in tmp_path.iterdir():
        assert [picture.depth_is_stated for picture in read_frames(path)] == [path.name.startswith("stated")]
        pictures = read_frames(path, depth_is_time=True)
        np.testing.assert_array_equal([picture.pixels for picture in pictures], PLANES[:, None])
        assert {picture.seconds for picture in pictures} == {None}
    assert len(read_frames(write_pages(tmp_path / "short.tif", PLANES[:2]), depth_is_time=True)) == 2


def test_single_images_and_bad_files_have_no_frames(tmp_path):
    tifffile.imwrite(tmp_path / "plane.tif", PLANES[0])
    Image.fromarray(PLANES[0]).save(tmp_path / "plane.png")
    tifffile.imwrite(tmp_path / "cut.tif", PLANES, imagej=True, metadata={"axes": "TYX"})
    os.truncate(tmp_path / "cut.tif", 3000)
    for path in (*tmp_path.iterdir(), tmp_path / "missing.tif"):
        assert frames_in(ImageSource(path), depth_is_time=True) == [ImageSource(path)]
        with pytest.raises(UserError, match="Cannot read frame 2 of"):
            read_image(ImageSource(path, frame=2))


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "compression": "zlib"}, {"ome": True}])
def test_a_long_film_is_parsed_once_and_never_held_whole(tmp_path, monkeypatch, options):
    path, film = tmp_path / "a.tif", np.broadcast_to(np.arange(100, dtype=np.uint16)[:, None, None], (100, 200, 200))
    tifffile.imwrite(path, film, metadata={"axes": "TYX"}, **options)
    time.sleep(2 * headers.TICK)  # The header of a newer file is not kept.
    parsed, list_scenes = [], tiff_scenes.list_scenes
    monkeypatch.setattr(tiff_scenes, "list_scenes", lambda tiff: parsed.append(1) or list_scenes(tiff))
    monkeypatch.setattr("monai_multipath.io.images.picture.PIXEL_LIMIT", film[0].size)
    frames = frames_in(ImageSource(path))
    tracemalloc.start()
    with ThreadPoolExecutor(3) as pool:
        means = list(pool.map(lambda frame: read_image(frame).pixels.mean(), frames))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert means == list(range(100)) and len(parsed) == 1 and peak < film.nbytes / 3


def test_a_film_that_changes_is_read_anew(tmp_path):
    path = tmp_path / "a.tif"
    for number, shape in enumerate([(8, 24, 32), (8, 32, 24), (4, 48, 32), (4, 32, 48)]):
        tifffile.imwrite(path, PLANES.reshape(shape), imagej=True, metadata={"axes": "TYX"})
        if number % 2:
            os.utime(path, (number, number))
            time.sleep(2 * headers.TICK)
        np.testing.assert_array_equal([picture.pixels[0] for picture in read_frames(path)], PLANES.reshape(shape))


def test_a_companion_that_changes_is_read_anew_and_a_garbled_interval_does_no_harm(tmp_path):
    path, companion = tmp_path / "a.ome.tif", tmp_path / "a.companion.ome"
    write_ome(path, PLANES[0], "id-a", f'<BinaryOnly MetadataFile="{companion.name}"/>')
    os.utime(path, (0, 0))
    for size in (2, 3):
        sizes = f'PhysicalSizeX="{size}" PhysicalSizeY="{size}" TimeIncrement="1,5" Type='
        companion.write_text(HEADER.format("id", ome_image(1, 1, [(0, 0, 0, "a")]).replace("Type=", sizes)))
        os.utime(companion, (size, size))
        time.sleep(2 * headers.TICK)
        assert read_image(path).spacing == (size, size)


@pytest.mark.parametrize("most", [9, 2**24])
@pytest.mark.parametrize(
    ("spacing", "unit", "plane_unit"),
    [((0.5, 0.25), "mm", ""), ((1, 1), "", ""), ((2, 0.5, 0.25), "um", ""), ((0.25, 0.5, 0.25), "", "um")],
)
def test_a_label_stack_is_a_hyperstack_that_reads_back(tmp_path, most, spacing, unit, plane_unit):
    labels = most - (FILM[:, :, 0] if len(spacing) == 3 else FILM[:, 0, 0]).astype(int) % 9
    like = Picture(labels[:1], affine_of(spacing), unit, plane_unit=plane_unit)
    write_label_stack(tmp_path / "a.tif", iter(labels), 5, like, 2.5, most)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert [tiff.imagej_metadata[key] for key in ("frames", "finterval", "hyperstack")] == [5, 2.5, True]
    pictures = read_frames(tmp_path / "a.tif")
    np.testing.assert_array_equal([picture.pixels[0] for picture in pictures], labels)
    last = pictures[-1]
    assert (last.spacing, last.unit, last.plane_unit, last.seconds) == (spacing, unit, plane_unit, 10)


def test_a_wrong_label_stack_is_not_written(tmp_path):
    like = Picture(PLANES[:1])
    for count, other, most in (
        (7, like, 255),
        (9, like, 255),
        (8, like, 9),
        (8, replace(like, pixels=FILM[0, 0]), 255),
    ):
        with pytest.raises(ValueError, match=r"shorter|more than 7|Each frame"):
            write_label_stack(tmp_path / "a.tif", PLANES, count, other, None, most)
    with pytest.raises(UserError, match="ids up to 16,777,216"):
        write_label_stack(tmp_path / "a.tif", PLANES, 8, like, None, 2**24 + 1)
    assert not list(tmp_path.iterdir())


def test_the_files_of_an_image(tmp_path):
    for name in ("a.mhd", "a.raw", "b.png", ".hidden"):
        (tmp_path / name).touch()
    found = [[file.name for file in files_of(tmp_path / name)] for name in ("a.mhd", "b.png", "")]
    assert found == [["a.mhd", "a.raw"], ["b.png"], ["a.mhd", "a.raw", "b.png"]]
