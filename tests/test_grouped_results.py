"""Results of images that are spread over several files."""

import numpy as np
import pytest
from support import CONFIGS, cells, cli, do, rows, save

from monai_multipath import api
from monai_multipath.apps.review import Review
from monai_multipath.io.images.files import ImageSource, frames_in, read_image
from monai_multipath.results.current import CurrentResults
from monai_multipath.results.inputs import original_of, originals_of
from monai_multipath.utils.errors import UserError

pytestmark = pytest.mark.slow

IMAGES = [cells(seed, shape=(64, 56 + 26 * (seed % 2)))[0] for seed in range(2)]


def write_well(folder, well, channels=(1, 2)):
    """The cells are in channel 1, and channel 2 has the well's column in every pixel."""
    image = IMAGES[int(well[1:]) % 2]
    for channel in channels:
        pixels = image if channel == 1 else np.full_like(image, int(well[1:]))
        save(folder / f"p_{well}_s1_w{channel}.tif", pixels)


def write_frames(folder, numbers):
    for number in numbers:
        save(folder / f"t{number:03d}.tif", cells(number)[0])


def entries(out):
    return CurrentResults(out).stored


def test_a_plate_of_channel_files_gives_a_row_for_each_well(tmp_path, model, capsys):
    folder, out = tmp_path / "in", tmp_path / "out"
    write_well(folder, "A02"), write_well(folder, "B03")
    api.predict(folder, model, out, channel=[1])
    found = [(row["image"], row["well"], row["site"], row["count"]) for row in rows(out / "counts.csv")]
    assert found == [("p_A02_s1.tif", "A02", "1", "4"), ("p_B03_s1.tif", "B03", "1", "6")]
    assert {(row["image"][2:5], row["mean_intensity_2"]) for row in rows(out / "objects.csv")} == {
        ("A02", "2"),
        ("B03", "3"),
    }
    assert "read 4 files by ImageXpress names as 2 images" in capsys.readouterr().out
    assert read_image(original_of(entries(out)["p_B03_s1.tif"], out)).channel_names == ("w1", "w2")
    save(folder / "p_B03_s1_w2.tif", IMAGES[1])
    assert original_of(entries(out)["p_B03_s1.tif"], out) is None


def test_a_moved_plate_keeps_its_corrections_and_finds_its_files(tmp_path, model):
    out = tmp_path / "out"
    write_well(tmp_path / "in", "A02")
    api.predict(tmp_path / "in", model, out, channel=[1])
    review = Review(out)
    do(review, "remove", "p_A02_s1.tif", ids=[1])
    (row,) = api.predict((tmp_path / "in").rename(tmp_path / "moved"), model, out, channel=[1])
    assert (row["count"], row["model_count"]) == (3, 4)
    assert [path.parent.name for path in original_of(entries(out)["p_A02_s1.tif"], out).paths] == ["moved"] * 2


@pytest.mark.parametrize("first", [1, 2])
def test_a_well_that_is_still_being_acquired_is_counted_once_it_is_whole(tmp_path, model, first):
    folder, out = tmp_path / "in", tmp_path / "out"
    write_well(folder, "A02"), write_well(folder, "A03", [first])
    with pytest.raises(UserError, match="add the missing files"):
        api.predict(folder, model, out, channel=[1])
    write_well(folder, "A03")
    found = [(row["image"], row["count"], row["error"]) for row in api.predict(folder, model, out, channel=[1])]
    assert found == [("p_A02_s1.tif", 4, ""), ("p_A03_s1.tif", 6, "")]


def test_a_growing_series_counts_only_its_new_frames(tmp_path, model):
    folder, out = tmp_path / "01", tmp_path / "out"
    write_frames(folder, range(2))
    api.predict(folder, model, out)
    written = (out / "labels/01.tif.frames/0002.tif").stat().st_mtime_ns
    write_frames(folder, [2])
    assert [(row["image"], row["frame"]) for row in api.predict(folder, model, out)] == [
        ("01.tif", n) for n in (1, 2, 3)
    ]
    assert (out / "labels/01.tif.frames/0002.tif").stat().st_mtime_ns == written
    current = CurrentResults(out)
    (source,) = originals_of([current.stored["01.tif frame 3"]], current, out).values()
    for number, frame in enumerate(frames_in(source)):
        np.testing.assert_array_equal(read_image(frame).pixels[0], cells(number)[0])
    assert number == 2 and len(frames_in(ImageSource(out / "labels/01.tif.tif"))) == 3


@pytest.mark.parametrize(
    ("before", "after", "files"), [("none", None, 3), (None, "none", 3), (None, None, 2), (None, None, 1)]
)
def test_files_that_are_grouped_in_another_way_are_refused(tmp_path, model, before, after, files):
    folder, out = tmp_path / "01", tmp_path / "out"
    write_frames(folder, range(3))
    api.predict(folder, model, out, pattern=before)
    table = (out / "counts.csv").read_bytes()
    with pytest.raises(UserError, match="groups in another way"):
        api.predict(sorted(folder.iterdir())[:files], model, out, pattern=after)
    assert (out / "counts.csv").read_bytes() == table and len(entries(out)) == 3


@pytest.mark.filterwarnings("ignore:parsing config_file")
@pytest.mark.parametrize("route", ["command line", "bundle"])
def test_a_pattern_is_applied(tmp_path, model, route):
    folder, out, pattern = tmp_path / "in", tmp_path / "out", "*_{well}_{t}"
    for number in range(2):
        save(folder / f"dmso_B5_{number}.png", cells(number)[0])
    if route == "bundle":
        import monai.bundle

        options = {"dataset_dir": str(folder), "output_dir": str(out), "model": str(model), "pattern": pattern}
        monai.bundle.run(config_file=str(CONFIGS / "inference.json"), **options)
    else:
        cli("predict", folder, "--model", model, "--out", out, "--pattern", pattern)
    found = [(row["image"], row["well"], row["frame"]) for row in rows(out / "counts.csv")]
    assert found == [("dmso_B5.png", "B05", "1"), ("dmso_B5.png", "B05", "2")]
