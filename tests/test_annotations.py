"""Annotation files as ImageJ, CVAT, Roboflow, YOLO and QuPath write them."""

import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi
from skimage import draw

from monai_multipath.datasets.cases import Case
from monai_multipath.datasets.truth import load_truth
from monai_multipath.io.annotations.files import read_annotation_file, read_annotations
from monai_multipath.io.annotations.masks import UNKNOWN
from monai_multipath.io.annotations.polygons import Patch, trace
from monai_multipath.io.annotations.writers import write_geojson, write_rois
from monai_multipath.io.images.picture import Picture, turn_upright
from monai_multipath.objects.outlines import fill_area, outlines
from monai_multipath.objects.truth import without_unknown
from monai_multipath.utils.errors import UserError

SHAPE = (60, 80)
PICTURE = Picture(np.zeros((1, *SHAPE), np.uint8))


def truth_of(marks, picture=PICTURE):
    return load_truth(Case("a", (), annotations=marks), picture, "instances", [1])


def blocks(*boxes, shape=SHAPE):
    labels = np.zeros(shape, np.int32)
    for label, (left, top, right, bottom) in enumerate(boxes, start=1):
        labels[top:bottom, left:right] = label
    return labels


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def written(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@given(arrays(bool, (7, 9)))
def test_any_mask_is_traced_and_filled_back_exactly(mask):
    filled = np.zeros((10, 14), bool)
    if rings := trace(Patch(mask, 3, 5)):
        fill_area(filled, rings, True)
    np.testing.assert_array_equal(filled, np.pad(mask, ((3, 0), (5, 0))))


def test_outlines_past_the_edge_are_cut_off():
    filled = np.zeros(SHAPE, int)
    for box in ((-1e9, -5, 10, 10), (70, 50, 200, 1e9), (90, 70, 95, 75)):
        fill_area(filled, [np.array(ring(*box), float)], 1)
    np.testing.assert_array_equal(filled, blocks((0, 0, 10, 10), (70, 50, 80, 60)) > 0)


def composite(*steps):
    path = np.float32(np.concatenate(steps))
    return ImagejRoi(roitype=ROI_TYPE.RECT, shape_roi_size=len(path), multi_coordinates=path)


def square_path(*box):
    first, *others = ring(*box)
    return [0, *first, *(value for point in others for value in (1, *point)), 4]


def saved(tmp_path, *rois):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("__MACOSX/._0.roi", b"junk")
        for number, roi in enumerate(rois):
            archive.writestr(f"{number}.roi", roi.tobytes())
    return read_annotations(tmp_path / "a.zip")


def test_a_composite_selection_is_its_pieces_with_their_holes(tmp_path):
    outer, hole, island, apart = (5, 5, 35, 35), (10, 10, 30, 30), (18, 18, 22, 22), (50, 40, 60, 50)
    marks = saved(tmp_path, composite(*(square_path(*box) for box in (hole, outer, island, apart))))
    assert marks.total == 3
    np.testing.assert_array_equal(truth_of(marks).labels, np.array([0, 1, 0, 2, 3])[blocks(outer, hole, island, apart)])


def test_curved_segments(tmp_path):
    # A parabola's segment covers two thirds of its box, and this cubic's three fifths of its control points'.
    quadratic, cubic = [0, 0, 0, 2, 15, 60, 30, 0, 4], [0, 40, 0, 3, 40, 50, 70, 50, 70, 0, 4]
    sizes = np.bincount(truth_of(saved(tmp_path, composite(quadratic, cubic))).labels.ravel())[1:]
    np.testing.assert_allclose(sizes, [2 / 3 * 30 * 30, 3 / 5 * 30 * 50], rtol=0.01)


def test_a_spline_through_four_handles_is_nearly_their_circle(tmp_path):
    roi = ImagejRoi.frompoints([(40, 10), (60, 30), (40, 50), (20, 30)])
    roi.roitype, roi.options = ROI_TYPE.POLYGON, ROI_OPTIONS.SPLINE_FIT
    assert (truth_of(saved(tmp_path, roi)).labels > 0).sum() == pytest.approx(np.pi * 20**2, rel=0.04)


def test_ovals_and_rounded_rectangles_are_outlines_and_text_is_nothing(tmp_path):
    oval = ImagejRoi(roitype=ROI_TYPE.OVAL, left=2, top=4, right=32, bottom=24)
    rounded = ImagejRoi(roitype=ROI_TYPE.RECT, left=40, top=10, right=76, bottom=50, rounded_rect_arc_size=20)
    text = ImagejRoi(roitype=ROI_TYPE.RECT, subtype=ROI_SUBTYPE.TEXT, right=20, bottom=9, text="day 2")
    truth = truth_of(saved(tmp_path, oval, rounded, text))
    assert truth.count == 2 and truth.boxes is None
    np.testing.assert_array_equal(np.nonzero(truth.labels == 1), draw.ellipse(13.5, 16.5, 10, 15))
    assert (truth.labels == 2).sum() == pytest.approx(36 * 40 - (4 - np.pi) * 10**2, abs=4)


def write_shapes(path, labels, orientation):
    if path.suffix == ".zip":
        write_rois(path, labels, orientation)
    else:
        write_geojson(path, labels, {"confidence": np.ones(labels.max())}, "px", {}, orientation)


@pytest.mark.parametrize("name", ["a.zip", "a.geojson"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_outlines_lie_on_the_stored_photo_and_come_back_upright(tmp_path, name, orientation):
    stored = blocks((5, 8, 15, 12), (30, 20, 34, 45))
    upright = turn_upright(stored, orientation)
    write_shapes(tmp_path / name, upright, orientation)
    marks = read_annotations(tmp_path / name)
    np.testing.assert_array_equal(truth_of(marks).labels, stored)
    np.testing.assert_array_equal(truth_of(marks, Picture(upright[None], orientation=orientation)).labels, upright)


def test_points_and_boxes_turn_with_the_photo(tmp_path):
    point = ImagejRoi.frompoints([(10, 4)])
    point.roitype = ROI_TYPE.POINT
    box = ImagejRoi(roitype=ROI_TYPE.RECT, left=20, top=5, right=30, bottom=9)
    marks = saved(tmp_path, point, box).on(Picture(np.zeros((1, 80, 60)), orientation=6))
    assert (marks.dots, marks.boxes) == ([(55.5, 10.5)], [(51, 20, 55, 30)])


def test_rois_that_were_drawn_upright_stay_so(tmp_path):
    upright = blocks((5, 8, 15, 12), shape=(80, 60))
    photo = Picture(upright[None], orientation=6)
    from_release_0_2 = ImagejRoi.frompoints(next(outlines(upright)), name="1")
    from_release_0_2.roitype = ROI_TYPE.POLYGON
    np.testing.assert_array_equal(truth_of(saved(tmp_path, from_release_0_2), photo).labels, upright)
    below_the_stored_photo = ImagejRoi(roitype=ROI_TYPE.RECT, left=5, top=65, right=15, bottom=75)
    assert saved(tmp_path, below_the_stored_photo).on(photo).boxes == [(5, 65, 15, 75)]


@pytest.mark.parametrize("name", ["a.roi", "a.zip", "a.geojson"])
@pytest.mark.parametrize("content", ["Iout", "{", '{"type": "Polygon", "coordinates": [[[1, 2], [3], [4, "x"]]]}'])
def test_damaged_files_are_named(tmp_path, name, content):
    with pytest.raises(UserError, match=f"{name} is not"):
        read_annotations(written(tmp_path / name, content))


def runs(flat):
    return np.diff(np.r_[0, np.flatnonzero(np.diff(np.r_[0, flat])), flat.size]).tolist()


def coco_mask(mask, **more):
    return {"segmentation": {"size": mask.shape, "counts": runs(mask.ravel("F"))}, **more}


def coco(tmp_path, *annotations):
    content = {"images": [{"id": 1, "file_name": "a"}], "annotations": [{"image_id": 1} | a for a in annotations]}
    return read_annotation_file(written(tmp_path / "a.json", content))["a"]


@pytest.mark.parametrize("more", [{}, {"iscrowd": 1}, {"iscrowd": 1, "attributes": {"occluded": False}}])
def test_run_length_masks_are_exact(tmp_path, more):
    labels = blocks((0, 0, 9, 7), (30, 0, 50, 60), (70, 50, 80, 60))
    labels[20:30, 35:45] = 0
    truth = truth_of(coco(tmp_path, *(coco_mask(labels == label, **more) for label in (1, 2, 3))))
    np.testing.assert_array_equal(truth.labels, labels)


def test_compressed_run_lengths(tmp_path):
    mask = blocks((5, 8, 8, 48), (8, 10, 10, 13)) > 0
    marks = coco(tmp_path, {"segmentation": {"size": SHAPE, "counts": "d9X1d00002kNS10nR4"}})
    np.testing.assert_array_equal(truth_of(marks).labels, mask)
    with pytest.raises(UserError, match="do not add up"):
        coco(tmp_path, {"segmentation": {"size": SHAPE, "counts": [5, 5]}})


@pytest.mark.parametrize("form", ["one large mask", "scattered mask", "polygon", "box"])
def test_a_crowd_is_neither_objects_nor_background(tmp_path, form):
    boxes = [(40, 10, 46, 16), (50, 10, 56, 16)] if form == "scattered mask" else [(40, 10, 70, 50)]
    area = blocks(*boxes) > 0
    crowd = {"polygon": {"segmentation": [np.ravel(ring(*boxes[0])).tolist()]}, "box": {"bbox": [40, 10, 30, 40]}}
    single = {"segmentation": [np.ravel(ring(2, 2, 12, 12)).tolist()], "bbox": [2, 2, 10, 10]}
    truth = truth_of(coco(tmp_path, single, crowd.get(form, coco_mask(area)) | {"iscrowd": 1}))
    assert truth.count == 1
    np.testing.assert_array_equal(truth.labels == UNKNOWN, area)


@pytest.mark.parametrize(("pieces", "objects"), [(1, 1), (2, 1), (3, 3)])
def test_a_cvat_brush_mask_beside_small_polygons_is_no_crowd(tmp_path, pieces, objects):
    mask = blocks(*[(20 + 20 * n, 10, 35 + 20 * n, 50) for n in range(pieces)]) > 0
    small = {"segmentation": [np.ravel(ring(2, 2, 5, 5)).tolist()], "bbox": [2, 2, 3, 3]}
    assert coco(tmp_path, small, coco_mask(mask, iscrowd=1, attributes={"occluded": False})).total == 1 + objects


@pytest.mark.parametrize("nothing", [[], [[]], [[3, 4]], {}, None])
def test_an_empty_segmentation_leaves_the_box(tmp_path, nothing):
    assert coco(tmp_path, {"segmentation": nothing, "bbox": [3, 4, 10, 20]}).boxes == [(3, 4, 13, 24)]


def test_overlapping_parts_of_a_coco_polygon_make_no_hole(tmp_path):
    boxes = (5, 5, 20, 20), (10, 10, 30, 30), (50, 5, 55, 9)
    marks = coco(tmp_path, {"segmentation": [np.ravel(ring(*box)).tolist() for box in boxes]})
    np.testing.assert_array_equal(truth_of(marks).labels, blocks(*boxes) > 0)


def test_cvat_for_images(tmp_path):
    text = """<annotations><version>1.1</version><image id="0" name="a.png" width="80" height="60"><tag label="good"/>
        <polygon points="2.00,2.00;12.00,2.00;12.00,8.00;2.00,8.00"/>
        <mask rle="1, 3, 2" left="20" top="30" width="3" height="2"/>
        <ellipse cx="60" cy="30" rx="12" ry="4" rotation="90.00"/>
        <box xtl="30" ytl="10" xbr="40" ybr="14" rotation="90.00"/><points points="5,50;9,52"/>
        </image><image id="1" name="b.png" width="80" height="60"/></annotations>"""
    by_name = read_annotation_file(written(tmp_path / "annotations.xml", text))
    expected = [(2, 2, 12, 8), (20, 30, 23, 32), (56, 18, 64, 42), (33, 7, 37, 17), (5, 50, 5, 50), (9, 52, 9, 52)]
    np.testing.assert_allclose(by_name["a.png"].extents(), expected)
    np.testing.assert_array_equal(truth_of(by_name["a.png"]).labels[30:32, 20:23], [[0, 2, 2], [2, 0, 0]])
    assert by_name["b.png"].total == 0


@pytest.mark.parametrize(
    "after",
    ["", "0.91", "7", "0.91 1", "0.91 12", "0.8 0.7", "0.78 0.7 0.83 0.72 0 0", "0.8 0.7 2", "0.8 0.7 1 0 0 0",
     "0.5 0.5 2 0.8 0.7 2", "0.8 0.7 0.99 0.82 0.71 0.35 0.91", "0.8 0.7 0.99 0.91 3"],
)  # fmt: skip
def test_yolo_boxes_with_scores_tracks_or_poses(tmp_path, after):
    marks = read_annotations(written(tmp_path / "a.txt", f"0 0.8 0.7 0.1 0.2 {after}\n")).on(PICTURE)
    np.testing.assert_allclose(marks.boxes, [(60, 36, 68, 48)])


@pytest.mark.parametrize("after", ["", "0.91", "4", "0.91 1", "0.91 12"])
@pytest.mark.parametrize("box", [(8, 6, 24, 18), (0, 0, 4, 3), (40, 50, 48, 60), (0, 0, 40, 30)])
def test_yolo_polygons_with_scores_or_tracks(tmp_path, box, after):
    corners = " ".join(f"{value:g}" for value in (np.array(ring(*box)[:4]) / (80, 60)).ravel())
    marks = read_annotations(written(tmp_path / "a.txt", f"0 {corners} {after}\n"))
    np.testing.assert_array_equal(truth_of(marks).labels, blocks(box))


def test_yolo_triangles_stay_triangles_and_pixels_are_refused(tmp_path):
    assert len(read_annotations(written(tmp_path / "a.txt", "0 0.5 0.5 0.6 0.5 0.55 0.6")).polygons) == 1
    with pytest.raises(UserError, match="line 2"):
        read_annotations(written(tmp_path / "a.txt", "0 0.5 0.5 0.1 0.1\n0 40 30 8 6"))


def feature(form, coordinates, kind="annotation", **properties):
    geometry = {"type": form, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": kind, **properties}}


@pytest.mark.parametrize("wrap", [list, lambda features: {"type": "FeatureCollection", "features": features}])
def test_qupath_holes_and_objects_in_two_parts(tmp_path, wrap):
    outer, hole, one, other = (5, 5, 35, 35), (10, 10, 30, 30), (50, 5, 60, 15), (62, 5, 70, 15)
    features = [
        feature("Polygon", [ring(*outer), ring(*hole)]),
        feature("MultiPolygon", [[ring(*one)], [ring(*other)]]),
    ]
    truth = truth_of(read_annotations(written(tmp_path / "a.geojson", wrap(features))))
    np.testing.assert_array_equal(truth.labels, np.array([0, 1, 0, 2, 2])[blocks(outer, hole, one, other)])


@pytest.mark.parametrize("form", ["detections", "children", "annotations", "points"])
def test_qupath_objects_in_a_region_leave_the_rest_unknown(tmp_path, form):
    region, cells = (0, 0, 50, 40), [(5, 5, 12, 12), (20, 5, 27, 12), (5, 20, 12, 27)]
    inside = [feature("Polygon", [ring(*box)], "annotation" if form == "annotations" else "cell") for box in cells]
    if form == "points":
        inside = [feature("MultiPoint", [box[:2] for box in cells])]
    around = feature("Polygon", [ring(*region)], childObjects=inside if form == "children" else [])
    truth = truth_of(
        read_annotations(written(tmp_path / "a.geojson", [around] + ([] if form == "children" else inside)))
    )
    assert truth.count == 3
    np.testing.assert_array_equal(truth.labels == UNKNOWN, blocks(region) == 0)
    assert without_unknown(blocks(cells[0], (60, 45, 70, 55)), truth).max() == 1


def test_qupath_ignored_areas_and_a_cell_around_its_nucleus(tmp_path):
    ignored = feature("Polygon", [ring(60, 0, 80, 60)], classification={"name": "Ignore*"})
    features = [feature("Polygon", [ring(5, 5, 45, 45)]), feature("Polygon", [ring(20, 20, 26, 26)]), ignored]
    truth = truth_of(read_annotations(written(tmp_path / "a.geojson", features)))
    expected = np.array([0, 1, 2, UNKNOWN])[blocks((5, 5, 45, 45), (20, 20, 26, 26), (60, 0, 80, 60))]
    np.testing.assert_array_equal(truth.labels, expected)
    with pytest.raises(UserError, match="LineString"):
        read_annotations(written(tmp_path / "a.geojson", feature("LineString", [[0, 0], [5, 5]])))


def table(tmp_path, header, rows):
    text = "\n".join([header, *(",".join(map(str, row)) for row in rows)])
    return read_annotation_file(written(tmp_path / "a.csv", text))["a"].on(PICTURE)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_dots_beside_the_size_of_their_image(tmp_path, count):
    dots = [(10 + 9 * n, 20) for n in range(count)]
    marks = table(tmp_path, "filename,width,height,x,y", [("a", 80, 60, *dot) for dot in dots])
    assert (marks.dots, marks.boxes) == (dots, [])


def test_boxes_of_one_size_and_roboflows_table(tmp_path):
    boxes = [(2 + 20 * n, 4, 12 + 20 * n, 14) for n in range(3)]
    assert table(tmp_path, "filename,width,height,x,y", [("a", 10, 10, *box[:2]) for box in boxes]).boxes == boxes
    marks = table(tmp_path, "filename,width,height,class,xmin,ymin,xmax,ymax", [("a", 80, 60, "c", *b) for b in boxes])
    assert (marks.boxes, marks.shape) == (boxes, SHAPE)


def test_a_persons_table_may_have_columns_like_ours(tmp_path):
    assert table(tmp_path, "image,count,Mean diameter (mm),Error (%)", [("a", 12, 1.5, 3)]).count == 12
