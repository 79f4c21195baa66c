"""Labels, layouts, annotations, folds and the data check."""

import json
import shutil

import nibabel
import numpy as np
import pytest
import roifile
import tifffile
from monai import bundle
from PIL import Image
from scipy import ndimage
from support import CONFIGS, QUICK, cells, cli, discs, flags, same_weights, save, write_cells

from monai_multipath import api
from monai_multipath.core.settings import Settings
from monai_multipath.datasets.folds import hold_out, make_folds, with_groups
from monai_multipath.datasets.layouts import Case, read_layouts
from monai_multipath.datasets.truth import load_truth
from monai_multipath.io.annotations.masks import UNKNOWN
from monai_multipath.io.annotations.writers import write_rois
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.truth import without_unknown
from monai_multipath.utils.errors import UserError

IMAGE, LABELS = cells()
CENTRES = [(20, 15), (40, 50), (15, 60)]


def truths(folder, **options):
    found = api.check(folder, **options)
    assert found.problems == []
    cases = [record.case for record in found.records]
    return found, [load_truth(case, read_image(case.image), found.labels, found.class_values) for case in cases]


def palette(indices):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([0, 0, 0, 200, 30, 30, 10, 90, 250])
    return image


@pytest.mark.parametrize("name", ["a.png", "a_mask.png", "A_masks.TIF", "a.tif.png"])
@pytest.mark.parametrize(
    "encode",
    [np.uint8, lambda m: np.uint8(255) * m, lambda m: m, palette, lambda m: m[..., None] * np.uint8([255, 0, 40])],
)
def test_binary_masks_in_any_form_pair_by_name(tmp_path, name, encode):
    save(tmp_path / "images/a.tif", IMAGE)
    save(tmp_path / "masks" / name, encode(LABELS > 0))
    found, (truth,) = truths(tmp_path)
    assert found.labels == "binary" and truth.count == 6
    np.testing.assert_array_equal(truth.labels > 0, LABELS > 0)


@pytest.mark.parametrize("encode", [np.uint8, palette, lambda c: np.uint8([[0, 0, 0], [0, 0, 255], [255, 0, 0]])[c]])
def test_classes_in_any_form(tmp_path, encode):
    classes = np.where(LABELS > 0, LABELS % 2 + 1, 0)
    save(tmp_path / "images/a.png", IMAGE)
    save(tmp_path / "labels/a.png", encode(classes))
    found, (truth,) = truths(tmp_path)
    assert found.labels == "classes"
    np.testing.assert_array_equal(truth.classes, classes)


def test_large_ids_with_gaps_stay_apart(tmp_path):
    save(tmp_path / "images/a.png", IMAGE)
    (tmp_path / "labels").mkdir()
    tifffile.imwrite(tmp_path / "labels/a.tif", np.where(LABELS > 0, LABELS + np.uint32(2**31), 0))
    found, (truth,) = truths(tmp_path)
    assert found.labels == "instances"
    np.testing.assert_array_equal(truth.labels, LABELS)


def test_two_blobs_are_ambiguous_until_told(tmp_path):
    save(tmp_path / "images/a.png", IMAGE)
    save(tmp_path / "labels/a.png", discs(IMAGE.shape, CENTRES[:2], 6).astype(np.uint8))
    assert "--labels" in api.check(tmp_path).problems[0]
    assert truths(tmp_path, labels="classes")[0].class_values == [1, 2]


def test_check_lists_every_problem_at_once_and_training_refuses(tmp_path, capsys):
    folder = write_cells(tmp_path / "data", 8)
    binary = Image.fromarray(np.uint8(255) * (LABELS > 0))
    (folder / "labels/0.png").rename(folder / "labels/orphan.png")
    save(folder / "labels/1.png", LABELS[:50])
    save(folder / "labels/2.png", binary.resize((160, 128)).resize(binary.size, Image.Resampling.BILINEAR))
    (folder / "labels/3.png").unlink()
    save(folder / "labels/3.jpg", binary)
    (folder / "images/4.png").write_bytes(b"")
    save(folder / "images/copy.tif", Image.open(folder / "images/5.png").convert("RGB"))
    shutil.copy(folder / "labels/5.png", folder / "labels/copy.png")
    save(folder / "labels/6.png", np.zeros_like(LABELS))
    for junk in ("images/._7.png", "images/Thumbs.db", "labels/.DS_Store"):
        (folder / junk).write_text("junk")
    assert cli("check", folder, "--out", tmp_path / "sheet") == 1
    problems = capsys.readouterr().err.splitlines()
    expected = [
        ("orphan.png", "no image"), ("0.png", "no label"), ("images/1.png", "labels/1.png"), ("2.png", "greys"),
        ("3.jpg", "greys"), ("4.png", "Cannot read"), ("copy.tif", "5.png"),
    ]  # fmt: skip
    assert len(problems) == len(expected)
    assert all(any(name in line and cause in line for line in problems) for name, cause in expected)
    assert (tmp_path / "sheet/report.html").read_text().count("<figure") == 4
    assert "7 problems" in cli("train", folder, "--out", tmp_path / "run") and not (tmp_path / "run").exists()


def test_a_recompressed_copy_stays_with_its_original(tmp_path):
    write_cells(tmp_path, 4, pairs=True)
    save(tmp_path / "images/again.jpg", Image.open(tmp_path / "images/2.png"), quality=92)
    shutil.copy(tmp_path / "labels/2.png", tmp_path / "labels/again.png")
    assert [record.case.group for record in api.check(tmp_path).records] == ["0", "1", "2", "3", "2"]


def write_annotations(folder, form):
    boxes = [(x - 6, y - 6, 13, 13) for y, x in CENTRES]
    labels = discs(IMAGE.shape, CENTRES, 6)
    save(folder / "images/plate é.png", np.uint8(150) * (labels > 0) + np.uint8(30))
    (folder / ("labels" if form in ("yolo", "points", "rois") else "images")).mkdir(exist_ok=True)
    coco = {"images": [{"id": 7, "file_name": "C:\\photos\\plate é.png"}]}
    turn = np.linspace(0, 2 * np.pi, 40)
    if form == "yolo":
        lines = [f"0 {(x + w / 2) / 80} {(y + h / 2) / 64} {w / 80} {h / 64}\r\n" for x, y, w, h in boxes]
        (folder / "labels/plate é.txt").write_text("".join(lines))
        (folder / "labels/classes.txt").write_text("colony")
    elif form == "coco boxes":
        (folder / "a.json").write_text(json.dumps(coco | {"annotations": [{"image_id": 7, "bbox": b} for b in boxes]}))
    elif form == "coco polygons":
        rings = [np.c_[x + 0.5 + 6 * np.cos(turn), y + 0.5 + 6 * np.sin(turn)].ravel().tolist() for y, x in CENTRES]
        (folder / "a.json").write_text(
            json.dumps(coco | {"annotations": [{"image_id": 7, "segmentation": [r]} for r in rings]})
        )
    elif form == "csv boxes":
        lines = [f"plate é.png,{x},{y},{x + w},{y + h}" for x, y, w, h in boxes]
        (folder / "a.csv").write_text("\n".join(["filename,xmin,ymin,xmax,ymax", *lines]), encoding="utf-8")
    elif form.startswith("excel"):
        lines = [f"Plate é;{x},5;{y},5;" for y, x in CENTRES]
        text = "\r\n".join(["Counts, March;;;", ";;;", "IMAGE;X (px);Y (px);Note", *lines, ";;;"])
        (folder / "a.csv").write_bytes(text.encode(form.split()[1]))
    elif form == "points":
        roi = roifile.ImagejRoi.frompoints([(x, y) for y, x in CENTRES])
        roi.roitype = roifile.ROI_TYPE.POINT
        roi.tofile(folder / "labels/plate é.roi")
    else:
        write_rois(folder / "labels/plate é.png.zip", labels)
    return labels


@pytest.mark.parametrize(
    "form",
    [
        "yolo",
        "coco boxes",
        "coco polygons",
        "csv boxes",
        "excel utf-8-sig",
        "excel cp1252",
        "excel utf-16",
        "points",
        "rois",
    ],
)
def test_annotations_give_the_same_objects(tmp_path, form):
    labels = write_annotations(tmp_path, form)
    _, (truth,) = truths(tmp_path)
    assert truth.count == 3
    assert ((truth.labels == labels) & (labels > 0)).sum() / ((truth.labels > 0) | (labels > 0)).sum() > 0.8
    assert form != "rois" or (truth.labels == labels).all()


def test_half_a_box_is_not_taken_for_a_dot(tmp_path):
    save(tmp_path / "images/a.png", IMAGE)
    (tmp_path / "a.csv").write_text("image,x,y,width\na.png,5,5,10\n")
    with pytest.raises(UserError, match=r"line 2.*height"):
        api.check(tmp_path)


def test_nnunet_channels_and_geometry(tmp_path):
    volume, labels = cells(shape=(30, 30, 56))
    for name, array in {"imagesTr/a_0000": volume, "imagesTr/a_0001": volume // 2, "labelsTr/a": labels}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), tmp_path / f"{name}.nii.gz")
    (tmp_path / "dataset.json").write_text("{}")
    found, _ = truths(tmp_path)
    assert (found.records[0].channels, found.labels) == (2, "classes")
    nibabel.save(nibabel.Nifti1Image(labels, np.diag([-1, 1, 1, 1])), tmp_path / "labelsTr/a.nii.gz")
    assert "direction" in api.check(tmp_path).problems[0]


def test_tracking_layout_prefers_silver_and_leaves_unoutlined_cells_out(tmp_path):
    markers = discs(IMAGE.shape, CENTRES, 1.5).astype(np.uint16)
    whole = discs(IMAGE.shape, CENTRES, 6).astype(np.uint16)
    for frame in range(3):
        save(tmp_path / f"01/t{frame:04}.tif", cells(frame)[0], compression="tiff_lzw")
        save(tmp_path / f"01_ST/SEG/man_seg{frame:04}.tif", whole)
        save(tmp_path / f"01_GT/TRA/man_track{frame:04}.tif", markers)
    save(tmp_path / "01_GT/SEG/man_seg0001.tif", whole * (whole == 1))
    assert [truth.count for truth in truths(tmp_path)[1]] == [3, 3, 3]
    (gold,) = truths(tmp_path, masks="gold")[1]
    assert gold.count == 1 and (gold.labels[whole > 1] == UNKNOWN).all() and (gold.labels == 0).any()
    np.testing.assert_array_equal(without_unknown(whole, gold), whole == 1)


def test_folds_keep_groups_together_and_hold_each_case_out_once():
    cases = with_groups([Case(f"well{n // 3}_site{n % 3}.png", ()) for n in range(21)], r"(well\d+)_")
    splits = make_folds(cases, 5, seed=0)
    assert sorted(case.name for split in splits for case in split.held_out) == sorted(case.name for case in cases)
    assert not any({c.group for c in split.kept} & {c.group for c in split.held_out} for split in splits)
    with pytest.raises(UserError, match="at least 2"):
        hold_out(cases[:3], 0.2, seed=0)


def test_few_sequences_are_split_into_blocks_with_a_gap():
    cases = [Case(f"{sequence}/{frame}", (), group=sequence, frame=frame) for sequence in "ab" for frame in range(41)]
    for kept, held_out, note in make_folds(cases, 5, seed=0):
        assert "blocks" in note and len(kept) > 50
        assert min(abs(k.frame - h.frame) for k in kept for h in held_out if k.group == h.group) == 3


def write_layout(folder, layout):
    """Four labelled images. Returns the true number of objects."""
    total = 0
    for index in range(4):
        image, labels = cells(index, (30, 30, 56) if layout == "nnunet" else (64, 80))
        boxes = ndimage.find_objects(labels)
        if layout == "nnunet":
            arrays = {f"imagesTr/{index}_0000": image, f"imagesTr/{index}_0001": ~image, f"labelsTr/{index}": labels}
            for name, array in arrays.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), folder / f"{name}.nii.gz")
            (folder / "dataset.json").write_text("{}")
        elif layout == "partial gold":
            save(folder / f"01/t{5 * index:03}.tif", image)
            save(folder / f"01_GT/TRA/man_track{5 * index:03}.tif", ndimage.grey_erosion(labels, 5))
            save(folder / f"01_GT/SEG/man_seg{5 * index:03}.tif", labels := labels * (labels < 4))
        else:
            save(folder / f"images/{index}.png", image)
            (folder / "labels").mkdir(exist_ok=True)
            middles = [((x.start + x.stop) / 2, (y.start + y.stop) / 2) for y, x in boxes]
            if layout == "boxes":
                lines = [f"0 {x / 80} {y / 64} 0.2 0.25" for x, y in middles]
                (folder / f"labels/{index}.txt").write_text("\n".join(lines))
            elif layout == "dots":
                (folder / f"labels/{index}.csv").write_text("\n".join(["X,Y", *(f"{x},{y}" for x, y in middles)]))
            else:
                save(folder / f"labels/{index}_mask.png", (labels > 0)[..., None] * np.uint8([0, 200, 0]))
        total += labels.max()
    return total


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:parsing config_file")
@pytest.mark.parametrize("layout", ["boxes", "dots", "colour masks", "partial gold", "nnunet"])
@pytest.mark.usefixtures("without_export")
def test_layouts_train_alike_by_command_line_and_bundle(tmp_path, layout):
    data, ours, monais = tmp_path / "data", tmp_path / "ours", tmp_path / "monais"
    total = write_layout(data, layout)
    assert cli("train", data, "--out", ours, *flags(QUICK)) == 0
    bundle.run(
        "training", config_file=str(CONFIGS / "train.json"), dataset_dir=str(data), output_dir=str(monais), **QUICK
    )
    assert Settings.load(ours) == Settings.load(monais)
    assert same_weights(ours / "models/model.pt", monais / "models/model.pt")
    assert layout == "nnunet" or 10 <= Settings.load(ours).object_diameter <= 17
    assert api.evaluate(data, ours, tmp_path / "scores")["true_objects"] == total


def test_a_table_of_groups_may_list_an_image_that_is_left_out(tmp_path):
    cases = read_layouts([write_cells(tmp_path / "data", 3)]).cases
    (tmp_path / "g.csv").write_text("image,group\n0,a\n1,b\n2,b\n")
    assert [case.group for case in with_groups(cases[:2], str(tmp_path / "g.csv"), ["2.png"])] == ["a", "b"]
