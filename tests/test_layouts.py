"""The folders of other tools' exports, their splits, and predictions among the labels."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import tifffile
from PIL import Image

from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.datasets.truth import load_truth
from monai_multipath.io.annotations.masks import UNKNOWN
from monai_multipath.io.annotations.writers import write_geojson, write_rois
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.truth import without_unknown
from monai_multipath.utils.errors import UserError

LABELS = np.zeros((20, 30), np.uint8)
LABELS[2:8, 2:8], LABELS[10:16, 15:25] = 1, 2
BOX = "0 0.5 0.5 0.2 0.2\n"


def write(folder, files):
    """Names alone are images; a mapping also gives each file's pixels, text or JSON."""
    for name in files:
        content, path = files[name] if isinstance(files, dict) else LABELS, folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, np.ndarray):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        elif content.ndim == 3:
            tifffile.imwrite(path, content, imagej=True, metadata={"axes": "ZYX"})
        else:
            Image.fromarray(content).save(path)
    return folder


def coco(*names):
    return {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": number, "bbox": [2, 2, 6, 6]} for number in range(len(names))],
    }


def messages(layout, is_problem=True):
    return [finding.message for finding in layout.findings if finding.is_problem == is_problem]


def cases(source):
    layout = read_layouts([source])
    assert messages(layout) == []
    return layout.cases


def subsets(source):
    return {case.name: case.subset for case in cases(source)}


def label_files(source):
    return {case.name: case.label_file.relative_to(source).as_posix() for case in cases(source)}


@pytest.mark.parametrize("form", ["coco", "yolo", "masks", "csv"])
def test_roboflow_exports_whole_and_by_split(tmp_path, form):
    config = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['cell']"
    write(tmp_path, {"README.roboflow.txt": "text"} | ({"data.yaml": config} if form == "yolo" else {}))
    for split in ("train", "valid", "test"):
        files = {
            "coco": {"a.jpg": LABELS, "_annotations.coco.json": coco("a.jpg")},
            "yolo": {"images/a.jpg": LABELS, "labels/a.txt": BOX},
            "masks": {"a.jpg": LABELS, "a_mask.png": LABELS, "_classes.csv": "Pixel Value, Class\n0, background"},
            "csv": {"a.jpg": LABELS, "_annotations.csv": "filename,xmin,ymin,xmax,ymax\na.jpg,2,2,8,8"},
        }
        write(tmp_path / split, files[form])
    assert subsets(tmp_path) == {"train/a.jpg": "training", "valid/a.jpg": "validation", "test/a.jpg": "test"}
    assert all(case.label_file.is_relative_to(tmp_path / Path(case.name).parent) for case in cases(tmp_path))
    assert subsets(tmp_path / "valid") == {"a.jpg": ""}


def test_a_test_split_needs_no_labels(tmp_path):
    write(tmp_path / "one", ["train/a.png", "train/a_masks.png", "test/b.png"])
    write(tmp_path / "other", ["images/train/a.png", "labels/train/a.png", "images/test/b.png"])
    assert subsets(tmp_path / "one") == subsets(tmp_path / "other") == {"train/a.png": "training"}


def test_a_condition_called_test_is_no_split(tmp_path):
    write(tmp_path, [f"{condition}/a{ending}.png" for condition in ("control", "test") for ending in ("", "_masks")])
    assert subsets(tmp_path) == {"control/a.png": "", "test/a.png": ""}


def test_cvat_coco_with_a_folder_and_a_file_for_each_subset(tmp_path):
    for subset in ("Train", "Validation", "Test"):
        write(tmp_path, {f"images/{subset}/a.png": LABELS, f"annotations/instances_{subset}.json": coco("a.png")})
    assert subsets(tmp_path) == {"Train/a.png": "training", "Validation/a.png": "validation", "Test/a.png": "test"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"images/default/a.png": LABELS, "annotations/instances_default.json": coco("a.png")}, {"default/a.png": ""}),
        (
            {"images/a.png": LABELS, "images/b.png": LABELS, "annotations/instances_train.json": coco("a.png"),
             "annotations/instances_test.json": coco("b.png")},
            {"a.png": "training", "b.png": "test"},
        ),
        (
            {"obj_train_data/a.png": LABELS, "obj_train_data/a.txt": BOX, "train.txt": "data/obj_train_data/a.png"},
            {"obj_train_data/a.png": "training"},
        ),
        (
            {"images/a.png": LABELS, "annotations.xml": '<annotations><image name="a.png" width="30" height="20"/>'
             "</annotations>"},
            {"a.png": ""},
        ),
        (["JPEGImages/a.jpg", "SegmentationClass/a.png", "SegmentationObject/a.png"], {"a.jpg": ""}),
    ],
)  # fmt: skip
def test_cvats_other_exports(tmp_path, files, expected):
    assert subsets(write(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("", ["training", "validation", ""]),
        ("path: /my/set\ntrain: images/train\nval: images/val\ntest: [images/x]", ["training", "validation", "test"]),
        ("train: images\nval: held.txt", ["training", "training", "validation"]),
        ("train: images/train\nval: images/train", ["training", "validation", ""]),
    ],
)  # fmt: skip
def test_yolo_folders_and_what_data_yaml_says_of_them(tmp_path, config, expected):
    folders = ("train", "val", "x")
    write(tmp_path, {"data.yaml": config, "held.txt": "./images/x/a.png\n"})
    for folder in folders:
        write(tmp_path, {f"images/{folder}/a.png": LABELS, f"labels/{folder}/a.txt": BOX})
    assert [subsets(tmp_path)[f"{folder}/a.png"] for folder in folders] == expected


def test_data_yaml_settles_a_pose_that_could_be_a_triangle(tmp_path):
    write(tmp_path, {"train/images/a.png": LABELS, "train/labels/a.txt": "0 0.4 0.4 0.5 0.5 0.3 0.45"})
    assert cases(tmp_path)[0].annotations.polygons
    write(tmp_path, {"data.yaml": "kpt_shape: [1, 2]"})
    assert cases(tmp_path)[0].annotations.boxes and cases(tmp_path / "train")[0].annotations.boxes


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a.tif", "a_masks.tif"), ("a.tif", "a_cp_masks.png"), ("000_img.png", "000_masks.png"),
        ("images/a.tif", "images/a_masks.tif"), ("images/a.tif", "masks/a_cp_masks.png"), ("a.ome.tif", "masks/a.png"),
    ],
)  # fmt: skip
def test_cellpose_masks_among_its_other_files(tmp_path, image, mask):
    stem = mask.removesuffix(Path(mask).suffix).removesuffix("_masks").removesuffix("_cp")
    write(tmp_path, [image, mask, f"{stem}_flows.tif", f"{stem}_cp_output.png"])
    write(tmp_path, {f"{stem}_seg.npy": "pickle", f"{stem}_cp_outlines.txt": "1,2,3,4"})
    assert label_files(tmp_path) == {Path(image).name: mask}


@pytest.mark.parametrize("files", [["a.tif", "a_seg.npy"], ["images/a.tif", "labels/a_seg.npy"]])
def test_a_cellpose_pickle_is_never_opened(tmp_path, files):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    write(tmp_path, {files[0]: LABELS, files[1]: ""})
    np.save(tmp_path / files[1], {"masks": Trap()})
    (problem,) = messages(read_layouts([tmp_path]))
    assert "Save masks as PNG" in problem and not (tmp_path / "opened").exists()


def test_dots_in_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (("Image", "X", "Y"), ("a.png", 4, 5.5)):
        workbook.active.append(row)
    workbook.save(write(tmp_path, {"images/a.png": LABELS, "notes.json": {}}) / "dots.xlsx")
    assert cases(tmp_path)[0].annotations.dots == [(4, 5.5)]


def test_images_without_labels_are_refused(tmp_path):
    with pytest.raises(UserError, match="no labels"):
        read_layouts([write(tmp_path, ["a.png", "b.png"])])


def test_gold_slices_of_a_volume(tmp_path):
    volume = np.stack([LABELS] * 8)
    # In the lower slice, the id 2 is another cell.
    lower = np.where(LABELS == 1, 1, np.roll(LABELS == 2, -10, axis=0) * 2).astype(np.uint8)
    write(tmp_path, {"01/t004.tif": volume, "01_GT/SEG/man_seg_004_002.tif": LABELS})
    (case,) = cases(tmp_path)
    truth = load_truth(case, read_image(case.image), "instances", [1])
    np.testing.assert_array_equal(truth.labels[2], LABELS)
    assert (np.delete(truth.labels, 2, axis=0) == UNKNOWN).all()
    np.testing.assert_array_equal(without_unknown(volume, truth), truth.labels.clip(0))
    (case,) = cases(write(tmp_path, {"01_GT/SEG/man_seg_004_005.tif": lower}))
    assert load_truth(case, read_image(case.image), "instances", [1]).count == 3
    (case,) = cases(write(tmp_path, {"01_GT/SEG/man_seg_004_008.tif": lower}))
    with pytest.raises(UserError, match="not slice 8"):
        load_truth(case, read_image(case.image), "instances", [1])


@pytest.mark.parametrize("kind", ["binary", "instances", "classes"])
def test_nnunets_ignore_label_is_unknown(tmp_path, kind):
    description = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "cell": 1, "ignore": 2}}
    write(tmp_path, ["imagesTr/a_0000.png", "labelsTr/a.png", "imagesTs/a_0000.png", "labelsTs/a.png"])
    layout = read_layouts([write(tmp_path, {"dataset.json": description, "labelsTr/a.json": {"spacing": [1, 1]}})])
    assert (layout.class_names, layout.is_ct, layout.findings) == ({1: "cell"}, True, [])
    assert [(case.mask.parent.name, case.subset) for case in layout.cases] == [("labelsTr", ""), ("labelsTs", "test")]
    truth = load_truth(layout.cases[0], read_image(layout.cases[0].image), kind, [1])
    np.testing.assert_array_equal(truth.labels, np.array([0, 1, UNKNOWN])[LABELS])
    np.testing.assert_array_equal(truth.class_map(), LABELS == 1)


def test_nnunets_regions_are_refused(tmp_path):
    write(tmp_path, ["imagesTr/a_0000.png", "labelsTr/a.png"])
    write(tmp_path, {"dataset.json": {"labels": {"background": 0, "whole": [1, 2], "core": [2]}}})
    with pytest.raises(UserError, match="'whole' a region"):
        read_layouts([tmp_path])


def entry(name):
    return {"image": f"./imagesTr/{name}.png", "label": f"./labelsTr/{name}.png"}


@pytest.mark.parametrize("ending", ["", "_0000"])
def test_the_decathlons_lists_and_class_names_hold(tmp_path, ending):
    write(tmp_path, [name for case in "abcde" for name in (f"imagesTr/{case}{ending}.png", f"labelsTr/{case}.png")])
    description = {
        "modality": {"0": "MRI"},
        "labels": {"0": "background", "1": "Anterior", "2": "Posterior"},
        "training": [entry("a")],
        "validation": [entry("b")],
        "test": [entry("c"), "./imagesTr/d.png", "./imagesTs/absent.png"],
    }
    layout = read_layouts([write(tmp_path, {"dataset.json": description})])
    assert subsets(tmp_path) == {"a.png": "training", "b.png": "validation", "c.png": "test", "d.png": "test"}
    assert (layout.class_names, layout.is_ct) == ({1: "Anterior", 2: "Posterior"}, False)
    assert "1 files" in messages(layout, is_problem=False)[0]


def test_a_data_list_with_channel_files_and_a_missing_file(tmp_path):
    write(tmp_path, ["p1/red.png", "p1/green.png", "p1/truth.png", "p2/red.png"])
    training = [{"image": [f"../{p}/red.png", f"../{p}/green.png"], "label": f"../{p}/truth.png"} for p in ("p1", "p2")]
    layout = read_layouts([write(tmp_path, {"lists/a.json": {"training": training}}) / "lists/a.json"])
    assert [(case.name, len(case.image), case.mask.name) for case in layout.cases] == [("p1/red.png", 2, "truth.png")]
    assert "p2/green.png, which does not exist" in messages(layout)[0]


def test_data_sets_whose_classes_differ_are_not_joined(tmp_path):
    for name in ("liver", "spleen"):
        write(tmp_path / name, {"imagesTr/a.png": LABELS, "labelsTr/a.png": LABELS})
        write(tmp_path / name, {"dataset.json": {"labels": {"0": "background", "1": name}}})
    assert "'liver' in one data set" in messages(read_layouts([tmp_path / "liver", tmp_path / "spleen"]))[0]


def predict_into(folder, listed=True):
    """What ``predict folder/images --out folder --rois --geojson`` leaves, or if not ``listed`` a killed job."""
    counts = "image,count,flags,total_area,mean_diameter,unit,error\na.png,2,,96,7.7,px,"
    objects = "image,object,x,y,touches_edge,confidence\na.png,1,5,5,0,0.9"
    write(folder, {"labels/a.png.tif": LABELS, "counts.csv": counts, "objects.csv": objects})
    write_rois(folder / "rois/a.png.zip", LABELS)
    write_geojson(folder / "geojson/a.png.geojson", LABELS, {"confidence": np.ones(2)}, "px", {})
    files = [path for path in folder.rglob("*.*") if listed]
    digests = [(path.relative_to(folder).as_posix(), hashlib.sha256(path.read_bytes()).hexdigest()) for path in files]
    return write(folder, {".written.json": digests, "labels/.predicted": "", "images/a.png": LABELS})


def correct(path):
    """Delete the second object, and keep whatever else the file holds."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            first, comment = archive.read("1.roi"), archive.comment
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("1.roi", first)
            archive.comment = comment
    elif path.suffix == ".geojson":
        content = json.loads(path.read_text())
        path.write_text(json.dumps(content | {"features": content["features"][:1]}))
    else:
        write(path.parent, {path.name: LABELS * (LABELS == 1)})


def test_predictions_are_no_labels_in_a_folder_that_was_copied_without_its_hidden_files(tmp_path):
    folder = predict_into(tmp_path, True)
    (folder / "record").mkdir()
    (folder / ".written.json").rename(folder / "record/written.json")
    (folder / "labels/.predicted").unlink()
    layout = read_layouts([folder])
    assert not layout.cases and "unchanged prediction" in messages(layout)[0]


@pytest.mark.parametrize("listed", [True, False])
def test_predictions_are_no_labels(tmp_path, listed):
    layout = read_layouts([predict_into(tmp_path, listed)])
    assert not layout.cases and "unchanged prediction" in messages(layout)[0]


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize(
    "real", [{"masks/a.png": LABELS}, {"labels/a.png": LABELS}, {"mine.csv": "image,count\na,5"}, {"c.json": coco("a")}]
)
def test_real_labels_win_over_predictions(tmp_path, listed, real):
    (case,) = cases(write(predict_into(tmp_path, listed), real))
    assert (case.label_file, case.is_prediction) == (tmp_path / next(iter(real)), False)


@pytest.mark.parametrize("name", ["rois/a.png.zip", "geojson/a.png.geojson", "labels/a.png.tif"])
def test_a_corrected_prediction_is_a_label_and_an_unchanged_copy_is_known(tmp_path, name):
    results, data = predict_into(tmp_path / "results"), write(tmp_path / "data", ["images/a.png"])
    shutil.copytree((results / name).parent, (data / name).parent)
    assert [case.is_prediction for case in cases(data)] == [True]
    correct(results / name)
    (case,) = cases(results)
    assert (case.label_file, case.is_prediction) == (results / name, False)
    assert load_truth(case, read_image(case.image), "instances", [1]).count == 1


def test_corrected_outlines_overrule_the_label_images_that_came_with_them(tmp_path):
    write(tmp_path, ["images/a.png", "images/b.png", "labels/a.png.tif", "labels/b.png.tif"])
    write_rois(tmp_path / "rois/a.png.zip", LABELS)
    correct(tmp_path / "rois/a.png.zip")
    assert [(case.label_file.suffix, case.is_prediction) for case in cases(tmp_path)] == [
        (".zip", False),
        (".tif", True),
    ]


@pytest.mark.parametrize("name", ["counts.csv", "objects.csv"])
def test_our_tables_are_no_annotations_wherever_they_are(tmp_path, name):
    data = write(tmp_path / "data", {"images/a.png": LABELS})
    write(data, {"mine.csv": (predict_into(tmp_path / "results") / name).read_text().replace(",", ";")})
    with pytest.raises(UserError, match="a model's results"):
        read_layouts([data])


@pytest.mark.parametrize("name", ["dataset.json", "list.json"])
def test_a_lists_name_does_not_make_its_masks_classes(tmp_path, name):
    listed = {"training": [{"image": "a.png", "label": "a-ids.png"}]}
    write(tmp_path, {"a.png": LABELS, "a-ids.png": LABELS, name: listed})
    assert not read_layouts([tmp_path / name]).declares_classes
