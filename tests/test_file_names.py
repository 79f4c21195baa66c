"""Files as microscopes write them: one for each channel, slice or frame, with the well and site in the name."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from monai_multipath.io.images.files import frames_in, read_image
from monai_multipath.io.images.folders import list_inputs
from monai_multipath.io.images.wells import wells_of_scenes
from monai_multipath.utils.errors import UserError

GUIDS = ["2DE5D0E6-1639-40D4-8654-9A6247B4B8CD", "E7E91F39-2BB5-4B83-B769-5BB151301A34"]


def write(folder, names, shape=(6, 8)):
    """Write each file with its place in ``names``, from 1, in every pixel."""
    for value, name in enumerate(names, start=1):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full(shape, value, np.uint8)).save(folder / name)


def listed(folder, names, pattern=None):
    write(folder, names)
    return list_inputs([folder], pattern)


def values(source, depth_is_time=False):
    """The files' values by frame, channel and slice."""
    return [read_image(frame).pixels[..., 0, 0].tolist() for frame in frames_in(source, depth_is_time)]


CHANNELS, SLICES, FRAMES = [[1, 2]], [[[1, 2]]], [[1], [2]]
INSTRUMENTS = [
    (["p_B02_s1_w1.TIF", "p_B02_s1_w2.TIF"], "p_B02_s1.TIF", "B02", 1, CHANNELS),
    ([f"p_B02_s12_w{n + 1}{guid}.tif" for n, guid in enumerate(GUIDS)], "p_B02_s12.tif", "B02", 12, CHANNELS),
    (["p_B02_w1.tif", "p_B02_w2.tif"], "p_B02.tif", "B02", None, CHANNELS),
    (["TimePoint_2/p_B02_s1.tif", "TimePoint_10/p_B02_s1.tif"], "p_B02_s1.tif", "B02", 1, FRAMES),
    ([f"a/TimePoint_1/ZStep_{z}/p_B02_w1.tif" for z in (1, 2, 0)], "a/p_B02.tif", "B02", None, SLICES),
    (["AS_0501_D03f00d0.tif", "AS_0501_D03f00d1.tif"], "AS_0501_D03f00.tif", "D03", 0, CHANNELS),
    ([f"r02c03f01p01-ch{n}sk1fk1fl1.tiff" for n in (1, 2)], "r02c03f01.tiff", "B03", 1, CHANNELS),
    ([f"r02c03f01p01-ch1sk{n}fk1fl1.tiff" for n in (9, 10)], "r02c03f01.tiff", "B03", 1, FRAMES),
    ([f"r16c13/r16c13f02p0{z}-ch01t01.tiff" for z in (1, 2)], "r16c13f02.tiff", "P13", 2, SLICES),
    ([f"p_K07_T0001F003L01A0{n}Z01C0{n}.tif" for n in (1, 2)], "p_K07_F003L01.tif", "K07", 3, CHANNELS),
    (["A - 1(fld 2 wv 390 - Blue).tif", "A - 1(fld 2 wv 473 - Green1).tif"], "A - 1(fld 2).tif", "A01", 2, CHANNELS),
    ([f"C - 05(fld 2 wv DAPI - DAPI z 0{z}).tif" for z in (1, 2)], "C - 05(fld 2).tif", "C05", 2, SLICES),
    (["N - 6(fld 1- time 1 - 0 ms).tif", "N - 6(fld 1- time 2 - 90 ms).tif"], "N - 6(fld 1).tif", "N06", 1, FRAMES),
    (["A1_01_1_3_GFP_001.tif", "A1_01_2_3_DAPI_001.tif"], "A1_01_3.tif", "A01", 3, CHANNELS),
    ([f"B3_02_1_1Z{z}_Bright Field_001.tif" for z in (0, 1)], "B3_02_1.tif", "B03", 1, SLICES),
    (
        [
            f"s_Plate_{end}.TIF"
            for end in ("R_p00_0_A01f04d0", "R_p00_0_A01f04d1", "D_p00_0_A01f04d0", "M_p00_0_A01f04d0")
        ],
        "s_Plate_0_A01f04.TIF",
        "A01",
        4,
        CHANNELS,
    ),
    (["VID16_C4_1_00d00h00m.png", "VID16_C4_1_01d02h30m.png"], "VID16_C4_1.png", "C04", 1, FRAMES),
    (
        [f"A1--W00001--P00002--Z00000--T00000--{c}.tif" for c in ("a", "b")],
        "A1--W00001--P00002.tif",
        "A01",
        2,
        CHANNELS,
    ),
    (["Series001_z00_ch00.tif", "Series001_z01_ch00.tif"], "Series001.tif", "", None, SLICES),
    (["Series 1_RAW_ch00.tif", "Series 1_RAW_ch01.tif"], "Series 1_RAW.tif", "", None, CHANNELS),
    (["01/t000.tif", "01/t001.tif"], "01.tif", "", None, FRAMES),
]


@pytest.mark.parametrize(("names", "name", "well", "site", "expected"), INSTRUMENTS, ids=[i[1] for i in INSTRUMENTS])
def test_an_instruments_files_become_one_image(tmp_path, names, name, well, site, expected):
    images, notes = listed(tmp_path, names)
    assert list(images) == [name]
    assert (images[name].well, images[name].site, values(images[name])) == (well, site, expected)
    assert notes[0].text.startswith("read 2 files by ") and len(notes) == 1 + (len(names) > 2)
    assert len(list_inputs([tmp_path], "none").images) == len(names)


@pytest.mark.parametrize(
    "form",
    [
        "plate_{}.jpg",
        "IMG_000{}.jpg",
        "embryo_000{}.tif",
        "plate_t{}.jpg",
        "t00{}.jpg",
        "strain_B2_w{}.jpg",
        "A0{}.tif",
        "E_coli_B12_w{}.jpg",
        "day{}_ch1.png",
        "DSC0123{}.JPG",
        "20240517_09301{}.jpg",
        "sample_s1_z{}.tif",
    ],
)
def test_ordinary_photos_are_never_grouped(tmp_path, form):
    names = [form.format(number) for number in (1, 2, 3)]
    images, notes = listed(tmp_path, names)
    assert list(images) == names and not notes and not any(each.well or each.file_sets for each in images.values())


def test_the_note_says_what_was_understood_and_plates_stay_apart(tmp_path):
    names = [f"{plate}_{well}_s1_w{c}.tif" for plate in ("one", "two") for well in ("A01", "B02") for c in (1, 2)]
    images, notes = listed(tmp_path, names)
    assert [(each.plate, each.well) for each in images.values()] == [
        (p, w) for p in ("one", "two") for w in ("A01", "B02")
    ]
    assert read_image(images["two_B02_s1.tif"]).channel_names == ("w1", "w2")
    assert [note.text for note in notes] == [
        "read 8 files by ImageXpress names as 4 images from 4 wells, with the channels 1 (w1), 2 (w2); "
        "--pattern none reads each file alone"
    ]


def test_files_that_a_shell_lists_are_grouped_without_their_thumbnails(tmp_path):
    write(tmp_path, [f"p_B02_s1_w1{GUIDS[0]}.tif", f"p_B02_s1_w2{GUIDS[1]}.tif", f"p_B02_s1_w1_thumb{GUIDS[1]}.tif"])
    images, notes = list_inputs(sorted(tmp_path.iterdir()), None)
    assert [values(each) for each in images.values()] == [CHANNELS] and "thumbnails" in notes[1].text


@pytest.mark.parametrize(
    ("pattern", "names", "name", "well", "expected"),
    [
        ("*_{t}", ["embryo_9.tif", "embryo_10.tif"], "embryo.tif", "", FRAMES),
        ("*_{well}_t{t}.jpg", ["DMSO_b5_t0.JPG", "DMSO_b5_t24.JPG"], "DMSO_b5.JPG", "B05", FRAMES),
        (
            "Channel {channel}-*-{row}-{column}",
            ["Channel 1-x-A-12.tif", "Channel 2-x-A-12.tif"],
            "x-A-12.tif",
            "A12",
            CHANNELS,
        ),
        ("{channel}/*", ["DAPI/a.png", "GFP/a.png"], "a.png", "", CHANNELS),
        ("* (z{z})", ["a+b (z1).ome.tif", "a+b (z2).ome.tif"], "a+b ().ome.tif", "", SLICES),
    ],
)
def test_a_pattern_reads_any_other_naming(tmp_path, pattern, names, name, well, expected):
    images = listed(tmp_path, names, pattern).images
    assert list(images) == [name] and (images[name].well, values(images[name])) == (well, expected)


def test_a_file_that_the_pattern_does_not_fit_is_read_alone(tmp_path):
    images, notes = listed(tmp_path, ["a_1.tif", "a_2.tif", "overview.png"], "*_{t}")
    assert list(images) == ["a.tif", "overview.png"]
    assert notes[-1].text == "1 file read alone, since the pattern does not fit: overview.png"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("*_{chanel}", "did you mean 'channel'"),
        ("{t}_{t}", "twice"),
        ("*.tif", "has no field"),
        ("{row}_*", "both"),
        ("*_w{channel}", "fits no file"),
        ("{row}_{column}", "count from 1"),
    ],
)
def test_a_wrong_pattern_is_refused(tmp_path, pattern, message):
    with pytest.raises(UserError, match=message):
        listed(tmp_path, ["0_1.tif"], pattern)


@pytest.mark.parametrize("kept", [(1, 3), (2,), (1, 2)])
def test_an_image_that_lacks_a_channel_fails_alone(tmp_path, kept):
    names = [f"p_A01_w{c}.tif" for c in (1, 2, 3)] + [f"p_A02_w{c}.tif" for c in kept]
    whole, partial = listed(tmp_path, names).images.values()
    assert values(whole) == [[1, 2, 3]]
    with pytest.raises(UserError, match="the other images for w1, w2, w3; add the missing files"):
        read_image(partial)


def test_two_files_for_one_plane_are_read_alone(tmp_path):
    images, notes = listed(tmp_path, [f"p_B02_s1_w1{guid}.tif" for guid in GUIDS])
    assert sorted((each.well, values(each)) for each in images.values()) == [("B02", [[1]]), ("B02", [[2]])]
    assert "named as the same plane" in notes[0].text


def test_a_gap_in_a_series_is_noted(tmp_path):
    images, notes = listed(tmp_path / "run", ["t000.tif", "t001.tif", "t003.tif"])
    assert values(images["run.tif"]) == [[1], [2], [3]] and notes[1].text.endswith("missing from run.tif")


def test_a_clock_in_the_names_times_the_frames(tmp_path):
    (source,) = listed(tmp_path, ["V_A1_1_2023y12m31d_23h30m.tif", "V_A1_1_2024y01m01d_01h00m.tif"]).images.values()
    frames = frames_in(source)
    assert [read_image(frame).seconds for frame in frames] == [0, 5400]
    assert [len(frame.paths) for frame in frames] == [1, 1]


def test_a_channel_with_one_slice_runs_through_the_stack(tmp_path):
    (source,) = listed(tmp_path, ["a_z0_ch00.tif", "a_z1_ch00.tif", "a_z0_ch01.tif"]).images.values()
    assert values(source) == [[[1, 2], [3, 3]]] and "repeated" in read_image(source).notes[0].text
    assert values(source, depth_is_time=True) == [[1, 3], [2, 3]]


def test_slices_keep_their_pixel_size_and_get_no_depth(tmp_path):
    for z in range(2):
        options = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
        tifffile.imwrite(tmp_path / f"a_z{z}_ch00.tif", np.zeros((6, 8), np.uint16), **options)
    picture = read_image(list_inputs([tmp_path], None).images["a.tif"])
    assert (picture.shape, picture.spacing[1:], picture.plane_unit, picture.unit) == ((2, 6, 8), (0.5, 0.5), "um", "")


def test_channels_in_their_display_colours_and_with_their_own_frames(tmp_path):
    for channel, colour in enumerate([(0, 0, 90), (0, 40, 0)]):
        Image.new("RGB", (8, 6), colour).save(tmp_path / f"a_ch0{channel}.png")
        frames = np.ones((3, 6, 8), np.uint8) * np.uint8([1, 2, 3])[:, None, None] * (channel + 1)
        tifffile.imwrite(tmp_path / f"b_ch0{channel}.tif", frames, imagej=True, metadata={"axes": "TYX"})
    images = list_inputs([tmp_path], None).images
    assert values(images["a.png"]) == [[90, 40]] and not read_image(images["a.png"]).rgb
    assert values(images["b.tif"]) == [[1, 2], [2, 4], [3, 6]]


def test_channels_of_different_sizes_are_refused(tmp_path):
    write(tmp_path, ["a_ch00.tif"]), write(tmp_path, ["a_ch01.tif"], shape=(5, 5))
    with pytest.raises(UserError, match="different size"):
        read_image(list_inputs([tmp_path], None).images["a.tif"])


@pytest.mark.parametrize(
    ("names", "wells"),
    [
        (["B2", "B02_0001", "Well C3", "AF48#2"], ["B02", "B02", "C03", "AF48"]),
        (["P1", "P2"], ["", ""]),
        (["O1", "P1"], ["O01", "P01"]),
        (["B2", "control"], ["", ""]),
    ],
)
def test_scenes_that_are_named_for_wells(names, wells):
    assert wells_of_scenes(names) == wells


def test_the_images_of_an_ome_plate_carry_their_wells_and_sites(tmp_path):
    samples = '<WellSample><ImageRef ID="Image:0"/></WellSample><WellSample><ImageRef ID="Image:1"/></WellSample>'
    with tifffile.TiffWriter(path := tmp_path / "plate.ome.tif") as file:
        for _ in range(2):
            file.write(np.zeros((6, 8), np.uint8))
    plate = f'<Plate><Well Row="1" Column="2">{samples}</Well></Plate><Image '
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("<Image ", plate, 1))
    places = [(each.plate, each.well, each.site) for each in list_inputs([tmp_path], None).images.values()]
    assert places == [("plate.ome.tif", "B03", 1), ("plate.ome.tif", "B03", 2)]
