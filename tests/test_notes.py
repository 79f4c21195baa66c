"""Each step says what it left out or assumed, and gives the right result where that can be had."""

import io
import os
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import tifffile
from microscope_writers import write_lif, write_nd2, write_zarr
from PIL import Image
from support import cells, discs, drawn_dish, ring_of, save

from monai_multipath import Predictor
from monai_multipath.apps.colonies.detection.vessels import MANY_CIRCLES, SMALL_DISH, find_vessels
from monai_multipath.apps.colonies.flags import NO_DISH, OVERGROWN, Surface, plate_flags
from monai_multipath.core.notes import flags_among
from monai_multipath.core.options import PredictorOptions
from monai_multipath.inference.flags import EMPTY_CHANNEL
from monai_multipath.io.images.files import ImageSource, read_image
from monai_multipath.io.images.folders import distinct_names, list_inputs
from monai_multipath.io.images.ome_zarr import CHUNKS_MISSING
from monai_multipath.io.images.picture import Picture
from monai_multipath.io.images.scenes import OVERLAPPING, affine_of
from monai_multipath.measure.spacing import NO_PIXEL_SIZE, NO_Z_STEP, spacing_for
from monai_multipath.postprocessing.joining import join_slices
from monai_multipath.postprocessing.separating import Objects
from monai_multipath.preprocessing.channels import channels_for_model, channels_to_segment
from monai_multipath.utils.errors import UserError

IMAGE, LABELS = cells(shape=(130, 160))
COUNT = int(LABELS.max())
STAINED = np.isin(LABELS, np.arange(1, COUNT, 3))
NOISE = np.random.default_rng(0).normal(0, 3, LABELS.shape)
PLANES = np.arange(1, 2 * 6 * 8 + 1, dtype=np.uint16).reshape(2, 6, 8)


def measured(pixels, rgb=False, **options):
    """Measure the true objects, so that nothing hangs on a model's weights."""
    labels = np.pad(LABELS, ((0, 0), (0, pixels.shape[-1] - LABELS.shape[-1]))).astype(np.int32)
    objects = Objects(labels, np.ones(COUNT), np.ones(COUNT, int))
    return Predictor("nuclei", **options).measured(objects, Picture(pixels, rgb=rgb))


def said(result):
    return " | ".join(map(str, result.notes))


def test_files_that_are_passed_over_are_named(tmp_path):
    for name in ("well1.tif", "well1_dp.tif", "well1_masks.tif", "b.tif", "b_dP.tif", "c.ome.tf2", "d.stk", "e.scn"):
        tifffile.imwrite(tmp_path / name, IMAGE)
    (tmp_path / "f.xyz").touch()
    images, (derived, unknown) = list_inputs([tmp_path])
    assert set(images) == {"well1.tif", "well1_dp.tif", "b.tif", "c.ome.tf2", "d.stk", "e.scn"}
    assert derived.text.endswith("thumbnail: b_dP.tif, well1_masks.tif") and unknown.text.endswith(": f.xyz")
    assert read_image(images["c.ome.tf2"]).shape == read_image(images["d.stk"]).shape == IMAGE.shape
    with pytest.raises(UserError, match="we do not read SCN"):
        read_image(images["e.scn"])


@pytest.mark.parametrize(
    ("other", "names"),
    [
        (r"C:\lab\2\a.tif", ["1/a.tif", "2/a.tif"]),
        (r"D:\a.tif", ["C/lab/1/a.tif", "D/a.tif"]),
        (r"\\server\share\a.tif", ["C/lab/1/a.tif", "server_share/a.tif"]),
    ],
)
def test_images_of_one_name_are_told_apart_on_any_drive(other, names):
    assert distinct_names([PureWindowsPath(r"C:\lab\1\a.tif"), PureWindowsPath(other)]) == names


@pytest.mark.parametrize(("version", "options"), [("0.4", {}), ("0.5", {}), ("0.5", {"shards": (1, 6, 8)})])
def test_a_zarr_that_lacks_a_chunk_is_flagged(tmp_path, version, options):
    path = write_zarr(tmp_path / "a.zarr", version, PLANES, "cyx", **options)
    assert not read_image(path).notes
    (path / ("0/1.0.0" if version == "0.4" else "0/c/1/0/0")).unlink()
    assert read_image(path).notes == (CHUNKS_MISSING,)


@pytest.mark.parametrize(("step", "overlaps"), [(None, True), (1.8e-6, True), (2e-6, False)])
def test_lif_tiles_are_flagged_unless_they_lie_apart(tmp_path, step, overlaps):
    tiles = f'<Attachment Name="TileScanInfo"><Tile PosX="0"/><Tile PosX="{step}"/></Attachment>' * bool(step)
    path = write_lif(tmp_path / "a.lif", ("MYX", PLANES), attachments=tiles)
    assert read_image(ImageSource(path, 2)).notes == (OVERLAPPING,) * overlaps


@pytest.mark.parametrize(("width", "overlaps"), [(0.25, True), (0.1, False), (0.0, False)])
def test_nd2_positions_that_overlap_are_flagged(tmp_path, width, overlaps):
    path = write_nd2(tmp_path / "a.nd2", PLANES[..., None], "P", ["a"], width=width)
    assert read_image(ImageSource(path, 1)).notes == (OVERLAPPING,) * overlaps


def test_a_fourth_stain_that_was_saved_as_alpha_is_noted(tmp_path):
    for suffix in ("tif", "png"):
        for fourth, notes in ((IMAGE, 1), (IMAGE * 0 + 255, 0)):
            path = save(tmp_path / f"{notes}.{suffix}", np.dstack([IMAGE] * 3 + [fourth]))
            assert ["transparency" in note.text for note in read_image(path).notes] == [True] * notes


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (("405 nm", "nuclear YAP"), None),
        (("nuclear YAP", "Hoechst 33342"), [2]),
        (("Nuclear stain", "GFP"), [1]),
        (("H2B-GFP", "Ch2, DAPI"), [2]),
        (("DAPI", "DAPI long"), None),
    ],
)
def test_a_channel_is_chosen_for_its_dye_and_not_for_where_a_protein_lies(names, chosen):
    picture = Picture(PLANES, channel_names=names)
    assert channels_to_segment(picture, None, ["DAPI", "Hoechst", "H2B", "nuclear"]) == chosen


def test_the_segmented_channels_are_always_named():
    def note(picture, *arguments, **options):
        return "".join(map(str, channels_for_model(picture, *arguments, **options).notes))

    two = Picture(PLANES, channel_names=("DAPI", "GFP"))
    assert note(two, 1, [2]) == "segmented channel 2 (GFP)"
    assert note(two, 3, any_stains=True) == "segmented channels 1 (DAPI) and 2 (GFP)"
    assert "channel 3 (blue), since" in note(Picture(np.stack([IMAGE * 0, IMAGE * 0, IMAGE]), rgb=True), 1)
    assert note(Picture(IMAGE[None]), 1) == ""


@pytest.mark.slow
def test_an_empty_channel_is_flagged():
    picture = Picture(np.stack([IMAGE, 30 + NOISE]))
    assert [EMPTY_CHANNEL in Predictor("nuclei", channel=channel)(picture).flags for channel in (1, 2)] == [False, True]


@pytest.mark.slow
def test_a_negative_control_gets_no_share_without_a_threshold():
    control = np.stack([IMAGE, 500 + 20 * (LABELS > 0) + NOISE]).astype(np.uint16)
    result = measured(control, channel=1)
    assert not result.thresholds and "no positive share for channel 2" in said(result)
    assert measured(control, channel=1, positive=["2=600"]).objects["positive_2"].sum() == 0


@pytest.mark.slow
@pytest.mark.parametrize("rgb", [False, True])
def test_a_mosaics_gap_changes_no_share_and_no_ring(rgb):
    whole = np.stack([IMAGE, 60 + 100 * STAINED + NOISE, 60 + NOISE]).astype(np.uint8)
    with_gap = np.pad(whole, ((0, 0), (0, 0), (0, 90)))
    one, other = (measured(pixels, rgb, channel=1, ring=12).objects for pixels in (whole, with_gap))
    assert one["positive_2"].mean() == other["positive_2"].mean() == pytest.approx(1 / 3)
    assert other["ring_intensity_2"] == pytest.approx(one["ring_intensity_2"], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("options", [{"positive": ["1=110"]}, {"positive_in": "object"}])
def test_in_bright_field_darker_is_more_stain(channels, options):
    section = (230 - 40 * (LABELS > 0) - 120 * STAINED + NOISE) * np.reshape([1, 0.9, 0.8][:channels], (-1, 1, 1))
    result = measured(section.astype(np.uint8), channels == 3, **options)
    assert result.objects["positive_1"].tolist() == np.isin(result.objects["object"], LABELS[STAINED]).tolist()
    assert 1 in result.dark_stains and not measured(section.astype(np.uint8), channels == 3).thresholds


def test_a_grey_jpeg_gets_no_share_unasked():
    file, grey = io.BytesIO(), (30 + 40 * (LABELS > 0) + 150 * STAINED + NOISE).astype(np.uint8)
    Image.fromarray(np.dstack([grey, grey, grey + 2])).save(file, "JPEG", quality=80)
    result = measured(np.moveaxis(np.array(Image.open(file)), -1, 0), rgb=True)
    assert (result.thresholds, result.notes) == ({}, [])


@pytest.mark.parametrize(
    ("stated", "units", "options", "sides", "flags"),
    [
        ((0.25, 0.5, 0.5), {"unit": "um"}, {"pixel_size": 0.65}, (0.25, 0.65, 0.65), []),
        ((0.002, 0.5, 0.5), {"unit": "mm"}, {"pixel_size": 0.65}, (2, 0.65, 0.65), []),
        ((0.25, 0.5, 0.5), {"unit": "um"}, {"z_step": 2}, (2, 0.5, 0.5), []),
        ((0.5, 0.5, 0.5), {"plane_unit": "um"}, {"z_step": 2}, (2, 0.5, 0.5), []),
        ((0.5, 0.5, 0.5), {"plane_unit": "um"}, {"pixel_size": 0.65}, (1, 1, 1), [NO_Z_STEP]),
        ((1, 1, 1), {}, {"pixel_size": 0.65}, (1, 1, 1), [NO_Z_STEP]),
        ((1, 1, 1), {}, {"z_step": 2}, (1, 1, 1), [NO_PIXEL_SIZE]),
        ((1, 1, 1), {}, {"pixel_size": 0.65, "z_step": 2}, (2, 0.65, 0.65), []),
        ((8, 2, 2), {}, {"pixel_size": 0.5}, (2, 0.5, 0.5), []),
    ],
)
def test_the_pixel_size_sets_x_and_y_and_no_step_is_made_up(stated, units, options, sides, flags):
    found = spacing_for(Picture(PLANES[None], affine_of(stated), **units), PredictorOptions(**options))
    assert (found.sides, found.unit, flags_among(found.notes)) == (pytest.approx(sides), "px" if flags else "um", flags)


@pytest.mark.parametrize(("light", "count"), [(100, 9), (30, 4)])
def test_a_stacks_small_objects_are_counted_unless_they_are_faint(light, count):
    large = discs((120, 120), [(row, column) for row in (25, 95) for column in (25, 95)], 20)
    small = discs((120, 120), [(60, 20), (60, 60), (60, 100), (20, 60), (100, 60)], 7)
    planes = [large + (small + 4) * (small > 0) * (3 <= z < 6) for z in range(9)]
    slices = [Objects(plane, np.ones(plane.max()), np.ones(plane.max(), int)) for plane in planes]
    objects, notes = join_slices(slices, [np.select([np.stack(planes) > 4, np.stack(planes) > 0], [light, 100])])
    assert len(objects) == count and ["5 small objects" in note.text for note in notes] == [True] * (count == 4)


def beside_a_large_dish(millimetres, spare):
    side = round(400 * millimetres / 90)
    small = np.pad(drawn_dish(ring_of(3), side), ((20, 380 - side), (0, spare), (0, 0)), "edge")
    return np.hstack([drawn_dish(ring_of(5)), small])


@pytest.mark.slow
@pytest.mark.parametrize("spare", [0, 200])
def test_a_dish_of_35_mm_is_flagged(spare):
    dishes, notes = find_vessels(np.moveaxis(beside_a_large_dish(35, spare), -1, 0))
    assert (len(dishes), notes) == (1, [SMALL_DISH])


@pytest.mark.slow
def test_a_dish_of_60_mm_has_its_own_size():
    result = Predictor("colonies")(beside_a_large_dish(60, 0))
    assert [vessel.millimetres for vessel in result.layout.vessels] == pytest.approx([90, 60], abs=1)
    assert result.counts == {"1": 5, "2": 3} and "took each dish to be 90 or 60 mm wide" in said(result)


@pytest.mark.slow
def test_the_colonies_of_a_close_up_are_no_dishes_and_no_lawn():
    places = 60 + 120 * np.argwhere(np.ones((4, 5))) + np.random.default_rng(0).integers(-18, 18, (20, 2))
    close_up = (60 + 150 * (discs((480, 600), places, 36) > 0)).astype(np.uint8)[None]
    assert find_vessels(close_up) == ([], [MANY_CIRCLES]) and len(find_vessels(close_up, wells=False).dishes) == 20
    flags = plate_flags(None, (480, 600), Surface(growth=0.24, unresolved=0.13, glare=0, lumpy=0.4))
    assert NO_DISH in flags and OVERGROWN not in flags


@pytest.mark.slow
def test_a_huge_file_of_regions_is_refused_from_its_size(tmp_path, monkeypatch):
    path = tmp_path / "regions.geojson"
    path.touch()
    os.truncate(path, 2**31)
    predictor = Predictor("nuclei")
    monkeypatch.delattr(Path, "read_bytes")
    with pytest.raises(UserError, match="past the limit"):
        Predictor(predictor.models, regions=str(path))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("nuclei", {"diameter": 0.5}, "at least"),
        ("nuclei", {"z_step": 2, "stack": "max"}, "leave z_step out"),
        ("colonies", {"pixel_size": 80, "dish_mm": 60}, "give one of them"),
    ],
)
def test_a_size_that_would_have_no_effect_is_refused(model, options, cause):
    with pytest.raises(UserError, match=cause):
        Predictor(model, **options)
