"""Linking objects through frames, and the Cell Tracking Challenge's layout."""

import numpy as np
import pytest
import tifffile
from assay_support import SHAPE, TINY_MODEL, image_of, predict, write_time_series
from ctc_metrics import evaluate_sequence, validate_sequence
from support import cli, discs, do, rows, save

from monai_multipath.apps.review import Review
from monai_multipath.measure.tracking import Tracker

# One disc moves, one divides in the third frame, and one is missed there. The last of each is its true track.
FRAMES = [
    [(13, 13, 6, 1), (45, 50, 7, 2), (65, 90, 6, 3)],
    [(13, 18, 6, 1), (45, 51, 7, 2), (65, 90, 6, 3)],
    [(13, 23, 6, 1), (45, 43, 5, 4), (45, 59, 5, 5)],
    [(13, 28, 6, 1), (45, 41, 5, 4), (45, 61, 5, 5), (65, 88, 6, 6)],
]
LINEAGE = "1 0 3 0\n2 0 1 0\n3 0 1 0\n4 2 3 2\n5 2 3 2\n6 3 3 3\n"


def table(frame):
    y, x, radius = np.reshape([disc[:3] for disc in frame], (-1, 3)).T
    return {"x": x, "y": y, "area": np.pi * radius**2, "diameter": 2 * radius}


def lineage_of(frames, **options):
    tracker, ended = Tracker(**options), []
    for number, frame in enumerate(frames, start=1):
        tracker.link(table(frame))
        ended += tracker.ended(number == len(frames))
    return "".join(sorted(f"{t.number} {t.first - 1} {t.last - 1} {t.parent}\n" for t in ended))


def test_moves_divisions_and_missed_frames_give_the_true_lineage():
    assert lineage_of(FRAMES) == LINEAGE


def test_a_newcomer_beside_a_cell_is_no_daughter():
    assert lineage_of([[(20, 20, 6)], [(20, 21, 6), (20, 34, 6)]]) == "1 0 1 0\n2 1 1 0\n"


def test_the_reach_limits_a_move_and_empty_frames_end_tracks():
    jump = [[(20, 20, 6)], [(20, 50, 6)]]
    assert (lineage_of(jump), lineage_of(jump, reach=40)) == ("1 0 0 0\n2 1 1 0\n", "1 0 1 0\n")
    assert lineage_of([[], jump[0], [], [], jump[0]]) == "1 1 1 0\n2 4 4 0\n"


@pytest.fixture
def out(tmp_path):
    predict(write_time_series(tmp_path / "a.tif", FRAMES), tmp_path / "out", track=True, pixel_size=0.5)
    return tmp_path / "out"


def test_the_challenges_own_measures_accept_the_layout_and_find_no_fault(out, tmp_path):
    (truth := tmp_path / "a_GT/TRA").mkdir(parents=True)
    (truth / "man_track.txt").write_text(LINEAGE)
    for index, frame in enumerate(FRAMES):
        annotations = sum(disc[3] * discs(SHAPE, [disc[:2]], 3) for disc in frame)
        tifffile.imwrite(truth / f"man_track{index:03d}.tif", annotations.astype(np.uint16))
    found = str(out / "tracks/a.tif_RES")
    assert validate_sequence(found, threads=1) == {"Valid": 1}
    assert evaluate_sequence(found, str(truth.parent), ["Valid", "TRA"], threads=1)["TRA"] == 1
    for each in rows(out / "objects.csv"):
        mask = tifffile.imread(f"{found}/mask{int(each['frame']) - 1:03d}.tif")
        assert mask.dtype == np.uint16 and (mask == int(each["track"])).sum() == int(each["pixels"])
    first = next(row for row in rows(out / "tracks/a.tif.csv") if row["track"] == "1")
    assert (float(first["distance"]), first["unit"]) == (pytest.approx(7.5, abs=0.3), "um")
    assert "6 tracks with 1 division." in (out / "report.html").read_text()


@pytest.mark.slow
def test_tracks_follow_corrections_and_can_be_switched_off(out):
    review = Review(out)
    do(review, "add", "a.tif frame 3", points=[(89, 65)])
    review.export()
    last = {(each["track"], each["parent"]) for each in rows(out / "objects.csv") if each["frame"] == "4"}
    assert last == {("1", "0"), ("3", "0"), ("4", "2"), ("5", "2")}
    do(review, "track", "", on=False)
    review.export()
    assert "track" not in rows(out / "objects.csv")[0] and not list((out / "tracks").rglob("*.tif"))


def test_tracks_need_a_time_series(tmp_path):
    command = (
        "predict",
        save(tmp_path / "a.png", image_of(np.zeros(SHAPE))),
        "--model",
        TINY_MODEL,
        "--out",
        tmp_path / "o",
    )
    assert "need a time series" in cli(*command, "--track")
    assert "give --track" in cli(*command, "--track-distance", 5)
