"""Whatever is done to a results folder, in whatever order, nothing is lost and all its files tell the same."""

import html
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import tifffile
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from scipy import ndimage
from support import cells, rows, save

from monai_multipath import Predictor, api
from monai_multipath.apps.colonies.cfu.concentration import PlateCount, concentration
from monai_multipath.apps.review import Change
from monai_multipath.apps.review.uploads import keep_image
from monai_multipath.apps.review.views import folder_view, image_view
from monai_multipath.apps.review.workspace import Workspace
from monai_multipath.utils.files import sha256_of

pytestmark = pytest.mark.slow

MODEL = Path(__file__).parent / "data/format-2/run"
NAMES = st.sampled_from(["a.png", "b.png", "sub/a.png"])
ANY = st.integers(0, 99)
DILUTIONS = st.sampled_from([1.0, 0.1, 0.01])


def bright_discs(self, prepared, first=None):
    """Stands in for the network."""
    inside = prepared.image[0] > 0.5
    depth = ndimage.distance_transform_edt(inside)
    return np.stack([~inside, inside, depth / depth.max()]).astype(np.float32)


@dataclass
class Photo:
    """What should be true of one image. ``steps`` are the states that undo goes back through."""

    found: int
    file: Path | None = None
    steps: list[tuple[int, bool]] = field(default_factory=list)
    undone: list[tuple[int, bool]] = field(default_factory=list)

    @property
    def state(self):
        """Its count, and whether it is done."""
        return self.steps[-1] if self.steps else (self.found, False)


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.out, self.camera, self.made = self.root / "out", self.root / "camera", 0
        self.photos, self.lines, self.earlier_lines = {}, {}, []
        self.open()

    def open(self):
        self.workspace = Workspace(self.out, (MODEL,))
        self.work = self.workspace.work(next(iter(self.workspace.folders)))
        self.review = self.work.review

    def teardown(self):
        self.workspace.close()
        shutil.rmtree(self.root)

    def new_photo(self, path, found):
        self.made += 1
        for photo in self.photos.values():
            photo.file = None if photo.file == path else photo.file
        digest = sha256_of(save(path, cells(self.made, (26, 26 * found))[0]))
        self.photos[digest] = Photo(found, path if path.is_relative_to(self.camera) else None)
        return digest

    def sheet(self, sample, name, dilution, count=""):
        """Each has a line of its own on top, so that no two are the same file."""
        self.made += 1
        text = f"Sheet {self.made}\nimage,sample,dilution,volume,count\n{name},{sample},{dilution},1,{count}\n"
        (self.root / "sheet.csv").write_text(text)
        return self.root / "sheet.csv"

    def choose(self, number):
        digest = list(self.photos)[number % len(self.photos)]
        name = next(entry.name for entry in self.review.current.stored.values() if entry.sha256 == digest)
        return digest, self.photos[digest], name

    def say(self, lines, can_be_undone=True):
        self.earlier_lines = [*self.earlier_lines, self.lines] if can_be_undone else []
        self.lines = self.lines | lines

    @initialize()
    def start(self):
        self.photograph_and_count("a.png", 3, 0.1)

    @rule(name=NAMES, found=st.integers(1, 5), dilution=st.none() | DILUTIONS)
    def photograph_and_count(self, name, found, dilution):
        digest = self.new_photo(self.camera / name, found)
        sample = f"sample {self.made}"
        api.count(self.camera, self.out, MODEL, plates=dilution and self.sheet(sample, name, dilution))
        if dilution:
            self.say({digest: (sample, dilution, None)}, can_be_undone=False)

    @rule(name=NAMES, found=st.integers(1, 5), dilution=st.none() | DILUTIONS)
    def drop(self, name, found, dilution):
        digest, name = self.new_photo(self.root / "dropped" / Path(name).name, found), Path(name).name
        sample, drop = f"sample {self.made}", f"{self.made}/"
        self.work.add_image(keep_image(self.root / "dropped" / name, self.out), name, drop)
        if dilution:
            self.work.add_sheet(self.sheet(sample, name, dilution), drop)
            self.say({digest: (sample, dilution, None)})
        self.work._jobs.submit(int).result()

    @rule(number=ANY, name=NAMES)
    def rename_and_count(self, number, name):
        """If the new name is taken, the two files exchange theirs."""
        on_disk, target = [photo for photo in self.photos.values() if photo.file], self.camera / name
        photo = on_disk[number % len(on_disk)]
        source, other = photo.file, next((each for each in on_disk if each.file == target), None)
        waiting = source.rename(self.root / "waiting")
        if other and other is not photo:
            other.file = target.rename(source)
        target.parent.mkdir(exist_ok=True)
        photo.file = waiting.rename(target)
        api.count(self.camera, self.out, MODEL)

    @rule(sample=st.sampled_from(["soil", "juice"]), count=st.integers(10, 300))
    def drop_typed_counts(self, sample, count):
        self.work.add_sheet(self.sheet(sample, "", 1, count), "")
        self.say({sample: (sample, 1.0, count)})

    @rule(number=ANY, dilution=DILUTIONS, count=st.none() | st.integers(0, 300))
    def type_a_line(self, number, dilution, count):
        digest, _, name = self.choose(number)
        sample = self.lines.get(digest, (f"typed {digest[:6]}",))[0]
        typed = {
            "sample": sample,
            "dilution": str(dilution),
            "volume": "1",
            "count": "" if count is None else str(count),
        }
        self.review.apply(Change(action="sample", image=name, cells=typed))
        self.say({digest: (sample, dilution, count)})

    @precondition(lambda self: self.earlier_lines)
    @rule()
    def undo_among_the_samples(self):
        self.review.apply(Change(action="undo"))
        self.lines = self.earlier_lines.pop()

    @rule(number=ANY, action=st.sampled_from(["remove", "split", "done"]))
    def correct(self, number, action):
        _, photo, name = self.choose(number)
        (count, is_done), result = photo.state, self.review.result(name)
        if action == "done" or not count or result.table["pixels"].max() < 40:
            self.review.apply(Change(action="done", image=name, on=not is_done))
            photo.steps.append((count, not is_done))
        elif action == "remove":
            self.review.apply(Change(action="remove", image=name, ids=[int(result.ids[0])]))
            photo.steps.append((count - 1, is_done))
        else:
            largest = result.table["pixels"].argmax()
            point = result.table["x"][largest] + 0.5, result.table["y"][largest] + 0.5
            self.review.apply(Change(action="split", image=name, points=[point]))
            photo.steps.append((count + 1, is_done))
        photo.undone = []

    @precondition(lambda self: any(photo.steps or photo.undone for photo in self.photos.values()))
    @rule(number=ANY, is_redo=st.booleans())
    def undo_on_an_image(self, number, is_redo):
        places = [place for place, photo in enumerate(self.photos.values()) if photo.steps or photo.undone]
        _, photo, name = self.choose(places[number % len(places)])
        is_redo = not photo.steps or (is_redo and bool(photo.undone))
        self.review.apply(Change(action="redo" if is_redo else "undo", image=name))
        source, target = (photo.undone, photo.steps) if is_redo else (photo.steps, photo.undone)
        target.append(source.pop())

    @rule(hidden_files_are_lost=st.booleans())
    def restart_elsewhere(self, hidden_files_are_lost):
        self.workspace.close()
        self.made += 1
        ignore = shutil.ignore_patterns(".*") if hidden_files_are_lost else None
        copy = shutil.copytree(self.out, self.root / f"out {self.made}", ignore=ignore)
        shutil.rmtree(self.out)
        self.out = copy
        self.open()

    @invariant()
    def nothing_is_lost_and_all_agree(self):
        assert not self.review.export() and not self.work.status()["problems"]
        page, report = folder_view(self.review), html.unescape((self.out / "report.html").read_text())
        book = {each.title: list(each.values) for each in openpyxl.load_workbook(self.out / "results.xlsx")}
        names = {entry.sha256: entry.name for entry in self.review.current.stored.values()}
        typed = {key: count for key, (_, _, count) in self.lines.items() if count is not None}
        counts = {names[key]: typed.get(key, photo.state[0]) for key, photo in self.photos.items()}
        table = {row["image"]: row for row in rows(self.out / "counts.csv")}
        assert counts == {name: int(row["count"]) for name, row in table.items()}
        assert counts == {image["name"]: image["count"] for image in page["images"]}
        assert counts == {row[0]: row[1] for row in book["Counts"][1:]}
        assert counts == {n: int(c) for n, c in re.findall(r'<b>(.*?)</b> <span class="caption">(\d+)', report)}
        objects = [row["image"] for row in rows(self.out / "objects.csv")]
        for key, photo in self.photos.items():
            (outlined, is_done), name = photo.state, names[key]
            assert objects.count(name) == tifffile.imread(self.out / f"labels/{name}.tif").max() == outlined
            assert len(image_view(self.review, name)["objects"]["id"]) == outlined
            assert bool(table[name]["reviewed"]) == is_done
            assert ("nothing found" in table[name]["flags"]) == (not outlined and not is_done and key not in typed)
        assert len(list(self.out.glob("labels/**/*.tif"))) == len(self.photos)
        results = {
            sample: str(concentration([PlateCount(self.photos[key].state[0] if count is None else count, dilution)]))
            for key, (sample, dilution, count) in self.lines.items()
        }
        assert results == {row["sample"]: row["result"] for row in rows(self.out / "samples.csv")}
        assert results == {row["Sample"]: row["CFU/mL"] for row in page["samples"]}
        assert results == {row[0]: row[book["Samples"][0].index("result")] for row in book["Samples"][1:]}
        assert results == dict(re.findall(r'"Sample">(.*?)</td><td data-column="CFU/mL"[^>]*>(.*?)<', report))


def test_any_sequence_loses_nothing_and_leaves_all_in_agreement(monkeypatch):
    monkeypatch.setattr(Predictor, "maps", bright_discs)
    budget = settings(max_examples=12, stateful_step_count=20, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Folder, settings=budget)
