"""Labels that cannot be meant, labels that only look odd, and copies of an image."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import segmentation
from support import discs, save

from monai_multipath.apps.reports.data_sheet import write_data_sheet
from monai_multipath.datasets.cases import Case
from monai_multipath.datasets.check import checking as check
from monai_multipath.datasets.check.checking import check_data
from monai_multipath.datasets.duplicates import group_copies, signature
from monai_multipath.datasets.folds import make_folds, with_groups
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.utils.errors import UserError
from monai_multipath.visualize import PALETTE, class_colours

SHAPE = (160, 200)


def field(seed, count=40):
    """Bright discs at random places that do not touch: the image, their ids, and their centres as x and y."""
    random, centres = np.random.default_rng(seed), []
    while len(centres) < count:
        centre = random.uniform(6, np.array(SHAPE) - 6)
        if all(np.hypot(*(centre - other)) > 14 for other in centres):
            centres.append(centre)
    labels = discs(SHAPE, centres, 5).astype(np.uint8)
    image = 30 + 150 * (labels > 0) + random.normal(0, 3, SHAPE)
    return image.astype(np.uint8), labels, np.array(centres)[:, ::-1] + 0.5


FIELDS = [field(seed) for seed in range(3)]


def write_masks(folder, change, only=(0, 1, 2), others=lambda labels: labels):
    for index, (image, labels, _) in enumerate(FIELDS):
        save(folder / f"images/{index}.png", image)
        save(folder / f"labels/{index}.png", (change if index in only else others)(labels).astype(np.uint8))
    return [folder]


def write_marks(folder, move, boxes=False, **tiff):
    image, _, centres = FIELDS[0]
    (folder / "images").mkdir()
    tifffile.imwrite(folder / "images/a.tif", image, **tiff)
    table = np.hstack([move(centres - 6), move(centres + 6)]) if boxes else move(centres)
    lines = ["image,xmin,ymin,xmax,ymax" if boxes else "image,x,y"]
    lines += [",".join(["a.tif", *(f"{value:.5f}" for value in row)]) for row in table]
    (folder / "marks.csv").write_text("\n".join(lines))
    return [folder]


def calibrated(micrometres):
    return {"imagej": True, "resolution": (1 / micrometres,) * 2, "metadata": {"unit": "um"}}


def binary(labels):
    return 255 * (labels > 0)


def two_classes(labels):
    return np.where(labels > 0, labels % 2 + 1, 0)


@pytest.mark.parametrize(
    ("change", "others", "cause", "way_through"),
    [
        (lambda m: 255 * (m == 0), binary, "black on white", "binary"),
        (lambda m: np.full_like(m, 255), binary, "255 where a background would be", "binary"),
        (lambda m: np.where(m > 0, m, 255), np.array, "255 where a background would be", "instances"),
        (lambda m: 255 * segmentation.find_boundaries(m, mode="outer"), binary, "only outlines", "binary"),
        (lambda _: binary(discs(SHAPE, FIELDS[1][2][:, ::-1].round(), 0.5)), binary, "one pixel", "binary"),
        (binary, two_classes, "binary mask among masks of classes", "classes"),
        (np.flipud, np.array, "mirrored top to bottom", "instances"),
        (lambda m: m * (m <= 8), np.array, "marks 8 objects", "instances"),
        (lambda m: binary(m * (m <= 8)), binary, "marks 8 objects", "binary"),
    ],
)
def test_a_doubtful_mask_is_a_problem_until_the_kind_is_stated(tmp_path, change, others, cause, way_through):
    folders = write_masks(tmp_path, change, only=[1], others=others)
    for scoring in (False, True):
        (problem,) = check_data(folders, scoring=scoring).problems
        assert "1.png" in problem and cause in problem and f"--labels {way_through}" in problem
    (note,) = check_data(folders, way_through).findings
    assert cause in note.message and not note.is_problem


@pytest.mark.parametrize("stated", [None, "instances"])
@pytest.mark.parametrize("only", [[1], [0, 1]])
def test_a_binary_mask_among_instances_is_always_a_problem(tmp_path, stated, only):
    found = check_data(write_masks(tmp_path, binary, only, others=lambda labels: labels * (labels < 30)), stated)
    assert len(found.problems) == len(only) and "1.png is a binary mask" in found.problems[-1]


def test_masks_without_a_background_pass_only_as_stated_classes(tmp_path):
    folders = write_masks(tmp_path, lambda labels: np.where(labels > 0, 1, 2))
    for stated in (None, "binary", "instances"):
        (problem,) = check_data(folders, stated).problems
        assert "no background" in problem and "(here 2)" in problem
    found = check_data(folders, "classes")
    assert (found.problems, found.class_values) == ([], [1, 2])


def confluent(labels):
    nearest = ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True)
    return labels[tuple(nearest)]


@pytest.mark.parametrize(
    ("change", "only", "others", "kind"),
    [
        (confluent, (0, 1, 2), None, "instances"),
        (lambda m: 255 * ~segmentation.find_boundaries(confluent(m)), (0, 1, 2), None, "binary"),
        (lambda m: np.where(m > 0, 1, 2), [1], two_classes, "classes"),
        (lambda m: m * (m <= 30), [1], np.array, "instances"),
        (np.zeros_like, [1], np.array, "instances"),
    ],
)
def test_unusual_masks_that_can_be_meant_pass(tmp_path, change, only, others, kind):
    found = check_data(write_masks(tmp_path, change, only, others))
    assert (found.findings, found.labels) == ([], kind)


def test_most_objects_unmarked_in_a_volume(tmp_path):
    image, labels, _ = FIELDS[0]
    for name, plane in {"images": image, "labels": labels * (labels <= 8)}.items():
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", np.stack([0 * plane] * 2 + [plane] * 5))
    assert "marks 8 objects" in check_data([tmp_path], "instances").findings[0].message


def test_the_specks_of_a_bench_beside_the_labelled_objects_are_no_unmarked_objects(tmp_path):
    _, labels, _ = FIELDS[0]
    bench = np.hstack([field(seed)[1] for seed in (7, 8, 9)])
    save(tmp_path / "labels/a.png", np.hstack([labels, 0 * bench]).astype(np.uint8))
    for level, is_refused in ((40, True), (150, False)):
        save(tmp_path / "images/a.png", np.hstack([40 + 50 * (labels > 0), level + 50 * (bench > 0)]).astype(np.uint8))
        assert any("unmarked" in problem for problem in check_data([tmp_path]).problems) == is_refused


def test_partial_gold_masks_pass_where_markers_show_the_other_cells(tmp_path):
    image, labels, _ = FIELDS[0]
    save(tmp_path / "01/t000.tif", image)
    save(tmp_path / "01_GT/SEG/man_seg000.tif", labels * (labels <= 8))
    assert "unmarked" in check_data([tmp_path]).problems[0]
    save(tmp_path / "01_GT/TRA/man_track000.tif", ndimage.grey_erosion(labels, 5))
    assert check_data([tmp_path]).problems == []


@pytest.mark.parametrize("boxes", [False, True])
@pytest.mark.parametrize(
    ("move", "tiff", "cause"),
    [
        (lambda xy: xy * 0.65, calibrated(0.65), "read in um"),
        (lambda xy: xy * 0.9, calibrated(0.9), "read in um"),
        (lambda xy: xy * 1.6, calibrated(1.6), "not in um"),
        (lambda xy: xy * 0.65, {}, "multiplied by 1.5"),
        (lambda xy: xy * 25.4 / 300, {"resolution": (300, 300)}, "mm or inches"),
        (lambda xy: xy / 72, {"resolution": (72, 72)}, "mm or inches"),
        (lambda xy: xy / 1000, {}, "mm or inches"),
        (lambda xy: xy[:8], {}, "marks 8 objects"),
    ],
)
def test_marks_that_do_not_fit_their_image(tmp_path, move, tiff, cause, boxes):
    (problem,) = check_data(write_marks(tmp_path, move, boxes, **tiff)).problems
    assert "marks.csv" in problem and "a.tif" in problem and cause in problem


def test_dots_counted_from_the_bottom(tmp_path):
    (problem,) = check_data(write_marks(tmp_path, lambda xy: xy * (1, -1) + (0, SHAPE[0]))).problems
    assert "mirrored top to bottom" in problem


@pytest.mark.parametrize("move", [np.array, lambda xy: np.random.default_rng(0).random(xy.shape) * SHAPE[::-1]])
def test_dots_in_pixels_pass_on_a_calibrated_image(tmp_path, move):
    found = check_data(write_marks(tmp_path, move, **calibrated(0.65)))
    assert (found.findings, found.records[0].unit) == ([], "um")


def test_cells_that_really_lie_in_the_top_left_corner_pass(tmp_path):
    image = FIELDS[0][0]
    folders = write_marks(tmp_path, np.array)
    tifffile.imwrite(tmp_path / "images/a.tif", np.pad(image, ((0, 400), (0, 500)), constant_values=30))
    assert check_data(folders).findings == []


def test_predictions_can_train_but_not_score(tmp_path, monkeypatch):
    layout = read_layouts(write_masks(tmp_path, np.array))
    layout.cases[1] = replace(layout.cases[1], is_prediction=True)
    monkeypatch.setattr(check, "read_layouts", lambda *_: layout)
    findings = [check_data([tmp_path], scoring=scoring).findings for scoring in (False, True)]
    assert [("1.png" in finding.message, finding.is_problem) for (finding,) in findings] == [
        (True, False),
        (True, True),
    ]


def test_the_page_names_each_class_beside_its_colour(tmp_path):
    found = check_data(write_masks(tmp_path / "data", two_classes))
    write_data_sheet(replace(found, class_names={2: "dead"}), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for colour, title in zip(PALETTE[class_colours([1, 2])], ("class 1", "dead"), strict=True):
        assert f'#{colour.tobytes().hex()}"></i> {title}<' in page


@pytest.mark.parametrize("turn", [np.fliplr, np.flipud, np.rot90, np.transpose, lambda image: np.rot90(image, 2)])
def test_a_turned_copy_stays_with_its_original_whatever_the_groups(tmp_path, turn):
    write_masks(tmp_path, np.array)
    image, labels, _ = FIELDS[1]
    save(tmp_path / "images/copy.jpg", Image.fromarray(turn(image)), quality=92)
    save(tmp_path / "labels/copy.png", turn(labels))
    cases = [record.case for record in check_data([tmp_path]).records]
    assert [case.group for case in cases] == ["0", "1", "2", "1"]
    (tmp_path / "groups.csv").write_text("image,group\n0,a\n1,b\n2,c\ncopy,c\n")
    assert [case.group for case in with_groups(cases, str(tmp_path / "groups.csv"))] == ["a", "b", "b", "b"]


def grouped(cases, images):
    return group_copies(cases, [signature(image[None]) for image in images])[0]


def test_roboflow_names_and_likeness_join_groups_transitively():
    names = ["a.png", "b.png", f"train/c_png.rf.{'1f' * 16}.jpg", f"valid/c_png.rf.{'2e' * 16}.jpg", "c.png", "d.png"]
    images = [field(seed)[0] for seed in range(6)]
    images[2], images[3] = images[0][::-1], images[1].T
    subsets = ["training"] * 3 + ["validation"] + ["training"] * 2
    cases = grouped([Case(n, (), group=n, subset=subset) for n, subset in zip(names, subsets, strict=True)], images)
    assert [(case.group, case.subset) for case in cases] == [("a.png", "validation")] * 5 + [("d.png", "training")]
    assert sorted(len(split.held_out) for split in make_folds(cases, 2, seed=0)) == [1, 5]


def test_the_copy_of_a_frame_follows_it_and_still_frames_are_not_copies():
    still, other = FIELDS[0][0], FIELDS[1][0]
    cases = [Case(f"{group}/t00{frame}", (), group=group, frame=frame) for group in "ab" for frame in (0, 1)]
    cases = grouped([*cases, Case("copy", (), group="copy")], [still, still, still, other, other[::-1]])
    assert [(case.group, case.frame) for case in cases] == [("a", 0), ("a", 1), ("b", 0), ("b", 1), ("b", 1)]
    assert [case.group for case in with_groups(cases, r".*")] == ["a/t000", "a/t001", "b/t000", "b/t001", "b/t001"]


def test_a_volume_mirrored_along_its_first_axis_is_a_copy():
    volume = np.stack([field(seed, 20)[0] for seed in range(4)])
    cases = grouped([Case(name, (), group=name) for name in "abc"], [volume, volume[::-1], np.roll(volume, 2, 0)])
    assert [case.group for case in cases] == ["a", "a", "c"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [("a,x\nb,y\na.png,y", r"line 4.*both the groups 'x' and 'y'"), ("a,Milk\nb,milk", "only in letter case")],
)
def test_contradictory_groups_are_refused(tmp_path, lines, message):
    (tmp_path / "groups.csv").write_text(f"image,group\n{lines}\n")
    with pytest.raises(UserError, match=message):
        with_groups([Case("a.png", ()), Case("b.png", ())], str(tmp_path / "groups.csv"))
