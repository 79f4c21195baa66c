"""Objects with classes: reading and numbering them, learning them, and scoring them."""

import json

import numpy as np
import pytest
import torch
from monai.losses import DiceCELoss, DiceLoss
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from scipy import ndimage
from support import QUICK, cells, discs, rows, save

from monai_multipath import api
from monai_multipath.core.options import TrainOptions
from monai_multipath.core.settings import Component, Settings
from monai_multipath.datasets.check.checking import check_data
from monai_multipath.datasets.truth import Truth, load_truth
from monai_multipath.inference.model import Model, load_model, make_network
from monai_multipath.inference.torch_backend import activate
from monai_multipath.io.annotations.files import read_annotations
from monai_multipath.io.annotations.masks import UNRESOLVED
from monai_multipath.io.images.files import read_image
from monai_multipath.losses import ObjectLoss, SegmentationLoss
from monai_multipath.metrics.scores import score_image, summarise
from monai_multipath.objects.outlines import outlines
from monai_multipath.postprocessing.separating import Objects
from monai_multipath.training.model_planning import ModelParts, plan_model
from monai_multipath.training.network import build_network, inherited_weights
from monai_multipath.training.split import choose_split, digest_of
from monai_multipath.transforms.preprocessing import make_targets
from monai_multipath.utils.errors import UserError

NAMES = ("live", "dead")  # As a tool numbers them, which is not in the order of the alphabet.
PARTS = ModelParts(Component(name="MultiPathUNet", args={"pathways": "small"}))


def scene(seed, only=None):
    """Green live cells and red dead ones, some of which touch. Returns the image, the ids and each id's name."""
    grey, labels = cells(seed, pairs=True)
    kinds = np.random.default_rng(seed).permutation(labels.max()) % 2 if only is None else [only] * labels.max()
    tint = np.array([(1, 1, 1), *([(0.4, 1, 0.4), (1, 0.4, 0.4)][kind] for kind in kinds)])
    return (grey[..., None] * tint[labels]).astype(np.uint8), labels, [NAMES[kind] for kind in kinds]


def boxes_of(labels):
    return [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def yolo(folder, scenes, names=NAMES, listed="data.yaml"):
    for index, (labels, own) in enumerate(scenes):
        rings = [" ".join(map(str, (ring / labels.shape[::-1]).ravel())) for ring in outlines(labels)]
        lines = [f"{names.index(name)} {ring}" for name, ring in zip(own, rings, strict=True)]
        write(folder / f"labels/{index}.txt", "\n".join(lines))
    write(folder / listed, f"names: [{', '.join(names)}]" if listed.endswith("yaml") else "\n".join(names))


def yolo_with_a_list(folder, scenes):
    yolo(folder, scenes, ("unused", *NAMES), "labels/classes.txt")


def coco(folder, scenes):
    """Outlines and boxes alternate, and the first category is Roboflow's parent of all others."""
    annotations = [
        {"image_id": index, "category_id": 7 + NAMES.index(name), "bbox": [left, top, right - left, bottom - top]}
        | {"segmentation": [ring.ravel().tolist()] * (number % 2)}
        for index, (labels, own) in enumerate(scenes)
        for number, (name, ring, (left, top, right, bottom)) in enumerate(
            zip(own, outlines(labels), boxes_of(labels), strict=True)
        )
    ]
    images = [{"id": index, "file_name": f"{index}.png"} for index in range(len(scenes))]
    categories = [{"id": 6 + index, "name": name} for index, name in enumerate(("cells", *NAMES))]
    write(folder / "a.json", {"images": images, "annotations": annotations, "categories": categories})


def cvat(folder, scenes):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = [
        f'<image name="{index}.png" width="80" height="64">'
        + "".join(box.format(name, *sides) for name, sides in zip(own, boxes_of(labels), strict=True))
        + "</image>"
        for index, (labels, own) in enumerate(scenes)
    ]
    write(folder / "annotations.xml", f"<annotations>{''.join(images)}</annotations>")


def qupath(folder, scenes):
    for index, (labels, own) in enumerate(scenes):
        features = [
            {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring.tolist()]}}
            | {"properties": {"classification": {"names": [name]} if index else {"name": name}}}
            for name, ring in zip(own, outlines(labels), strict=True)
        ]
        write(folder / f"geojson/{index}.geojson", features)


def table(folder, scenes):
    lines = [
        f"{index}.png,{name},{','.join(map(str, box))}"
        for index, (labels, own) in enumerate(scenes)
        for name, box in zip(own, boxes_of(labels), strict=True)
    ]
    write(folder / "boxes.csv", "\n".join(["image,Class (by eye),xmin,ymin,xmax,ymax", *lines]))


def class_images(folder, scenes, values=(9, 4)):
    for index, (labels, own) in enumerate(scenes):
        save(folder / f"ids/{index}.tif", labels)
        save(folder / f"kinds/{index}.tif", np.uint8([0, *(values[NAMES.index(name)] for name in own)])[labels])
    items = [
        {"image": f"images/{n}.png", "label": f"ids/{n}.tif", "classes": f"kinds/{n}.tif"} for n in range(len(scenes))
    ]
    names = dict(zip(map(str, values), NAMES, strict=True)) | {"65535": "ignore"}
    write(folder / "dataset.json", {"labels": names, "training": items})


def class_masks(folder, scenes, values=(1, 2)):
    for index, (labels, own) in enumerate(scenes):
        save(folder / f"labels/{index}.png", np.uint8([0, *(values[NAMES.index(name)] for name in own)])[labels])
    write(folder / "dataset.json", {"labels": dict(zip(map(str, values), NAMES, strict=True))})


def data_set(folder, form, seeds=(0, 1), only=None, **options):
    scenes = [scene(seed, only) for seed in seeds]
    for index, (image, _, _) in enumerate(scenes):
        save(folder / f"images/{index}.png", image)
    form(folder, [each[1:] for each in scenes], **options)
    return folder


def names_read(found, index, seed):
    """The class that the labels give to the middle of each cell."""
    case = found.records[index].case
    truth = load_truth(case, read_image(case.image), found.labels, found.class_values)
    middles = [((top + bottom) // 2, (left + right) // 2) for left, top, right, bottom in boxes_of(scene(seed)[1])]
    names = [None, *(found.class_names[value] for value in found.class_values)]
    return [names[truth.classes[middle]] for middle in middles]


@pytest.mark.parametrize("form", [yolo, yolo_with_a_list, coco, cvat, qupath, table, class_images])
def test_every_form_gives_each_object_its_class_unless_told_not_to(tmp_path, form):
    folder = data_set(tmp_path, form)
    for stated in (None, "classes"):
        found = check_data([folder], stated)
        assert (found.problems, found.labels) == ([], "instances")
        assert [found.class_names[value] for value in found.class_values] == ["dead", "live"]
        assert [names_read(found, index, index) for index in (0, 1)] == [scene(0)[2], scene(1)[2]]
    assert f"dead ({(scene(0)[2] + scene(1)[2]).count('dead')})" in found.summary()
    ignored = check_data([folder], "instances")
    assert ignored.class_values == [1] and "Classes" not in ignored.summary()
    assert digest_of(ignored) == digest_of(found.without_object_classes()) != digest_of(found)


def test_one_class_plans_the_same_model_as_none(tmp_path):
    folder = data_set(tmp_path, yolo, only=1)
    named, plain = (plan_model(check_data([folder], kind), TrainOptions(), PARTS) for kind in (None, "instances"))
    assert named == plain and named.out_channels == 3


@pytest.mark.parametrize(
    ("heading", "labels", "expected"),
    [
        ("label", ["E.coli", "yeast", ""], ["E.coli", "yeast", ""]),
        ("label", ["0", "1", "1"], ["0", "1", "1"]),
        ("label", ["cell 1", "cell 2", "cell 3"], [""] * 3),
        ("Label", ["a.tif"] * 3, [""] * 3),
        ("species", ["sp1", "sp2", "sp3"], ["sp1", "sp2", "sp3"]),
    ],
)
def test_a_column_of_labels_is_no_class_if_it_holds_ids_or_the_images_title(tmp_path, heading, labels, expected):
    write(tmp_path / "a.csv", "\n".join([f"x,y,{heading}", *(f"{n},5,{label}" for n, label in enumerate(labels))]))
    assert read_annotations(tmp_path / "a.csv").class_names() == expected


def test_imagejs_groups_and_counters_are_classes(tmp_path):
    points = ImagejRoi.frompoints([(10, 4), (20, 4)])
    points.roitype, points.counters = ROI_TYPE.POINT, np.uint8([1, 0])
    ovals = [ImagejRoi(roitype=ROI_TYPE.OVAL, right=9, bottom=9, group=group, name=f"r{group}") for group in (0, 3)]
    roiwrite(tmp_path / "a.zip", [points, *ovals])
    assert read_annotations(tmp_path / "a.zip").class_names() == ["", "group 3", "counter 1", "counter 0"]


def test_folders_that_number_their_classes_differently_agree_by_name(tmp_path):
    folders = [
        data_set(tmp_path / "a", yolo, [0]),
        data_set(tmp_path / "b", yolo, [1], names=NAMES[::-1]),
        data_set(tmp_path / "c", class_images, [2], values=(1, 2)),
        data_set(tmp_path / "d", class_images, [3], values=(2, 1)),
    ]
    found = check_data(folders)
    assert found.problems == [] and check_data(folders[::-1]).class_names == found.class_names
    assert [names_read(found, index, index) for index in range(4)] == [scene(index)[2] for index in range(4)]


def test_bare_numbers_are_classes_alone_and_never_new_ones_beside_names(tmp_path):
    named = data_set(tmp_path / "named", qupath, [0])
    one, two = (data_set(tmp_path / str(only), yolo, [1], only, listed="notes.md") for only in (0, None))
    assert check_data([two]).class_names == {1: "class 0", 2: "class 1"}
    found = check_data([named, one])
    assert (found.problems, found.class_values) == ([], [1, 2]) and set(names_read(found, 1, 1)) == {None}
    assert f"and {scene(1)[1].max()} objects without one" in found.summary()
    assert "only numbers its classes" in check_data([named, two]).problems[0]


@pytest.mark.parametrize("form", [yolo, class_images, class_masks])
def test_a_test_set_with_one_of_the_classes_takes_the_models_number_for_it(tmp_path, form):
    found = check_data([data_set(tmp_path, form, only=0)], "classes")
    found = found.numbered_as([2, 3, 5], {2: "dead", 3: "dust", 5: "Live"})
    assert set(names_read(found, 0, 0)) == {"Live"}


def test_what_cannot_be_read_as_classes_is_named(tmp_path):
    with pytest.raises(UserError, match="the class 'dead', and the model's classes are live, dust"):
        check_data([data_set(tmp_path / "a", yolo)]).numbered_as([1, 2], {1: "live", 2: "dust"})
    folder = data_set(tmp_path / "b", class_images)
    save(folder / "kinds/0.tif", np.zeros((5, 5), np.uint8))
    (folder / "kinds/1.tif").unlink()
    missing, misfit = check_data([folder]).problems
    assert "1.tif, which does not exist" in missing and "0.tif has size (5, 5)" in misfit


def test_a_class_of_one_image_is_not_held_out(tmp_path):
    found = check_data([data_set(tmp_path / "a", yolo, [0]), data_set(tmp_path / "b", yolo, [1, 2], only=0)])
    for seed in range(5):
        assert "1/0.png" in [case.name for case in choose_split(found, TrainOptions(seed=seed)).kept]


def test_class_masks_are_separated_on_request_or_by_a_parent_that_separates(tmp_path):
    found, nuclei = check_data([data_set(tmp_path, class_masks)]), load_model("nuclei").settings
    assert plan_model(found, TrainOptions(), PARTS).counting == "components"
    for settings in (
        plan_model(found, TrainOptions(counting="separate"), PARTS),
        plan_model(found, TrainOptions(), ModelParts(PARTS.network, is_default=True), nuclei),
    ):
        assert (settings.labels, settings.out_channels) == ("classes", 4) and settings.object_diameter


@pytest.mark.parametrize(
    "loss",
    [
        SegmentationLoss(DiceLoss(include_background=False, softmax=True)),
        DiceCELoss(softmax=True, to_onehot_y=True),
        torch.nn.CrossEntropyLoss(),
    ],
)
def test_an_object_without_a_class_teaches_foreground_and_favours_no_class(loss):
    labels = discs((24, 60), [(12, 10), (12, 30), (12, 50)], 6)
    classes = 2 * (labels == 1)
    labels[labels == 3] = UNRESOLVED
    targets = {key: value[None] for key, value in make_targets(labels, classes, 3, 12, np.ones(2)).items()}
    logits = torch.zeros(1, 4, 24, 60, requires_grad=True)
    ObjectLoss(loss, 3)(logits, targets).backward()
    known, *unknown = (-logits.grad[0, :3, 12, column] for column in (10, 30, 50))
    assert known[2] > 0 > known[1]
    for background, first, second in unknown:
        assert background < 0 < first == second
    # Nothing on the way reads a tensor's values, which would make a GPU wait.
    assert ObjectLoss(loss, 3)(logits.to("meta"), {key: value.to("meta") for key, value in targets.items()}).is_meta


def with_classes(settings, names):
    network = Component(name=settings.network.name, args=settings.network.args | {"out_channels": len(names) + 2})
    values = list(range(1, len(names) + 1))
    return settings.model_copy(
        update={"network": network, "class_values": values, "class_names": dict(enumerate(names, start=1))}
    )


def maps_of(network, settings):
    with torch.no_grad():
        return activate(network.eval()(torch.rand(1, 3, 64, 64, generator=torch.manual_seed(0))), settings)[0]


@pytest.mark.parametrize("name", ["nuclei", "colonies"])
def test_a_new_head_starts_with_the_parents_objects(name):
    parent = load_model(name)
    settings = with_classes(parent.settings, "abc")
    network = build_network(settings.network, torch.device("cpu"), weights=inherited_weights(parent, settings))
    before, after = maps_of(parent.network, parent.settings), maps_of(network, settings)
    torch.testing.assert_close(after, torch.stack([before[0], *[before[1] / 3] * 3, before[2]]))


@pytest.mark.slow
def test_a_parents_classes_pass_on_by_name():
    old, new = (with_classes(load_model("nuclei").settings, names) for names in ("abc", "cab"))
    parent = Model(old, make_network(old.network, False))
    network = build_network(new.network, torch.device("cpu"), weights=inherited_weights(parent, new))
    torch.testing.assert_close(maps_of(network, new), maps_of(parent.network, old)[[0, 3, 1, 2, 4]])


@pytest.mark.parametrize("as_boxes", [False, True])
def test_scores_of_each_class(as_boxes):
    places = [(10, 10 + 20 * n) for n in range(6)]
    true, found = discs((20, 120), places[:5], 6), discs((20, 120), places[:0:-1], 6)
    # From the left: missed, right, wrong, right, without a class, false.
    object_classes, boxes = np.uint8([1, 1, 1, 2, 0]), np.array(boxes_of(true), float) if as_boxes else None
    truth = Truth(5, true, np.pad(object_classes, (1, 0))[true], boxes, object_classes=object_classes)
    scores = summarise([score_image(Objects(found, np.ones(5), np.array([2, 1, 2, 2, 1])), truth, 4)[0]])
    assert (scores["f1"], scores["class_f1"], scores["class_accuracy"]) == (0.8, 0.6, 2 / 3)
    assert [(row["precision"], row["recall"], row["f1"], row["found_as"]) for row in scores["objects_by_class"]] == [
        (1, 1 / 3, 0.5, [1, 1, 0]), (1 / 3, 1, 0.5, [0, 1, 0]), (None, None, None, [0, 0, 0]),
    ]  # fmt: skip


@pytest.mark.slow
def test_a_model_learns_to_separate_and_classify_at_once(tmp_path):
    data = data_set(tmp_path / "data", yolo, range(5))
    options = {"epochs": 1, "steps_per_epoch": 80, "batch_size": 2, "crop": 64, "learning_rate": 0.004}
    run = api.train(data, tmp_path / "run", from_model="nuclei", **options)
    settings, record = Settings.load(run), json.loads((run / "training.json").read_text())
    assert (settings.labels, settings.counting) == ("instances", "separate")
    assert settings.class_names == {1: "dead", 2: "live"} and "Classes:  dead, live" in record["choices"]
    assert record["val_class_f1"] > 0.8 and "comparison" in record

    test = data_set(tmp_path / "test", yolo, [7, 8], names=NAMES[::-1])
    scores = api.evaluate(test, run, tmp_path / "scores")
    dead = (scene(7)[2] + scene(8)[2]).count("dead")
    assert (scores["objects_by_class"][0]["class"], scores["objects_by_class"][0]["true"]) == ("dead", dead)
    assert min(scores["class_accuracy"], *(row["f1"] for row in scores["objects_by_class"])) > 0.85
    assert "Confusion of classes" in (tmp_path / "scores/report.html").read_text()
    assert all(row["wrong_class"].isdigit() for row in rows(tmp_path / "scores/cases.csv"))

    ignored = api.evaluate(test, run, tmp_path / "ignored", labels="instances")
    assert (ignored["f1"], ignored["dice"]) == (scores["f1"], scores["dice"])
    assert (ignored["class_f1"], ignored["class_accuracy"], ignored["objects_by_class"]) == (None, None, [])
    one_class = [api.evaluate(test, "nuclei", tmp_path / str(kind), labels=kind) for kind in (None, "instances")]
    assert one_class[0] == one_class[1] and one_class[0]["class_accuracy"] is None


@pytest.mark.slow
@pytest.mark.usefixtures("without_export")
def test_simulated_plates_join_plates_with_classes(tmp_path):
    data = data_set(tmp_path / "data", table)
    options = QUICK | {"crop": 64, "dish_pixels": 128, "simulated_share": 0.6, "batch_size": 4}
    run = api.train(data, tmp_path / "run", plates=True, **options)
    record = json.loads((run / "training.json").read_text())
    assert Settings.load(run).out_channels == 4 and "simulated 0" in record["validation_images"]
    assert np.isfinite(record["val_loss"])
