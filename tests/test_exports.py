"""Outlines as QuPath's and ImageJ's own parsers take them."""

import json

import numpy as np
import pytest
from roifile import ROI_TYPE, roiread

from monai_multipath.io.annotations.files import read_annotation_file, read_annotations
from monai_multipath.io.annotations.writers import write_geojson, write_rois
from monai_multipath.objects.outlines import fill_polygons
from monai_multipath.utils.errors import UserError

# A ring, an object in its hole, and one in two pieces.
LABELS = np.zeros((30, 50), np.int32)
LABELS[2:20, 2:20], LABELS[5:17, 5:17], LABELS[9:12, 9:12] = 1, 0, 2
LABELS[3:8, 30:35] = LABELS[20:28, 40:48] = 3


def features(path, objects=None, classes=None, **place):
    write_geojson(path, LABELS, objects or {}, "px", classes or {}, **place)
    return json.loads(path.read_bytes())["features"]


def test_qupath_needs_a_colour_with_each_class(tmp_path):
    by_colour = features(tmp_path / "a.geojson", {"colour_group": ["red", "cream", "red"]})
    by_class = features(tmp_path / "a.geojson", {"class": [2, 1, 2]}, {1: "live", 2: "dead"})
    for found in (by_colour, by_class):
        first, second, third = (feature["properties"]["classification"] for feature in found)
        assert first == third and first["color"] != second["color"]
        assert all(type(part) is int and 0 <= part < 256 for part in second["color"]) and len(second["color"]) == 3
    assert by_colour[0]["properties"]["classification"] == {"name": "red", "color": [255, 0, 0]}


@pytest.mark.parametrize(("axis", "z", "t"), [("t", 0, 3), ("z", 3, 0)])
def test_each_outline_states_its_frame(tmp_path, axis, z, t):
    planes = [feature["geometry"]["plane"] for feature in features(tmp_path / "a.geojson", frame=3, axis=axis)]
    assert planes == [{"c": -1, "z": max(z - 1, 0), "t": max(t - 1, 0)}] * 3
    write_rois(tmp_path / "a.zip", LABELS, frame=3, axis=axis)
    found = [(roi.name, roi.z_position, roi.t_position) for roi in roiread(tmp_path / "a.zip")]
    assert found == [(f"0003-000{label}-0000", z, t) for label in (1, 2, 3)]


def test_holes_and_pieces_are_kept(tmp_path):
    ring, _, pieces = (feature["geometry"] for feature in features(tmp_path / "a.geojson"))
    shell, hole = map(np.array, ring["coordinates"])
    assert (shell.min(), hole.min(), pieces["type"]) == (2, 5, "MultiPolygon") and "plane" not in ring
    write_rois(tmp_path / "a.zip", LABELS)
    assert [roi.roitype for roi in roiread(tmp_path / "a.zip")] == [ROI_TYPE.RECT, ROI_TYPE.POLYGON, ROI_TYPE.RECT]
    for name in ("a.geojson", "a.zip"):
        filled = np.zeros_like(LABELS)
        fill_polygons(filled, read_annotations(tmp_path / name).polygons)
        np.testing.assert_array_equal(filled, LABELS)


def test_qupaths_other_spellings_and_ignored_classes_are_read(tmp_path):
    cell, artefact, _ = features(tmp_path / "a.geojson")
    artefact["properties"] = {"type": "annotation", "classification": "Artefact*", "children": [cell]}
    (tmp_path / "a.geojson").write_text(json.dumps([artefact]))
    annotations = read_annotations(tmp_path / "a.geojson")
    assert (len(annotations.polygons), len(annotations.crowds)) == (1, 1)


def test_two_coco_images_of_one_name_do_not_lose_ones_labels(tmp_path):
    images = [{"id": number, "file_name": "a.png"} for number in (1, 2)]
    content = {"images": images, "annotations": [{"image_id": 1, "bbox": [1, 1, 4, 4]}]}
    (tmp_path / "c.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=r"two of its images are called a\.png"):
        read_annotation_file(tmp_path / "c.json")
