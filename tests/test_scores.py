"""Matching with masks, boxes and dots, the scores that follow, and what ``evaluate`` writes of them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from ignite.engine import Engine
from support import cells, discs, rows

from monai_multipath.apps.reports.evaluation import EvaluationReport
from monai_multipath.core.installed import CELL_BUNDLE
from monai_multipath.core.settings import Settings
from monai_multipath.datasets.cases import Case
from monai_multipath.datasets.truth import Truth, load_truth
from monai_multipath.inference.predictor import Segmentation
from monai_multipath.io.annotations.masks import UNKNOWN, mark_unoutlined
from monai_multipath.io.annotations.shapes import Annotations
from monai_multipath.io.images.picture import Picture
from monai_multipath.measure.regions import Layout
from monai_multipath.measure.shapes import measure_objects
from monai_multipath.metrics import ObjectMetric, ObjectScore
from monai_multipath.metrics.scores import score_image, summarise
from monai_multipath.objects.geometry import moments
from monai_multipath.objects.matching import match_annotations, match_truth
from monai_multipath.postprocessing.separating import Objects
from monai_multipath.results.folder import ResultsFolder
from monai_multipath.visualize import PALETTE, class_colours, class_titles, with_outlines

RELEASED = Path(__file__).parent / "data/results-2"


def objects_of(labels, classes=None):
    return Objects(labels, np.ones(labels.max()), np.ones(labels.max(), int) if classes is None else np.array(classes))


@pytest.mark.slow
def test_dots_near_the_centres_match_and_random_dots_match_by_chance_only():
    image, labels = cells(shape=(270, 270))
    random, centres = np.random.default_rng(0), moments(labels)[1][:, ::-1] + 0.5

    def recall(dots):
        case = Case("a", (), annotations=Annotations(dots=[tuple(dot) for dot in dots]))
        return match_truth(labels, load_truth(case, Picture(image[None]), "instances", [1])).true.mean()

    assert recall(centres + random.uniform(-2, 2, centres.shape)) > 0.97
    assert recall(random.uniform(0, 270, centres.shape)) < (labels > 0).mean() + 0.05


def test_a_dot_matches_the_end_of_a_rod_the_middle_of_a_ring_and_a_pinpoint_beside_it():
    found = discs((200, 200), [(50, 50), (150, 50), (150, 150)], 12)
    found[discs((200, 200), [(50, 50)], 6) > 0], found[found == 2] = 0, 0
    found[149:152, 49:52], found[20:24, 100:190] = 2, 4
    dots = np.array([(50, 50), (53, 150), (170, 150), (188, 22)], float)
    assert match_annotations(found, np.tile(dots, 2)).true.tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("centre", "radius", "matches"),
    [((60, 60), 12, True), ((62, 57), 6, True), ((60, 60), 2, False), ((60, 60), 45, False), ((70, 70), 4, False)],
)
def test_a_box_matches_an_object_of_about_its_place_and_size(centre, radius, matches):
    found = discs((120, 120), [centre], radius)
    truth = Truth(1, discs((120, 120), [(60, 60)], 10), boxes=np.array([[48, 48, 72, 72]]))
    assert match_truth(found, truth).true.tolist() == [matches]
    metric = ObjectMetric("f1")
    metric(torch.from_numpy(found)[None, None], torch.from_numpy(truth.boxes).double()[None, None])
    assert metric.aggregate() == matches


@pytest.mark.parametrize(("right", "seg"), [(17, 1), (26, 12 / 21), (40, 12 / 35)])
def test_seg_counts_all_of_an_object_that_takes_in_an_unoutlined_cell(right, seg):
    true, markers, found = np.zeros((3, 30, 60), np.int32)
    true[10:20, 5:17], markers[15, 10], markers[15, 28], found[10:20, 5:right] = 1, 1, 2, 1
    truth = Truth(1, mark_unoutlined(true, markers))
    assert summarise([score_image(objects_of(found), truth, 2)[0]])["seg"] == pytest.approx(seg)


def test_single_gold_slices_are_scored_each_on_its_own():
    found, true = np.zeros((9, 20, 30), np.int32), np.full((9, 20, 30), UNKNOWN)
    found[1:8, 2:12, 2:12], found[0, :5, 20:], found[6, 15:, 20:] = 1, 2, 3
    true[[2, 6]] = 0
    true[2, 2:12, 2:10], true[6, 2:12, 2:12] = 1, 1
    score, matching = score_image(objects_of(found), Truth(1, true, unlabelled=true == UNKNOWN), 2)
    assert (matching.jaccard.tolist(), summarise([score])["seg"]) == ([0.8, 1], 0.9)
    assert (matching.found_ids.tolist(), matching.found.tolist()) == ([1, 3], [True, False])


def test_dice_scores_the_known_part_of_an_object_that_is_mostly_ignored():
    found = discs((40, 40), [(20, 20)], 15)
    true = found.copy()
    true[:, 12:] = UNKNOWN
    assert score_image(objects_of(found), Truth(1, true), 2)[0].dice == 1


def test_the_handler_takes_matchings():
    true = discs((40, 40), [(10, 10), (30, 30)], 5)
    engine = Engine(lambda _, found: [match_truth(labels, Truth(2, true)) for labels in found])
    ObjectScore("recall").attach(engine, "recall")
    assert engine.run([[true, true * (true == 2)], [0 * true]]).metrics == {"recall": 0.5}


def slabs(first, second):
    """Class 1 on some rows and class 2 on others. Each class is one object, with its class as its id."""
    labels = np.zeros((30, 40), np.int32)
    labels[first, 5:35], labels[second, 5:35] = 1, 2
    return labels


def evaluate(folder, pairs, units):
    settings = Settings.load(CELL_BUNDLE).model_copy(
        update={"labels": "classes", "class_values": [1, 5, 9], "counting": "components"}
        | {"class_names": {1: "head", 5: "<tail>"}}
    )
    results = ResultsFolder(folder)
    with results.opened():
        report = EvaluationReport(settings, list(pairs), results)
        for (name, (found, true)), unit in zip(pairs.items(), units, strict=True):
            picture = Picture(true[None], np.diag([2, 0.5, 1, 1]), unit)
            table = measure_objects(objects_of(found, range(1, found.max() + 1)), picture, picture.spacing)
            truth = Truth(true.max(), true, true.astype(np.uint8))
            report.add(
                name,
                picture,
                Segmentation(found, table, unit, [], picture.spacing, Layout(shape=found.shape[-2:])),
                truth,
                picture.spacing,
            )
        return report.finish(json.loads((RELEASED / "run.json").read_text()))[0]


def test_scores_by_class_and_by_case(tmp_path):
    true = slabs(np.s_[2:12], np.s_[20:26])
    pairs = {"=near": (slabs(np.s_[2:15], np.s_[21:27]), true), "missed": (true * (true == 1), true)}
    metrics = evaluate(tmp_path, pairs, ("mm", "mm"))
    diagonal = np.hypot(60, 20)
    head, tail, absent = metrics["by_class"]
    assert (head["class"], head["dice"], head["hd95"]) == ("head", pytest.approx((20 / 23 + 1) / 2), (6 + 0) / 2)
    assert (tail["hd95"], tail["surface_dice"]) == (pytest.approx((2 + diagonal) / 2), (1 + 0) / 2)
    assert absent == {"class": "class 9", "value": 9, "images": 0, "dice": None, "hd95": None, "surface_dice": None}
    assert (metrics["hd95"], metrics["distance_unit"]) == (pytest.approx((head["hd95"] + tail["hd95"]) / 2), "mm")
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    columns = ("image", "hd95_class_1", "surface_dice_class_5", "dice_class_9", "distance_unit")
    table = [[row[column] for column in columns] for row in rows(tmp_path / "cases.csv")]
    assert table == [["'=near", "6", "1", "", "mm"], ["missed", "0", "0", "", "mm"]]
    page = (tmp_path / "report.html").read_text()
    assert "HD95 (mm)" in page and "Dice: head 1.000, &lt;tail&gt; 0.000." in page
    assert f'#{PALETTE[class_colours([2])].tobytes().hex()}"></i> &lt;tail&gt;, found' in page


def test_distances_in_different_units_have_no_mean(tmp_path):
    pair = (slabs(np.s_[2:15], np.s_[20:26]), slabs(np.s_[2:12], np.s_[20:26]))
    metrics = evaluate(tmp_path, {"a": pair, "b": pair}, ("mm", "um"))
    assert metrics["hd95"] is None and [row["hd95_class_1"] for row in metrics["per_image"]] == [6, 6]


def test_each_class_is_drawn_in_a_colour_of_its_own():
    assert len(np.unique(PALETTE[class_colours(range(1, 126))], axis=0)) == 125
    assert class_colours([126, 1001]).tolist() == class_colours([1, 1]).tolist()
    labels = discs((40, 90), [(20, 15), (20, 45), (20, 75)], 8)
    drawn = with_outlines(Picture(np.zeros((1, 40, 90))), labels, 90, classes=np.array([2, 1, 2]))
    assert drawn[13, [15, 45, 75]].tolist() == PALETTE[class_colours([2, 1, 2])].tolist()
    assert class_titles([1, 2, 3, (1 << 24) + 255], {1: "cell", 2: "cell", 3: "dirt"}) == [
        "cell 1", "cell 2", "dirt", "class #0000ff",
    ]  # fmt: skip
