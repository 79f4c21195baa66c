"""The tables and the page of a folder that has grown or was corrected are those of one that is written anew."""

import os
import re

import pytest
from support import cells, do, drawn_dish, ring_of, save

from monai_multipath import api
from monai_multipath.apps.colonies.flags import ANTIBIOGRAM, OVERGROWN
from monai_multipath.apps.colonies.results import PlateResults
from monai_multipath.apps.reports.image_parts import FILES, INDEX_FILE
from monai_multipath.apps.reports.outputs import write_outputs
from monai_multipath.apps.reports.predictions import Report
from monai_multipath.apps.reports.summaries import summary_of
from monai_multipath.apps.review import Review
from monai_multipath.results import hashes
from monai_multipath.results.folder import ResultsFolder

pytestmark = pytest.mark.slow


def files_of(out):
    return [re.sub(rb"\d\d:\d\d:\d\d", b"", (out / name).read_bytes()) for name in FILES]


def write(out):
    with (folder := ResultsFolder(out)).opened():
        write_outputs(folder)


def test_only_the_images_that_changed_are_drawn_again(tmp_path, model, monkeypatch):
    folder, out, draw, drawn = tmp_path / "in", tmp_path / "out", Report.draw, []
    monkeypatch.setattr(Report, "draw", lambda self, entry, *rest: drawn.append(entry.name) or draw(self, entry, *rest))

    def check(*expected):
        assert drawn == list(expected)
        reused = files_of(out)
        (out / INDEX_FILE).write_text("[damaged")
        write(out)
        assert reused == files_of(out) and len(drawn) > len(expected)
        drawn.clear()

    for seed in (1, 2):
        save(folder / f"{seed}.png", cells(seed)[0])
    api.predict(folder, model, out)
    check("1.png", "2.png")
    save(folder / "0.png", cells(0)[0])
    api.predict(folder, model, out)
    check("0.png")
    do(review := Review(out), "remove", "2.png", ids=[1])
    review.export()
    check("2.png")
    (tmp_path / "conditions.csv").write_text("image,condition\n0,a\n1,a\n2,b\n")
    api.predict(folder, model, out, conditions=tmp_path / "conditions.csv")
    check("1.png", "2.png", "0.png")

    ours = (out / "objects.csv").read_bytes()
    (out / "objects.csv").write_bytes(ours.replace(b"1", b"7"))
    for _ in range(2):
        write(out)
        assert (out / "objects.new.csv").read_bytes() == ours


def test_the_headline_leaves_out_the_plates_that_have_no_count(tmp_path):
    api.count(save(tmp_path / "a.png", drawn_dish(ring_of(5))), tmp_path / "out")
    shared = (current := PlateResults(tmp_path / "out")).shared()
    (plate,) = current.counted_entries(shared)
    others = [plate.model_copy(update={"row": plate.row | {"flags": flag}}) for flag in (ANTIBIOGRAM, OVERGROWN)]
    assert "counted 10 colonies in 2 images;" in summary_of([plate, plate], shared)
    assert "counted 5 colonies in 3 images, leaving out 1 not countable and 1 TNTC;" in summary_of(
        [plate, *others], shared
    )


def test_only_the_files_that_changed_are_hashed_again(tmp_path, model, monkeypatch):
    folder, out, sha256_of, read = tmp_path / "in", tmp_path / "out", hashes.sha256_of, []
    monkeypatch.setattr(hashes, "sha256_of", lambda *paths: read.append(paths[0].name) or sha256_of(*paths))

    def run():
        read.clear()
        return [row["count"] for row in api.predict(folder, model, out)], sorted(set(read))

    image = cells(1)[0]
    for name in ("1.tif", "2.tif"):
        save(folder / name, image if name == "1.tif" else image[::-1].copy())
    monkeypatch.setattr(hashes, "COARSEST_TICK", 3600)
    counts, _ = run()
    assert min(counts) > 0 and run() == (counts, ["1.tif", "2.tif"]), "young files may change unnoticed"
    monkeypatch.setattr(hashes, "COARSEST_TICK", 0)
    run()
    assert run() == (counts, [])
    before = (folder / "2.tif").stat()
    save(folder / "2.tif", 0 * image)
    os.utime(folder / "2.tif", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (folder / "2.tif").stat().st_size == before.st_size
    after, read_again = run()
    assert after[-1] == 0 and read_again == ["2.tif"]
    (out / hashes.CACHE_FILE).write_text("[damaged")
    assert run() == (after, ["1.tif", "2.tif"])
