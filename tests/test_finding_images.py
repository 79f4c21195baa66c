"""Which images there are in users' folders and files, and whose pixels each one gives."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from monai_multipath.io.images.files import ImageSource, label_file_name, read_image
from monai_multipath.io.images.folders import RESULTS_MARKER, find_images, images_in
from monai_multipath.utils.errors import UserError

PLANES = np.random.default_rng(0).integers(0, 256, (8, 24, 32), np.uint8)
OME = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">{}</OME>'


def assert_images(given, expected):
    found = find_images([given])
    assert list(found) == list(expected)
    for name, pixels in expected.items():
        np.testing.assert_array_equal(read_image(found[name]).pixels.squeeze(), pixels, name)


def write_pages(path, pages, ome=None, **options):
    with tifffile.TiffWriter(path, ome=ome) as tiff:
        for page in pages:
            tiff.write(page, **options)
    return path


def ome_image(channels, depth, blocks):
    """``blocks`` has each plane's channel, depth, page and file."""
    planes = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{page}"><UUID FileName="{file}.ome.tif">id-{file}</UUID></TiffData>'
        for c, z, page, file in blocks
    )
    sizes = f'SizeX="32" SizeY="24" SizeC="{channels}" SizeZ="{depth}" SizeT="1"'
    return f'<Image><Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{planes}</Pixels></Image>'


def write_ome(path, planes, own_id, body):
    tifffile.imwrite(path, planes, photometric="minisblack", metadata=None, description=OME.format(own_id, body))


def test_each_scene_is_an_image_with_its_own_scale(tmp_path):
    path = tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(PLANES[0, :5, :6], metadata={"PhysicalSizeX": 2, "PhysicalSizeY": 2})
        tiff.write(PLANES[1:3], metadata={"axes": "CYX", "PhysicalSizeX": 3, "PhysicalSizeY": 3})
    assert_images(path, {"a.ome.tif#1": PLANES[0, :5, :6], "a.ome.tif#2": PLANES[1:3]})
    assert [read_image(ImageSource(path, scene)).spacing for scene in (1, 2)] == [(2, 2), (3, 3)]
    assert label_file_name("a.ome.tif#2", 3) == "a.ome.tif#2.tif"
    for source, cause in ((path, "holds 2 separate images"), (ImageSource(path, 3), "no scene 3")):
        with pytest.raises(UserError, match=cause):
            read_image(source)


def test_thumbnails_and_pyramid_levels_are_no_scenes(tmp_path):
    image, small = PLANES[0], PLANES[0, ::2, ::2]
    for name, ome in (("marked first.tif", False), ("marked.ome.tif", True)):
        with tifffile.TiffWriter(tmp_path / name, ome=ome) as tiff:
            tiff.write(small, subfiletype=1)
            tiff.write(image)
    with tifffile.TiffWriter(tmp_path / "pyramid.ome.tif") as tiff:
        tiff.write(image, subifds=1)
        tiff.write(small, subfiletype=1)
    write_pages(tmp_path / "unmarked.tif", [image[:4, :4], image], metadata=None)
    assert_images(tmp_path, {path.name: image for path in sorted(tmp_path.iterdir())})


def test_pages_saved_one_by_one_are_a_stack_if_they_are_alike(tmp_path):
    assert_images(write_pages(tmp_path / "a.tif", PLANES), {"a.tif": PLANES})
    unlike = {"b.tif#1": PLANES[0], "b.tif#2": PLANES[1].T}
    assert_images(write_pages(tmp_path / "b.tif", unlike.values()), unlike)
    with pytest.raises(UserError, match="ambiguous"):
        read_image(write_pages(tmp_path / "c.tif", PLANES[:3]))


@pytest.mark.parametrize("header", ["own id", "copied", "renamed", "companion"])
def test_a_file_for_each_channel_gives_its_own_pixels(tmp_path, header):
    body = ome_image(2, 3, [(c, z, 2 - z, f"c{c}") for c in range(2) for z in range(3)])
    if header == "companion":
        (tmp_path / "set.companion.ome").write_text(OME.format("id-set", body))
        body = '<BinaryOnly MetadataFile="set.companion.ome" UUID="id-set"/>'
    stacks = {f"{'new' if header == 'renamed' else 'c'}{c}.ome.tif": PLANES[3 * c : 3 * c + 3] for c in range(2)}
    for channel, (name, stack) in enumerate(stacks.items()):
        write_ome(tmp_path / name, stack[::-1], f"id-c{0 if header == 'copied' else channel}", body)
    assert_images(tmp_path, stacks)


def test_a_file_for_each_field_gives_each_field_once(tmp_path):
    body = "".join(ome_image(2, 1, [(c, 0, c, f"f{field}") for c in range(2)]) for field in range(2))
    for field in range(2):
        write_ome(tmp_path / f"f{field}.ome.tif", PLANES[2 * field : 2 * field + 2], f"id-f{field}", body)
    assert_images(tmp_path, {"f0.ome.tif": PLANES[:2], "f1.ome.tif": PLANES[2:4]})


def test_missing_planes_are_not_filled_in(tmp_path):
    write_ome(tmp_path / "a.ome.tif", PLANES[:2], "id-a", ome_image(1, 3, [(0, z, z, "a") for z in range(3)]))
    with pytest.raises(UserError, match="planes are missing"):
        read_image(tmp_path / "a.ome.tif")


@pytest.mark.parametrize("options", [{"ome": True}, {"imagej": True}, {}, {"compression": "zlib"}])
@pytest.mark.parametrize("kept", [0.3, 0.6])
def test_a_stack_that_is_cut_short_does_not_pass_for_a_smaller_one(tmp_path, options, kept):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PLANES, metadata={"axes": "ZYX"}, **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(UserError, match="cut short"):
        read_image(path)


def write_micro_manager(path, planes, **settings):
    """``planes`` goes from channel, depth, time and position to pixels."""
    summary = {"MicroManagerVersion": "2.0", "Prefix": "run", "Positions": 3, "Frames": 1, "PixelSize_um": 0.5}
    text = json.dumps(summary | settings).encode().ljust(200)
    first = 40 + len(text)
    pages, entries, offset = b"", b"", first
    for number, (place, pixels) in enumerate(planes.items(), start=1):
        start = offset + 2 + 12 * 8 + 4
        end = start + pixels.size + 8
        tags = [(256, 4, 1, 32), (257, 4, 1, 24), (258, 3, 1, 8), (262, 3, 1, 1), (273, 4, 1, start), (278, 4, 1, 24)]
        tags += [(279, 4, 1, pixels.size), (51123, 2, 8, end - 8)]
        pages += struct.pack("<H", 8) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        pages += struct.pack("<I", end if number < len(planes) else 0) + pixels.tobytes() + b'{"a":1}\0'
        entries += struct.pack("<5I", *place, offset)
        offset = end
    head = struct.pack("<9I", first, 54773648, offset, 483765892, 0, 99384722, 0, 2355492, len(text))
    path.write_bytes(b"II*\0" + head + text + pages + struct.pack("<2I", 3453623, len(planes)) + entries)


def test_micro_manager_positions_are_separate_images(tmp_path):
    write_micro_manager(tmp_path / "run_MMStack_0.tif", {(0, 0, 0, 0): PLANES[0], (1, 0, 0, 0): PLANES[1]})
    places = [(channel, 0, 0, position) for position in (1, 2) for channel in (0, 1)]
    write_micro_manager(tmp_path / "run_MMStack_1.tif", dict(zip(places, PLANES[2:6], strict=True)))
    names = ["run_MMStack_0.tif", "run_MMStack_1.tif#1", "run_MMStack_1.tif#2"]
    assert_images(tmp_path, dict(zip(names, np.split(PLANES[:6], 3), strict=True)))
    picture = read_image(tmp_path / names[0])
    assert (picture.spacing, picture.unit) == ((0.5, 0.5), "um")


def test_the_pixel_limit_holds_for_each_scene_and_for_channel_files(tmp_path, monkeypatch):
    path = write_pages(tmp_path / "a.ome.tif", [PLANES[0], PLANES[0].repeat(2, axis=0)])
    plane = write_pages(tmp_path / "plane.tif", PLANES[:1])
    monkeypatch.setattr("monai_multipath.io.images.picture.PIXEL_LIMIT", PLANES[0].size)
    assert read_image(ImageSource(path, 1)).shape == (24, 32)
    for source in (ImageSource(path, 2), write_pages(tmp_path / "stack.tif", PLANES), [plane] * 5):
        with pytest.raises(UserError, match="past the limit"):
            read_image(source)


def test_masks_and_thumbnails_are_passed_over_only_beside_their_image(tmp_path):
    guid = "0A1B2C3D-0000-4000-8000-00000000000"
    kept = ["x.tif", "y_img.tif", f"A01_w1{guid}1.tif", "alone_masks.tif", "sub/x_masks.tif", "x_label.jpg"]
    kept += ["x_mask.jpg", "x_2.tif", "hand.png", "hand_thumb.tif"]
    passed_over = ["x_masks.tif", "x_cp_masks.png", "x_flows.tif", "x_cp_output.png", "masks/x_cp_masks.png"]
    passed_over += ["y_masks.tif", "x_Probabilities.tif", "x_thumb.png", f"A01_w1_Thumb{guid}2.TIF"]
    for name in kept + passed_over:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        is_small = name == "hand.png" or (name in passed_over and "humb" in name)
        Image.fromarray(PLANES[0, :6, :8] if is_small else PLANES[0]).save(tmp_path / name)
    assert set(find_images([tmp_path])) == set(kept)
    assert set(images_in(tmp_path)) == {*kept, *passed_over}
    assert set(find_images([tmp_path, tmp_path / "x_masks.tif"])) == {*kept, "x_masks.tif"}


def test_what_cannot_be_read_is_listed_and_fails_alone(tmp_path, monkeypatch):
    for name in ("good.tif", "locked/a.tif", "results/a.tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / name, PLANES[0])
    (tmp_path / "results" / RESULTS_MARKER).touch()
    (tmp_path / "header.tif").write_bytes(b"II*\0\xff")
    (tmp_path / "link.png").symlink_to(tmp_path / "gone.png")
    iterdir = Path.iterdir

    def guarded(folder):  # File modes do not stop an administrator, who runs the tests in a container.
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)
    found = find_images([tmp_path])
    np.testing.assert_array_equal(read_image(found.pop("good.tif")).pixels[0], PLANES[0])
    causes = {"header.tif": "damaged", "link.png": "No such file", "locked": "Permission denied"}
    assert list(found) == list(causes)
    for name, cause in causes.items():
        with pytest.raises(UserError, match=f"{name}: .*{cause}"):
            read_image(found[name])


def test_running_out_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    path = write_pages(tmp_path / "a.tif", PLANES)
    monkeypatch.setattr(tifffile.TiffPage, "asarray", exhausted)
    with pytest.raises(MemoryError):
        read_image(path)
