"""A 2D model on Z-stacks and time series."""

import nibabel
import numpy as np
import pytest
import tifffile
from monai import bundle
from monai.data import MetaTensor
from scipy.spatial.transform import Rotation
from support import cells, cli, discs, do, rows

from monai_multipath import Predictor, api
from monai_multipath.apps.review import Review
from monai_multipath.inference.flags import UNSTATED_STACK
from monai_multipath.io.images.files import ImageSource, frames_in, read_image, write_labels
from monai_multipath.io.images.picture import Picture
from monai_multipath.io.images.scenes import affine_of
from monai_multipath.postprocessing.joining import join_slices
from monai_multipath.postprocessing.separating import Objects
from monai_multipath.preprocessing.stacks import stack_order
from monai_multipath.transforms import ToWorkingGridd
from monai_multipath.utils.errors import UserError

pytestmark = pytest.mark.slow


def column_of(*radii):
    """Slices of one disc each, or of none where the radius is 0."""
    planes = [discs((40, 40), [(20, 20)], radius) if radius else np.zeros((40, 40), np.int32) for radius in radii]
    return [Objects(plane, np.ones(plane.max()), np.ones(plane.max(), int)) for plane in planes]


@pytest.mark.parametrize(
    ("radii", "count"),
    [
        ((0, 0), 0),
        ((5, 9, 5), 1),
        ((4, 8, 9, 0, 9, 8, 4), 1),
        ((8, 9, 8, 0, 0, 8, 9, 8), 2),
        ((6, 9, 10, 9, 5, 9, 10, 9, 6), 2),
        ((10, 10, 10, 10, 6, 6, 6, 6), 2),
        ((8, 10, 10, 10, 8, 0, 0, 3), 1),
    ],
)
def test_objects_end_at_a_gap_a_waist_or_a_step(radii, count):
    slices = column_of(*radii)
    objects, _ = join_slices(slices, [np.stack([each.labels for each in slices])])
    assert len(objects) == objects.labels.max() == count


def test_objects_also_end_where_their_light_dips():
    slices = column_of(*[9] * 7)
    lights = [
        np.stack([each.labels for each in slices]) * np.reshape([5, 9, 8, dip, 8, 9, 5], (7, 1, 1)) for dip in (3, 7)
    ]
    assert [len(join_slices(slices, [light])[0]) for light in lights] == [2, 1]


def stack():
    """Six discs in three slices, two blank ones, and then three discs in the same places."""
    image, blank = cells()[0], np.random.default_rng(0).normal(30, 3, (64, 80)).astype(np.uint8)
    return np.stack([image] * 3 + [blank] * 3 + [np.vstack([image[:26], blank[26:]])] * 3)


def test_a_stack_is_joined_or_projected(tmp_path, model):
    metadata = {"axes": "ZYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite(tmp_path / "z.tif", stack(), imagej=True, resolution=(2, 2), metadata=metadata)
    (row,) = api.predict(tmp_path / "z.tif", model, tmp_path / "out")
    labels = read_image(tmp_path / "out/labels/z.tif.tif")
    assert (row["count"], row["flags"], row["unit"], labels.spacing) == (9, "", "um", (2, 0.5, 0.5))
    assert row["total_volume"] == np.count_nonzero(labels.pixels) * 0.5
    assert sorted({each["z"] for each in rows(tmp_path / "out/objects.csv")}) == ["1", "7"]
    paths = {"dataset_dir": str(tmp_path / "z.tif"), "output_dir": str(tmp_path / "by bundle")}
    bundle.run(config_file=str(model / "configs/inference.json"), **paths)
    assert rows(tmp_path / "by bundle/counts.csv")[0]["count"] == "9"
    assert "try --stack max" in cli("predict", tmp_path / "z.tif", "--model", model, "--out", tmp_path / "r", "--rois")
    (row,) = api.predict(tmp_path / "z.tif", model, tmp_path / "out", stack="max")
    assert row["count"] == 6 and row["total_area"] == pytest.approx(6 * np.pi * 3**2, rel=0.15)
    assert do(Review(tmp_path / "out"), "add", "z.tif", points=[(40, 58)]) == 7


def test_a_stack_that_does_not_say_what_it_is_gets_a_flag_or_the_users_word(tmp_path, model):
    tifffile.imwrite(tmp_path / "z.tif", stack())
    assert Predictor(model)(stack()).flags == [UNSTATED_STACK] and not Predictor(model, stack="join")(stack()).flags
    assert api.predict(tmp_path / "z.tif", model, tmp_path / "out")[0]["flags"] == UNSTATED_STACK
    counts = [row["count"] for row in api.predict(tmp_path / "z.tif", model, tmp_path / "out", stack="frames")]
    assert counts == [6] * 3 + [0] * 3 + [3] * 3
    assert len(api.predict(tmp_path / "z.tif", model, tmp_path / "out", stack="join")) == 1
    assert [path.name for path in (tmp_path / "out/labels").rglob("*.tif")] == ["z.tif.tif"]


def test_a_stacks_regions_follow_its_rows(tmp_path, model):
    assert Predictor(model, regions="2x1")(stack()).counts == {"A1": 6, "B1": 3}
    assert Predictor(model, stack="max")(np.dstack([cells()[0]] * 3)).count == 6
    nibabel.save(nibabel.Nifti1Image(stack().T, np.eye(4)), tmp_path / "z.nii")
    assert Predictor(model, regions="2x1", stack="max")(tmp_path / "z.nii").counts == {"A1": 3, "B1": 3}
    with pytest.raises(UserError, match="cannot be divided into regions"):
        Predictor(model, regions="2x1")(tmp_path / "z.nii")


@pytest.mark.parametrize(("depth", "name"), [(0, "z.nrrd"), (1, "z.mha"), (2, "z.nii.gz")])
def test_a_medical_volume_is_cut_across_its_thick_slices_and_its_labels_overlay_it(tmp_path, model, depth, name):
    affine, volume = np.eye(4), np.moveaxis(stack().T, 2, depth)
    affine[:3] = np.c_[Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix() * np.roll([2, 0.5, 0.5], depth), [7, -3, 5]]
    write_labels(tmp_path / name, volume, Picture(volume[None], affine, "um"))
    expected = np.moveaxis(Predictor(model)(stack()).labels.T, 2, depth)
    (row,) = api.predict(tmp_path / name, model, tmp_path / "out", probabilities=True, z_step=4)
    assert (row["count"], row["flags"]) == (9, "") and f"axis {depth + 1} for its slices" in row["notes"]
    assert row["total_volume"] == pytest.approx(np.count_nonzero(expected))
    labels = read_image(tmp_path / "out/labels" / name)
    np.testing.assert_array_equal(labels.pixels[0], expected)
    np.testing.assert_allclose(labels.affine, affine, atol=1e-5)
    assert ((tifffile.imread(tmp_path / f"out/probabilities/{name}.tif") > 0.5) == (expected > 0)).mean() > 0.99

    review = Review(tmp_path / "out")
    do(review, "done", name)
    review.export()
    assert {record.shape for record in api.check(tmp_path / "out").records} == {(64, 80)}

    assert api.predict(tmp_path / name, model, tmp_path / "flat", stack="max")[0]["count"] == 6
    flat = read_image(tmp_path / "flat/labels" / name)
    assert (flat.shape, flat.spacing) == ((64, 80), pytest.approx((0.5, 0.5)))


def test_monais_transforms_put_a_slice_back_where_it_lies_in_its_volume(model):
    volume, affine = stack().transpose(2, 0, 1), np.diag([0.5, 2, 0.5, 1])
    step = ToWorkingGridd(predictor=Predictor(model))
    item = step({"image": MetaTensor(volume[None], affine=affine)})[6]
    assert item["image"].affine[1, 3] == 12
    restored = np.asarray(step.inverse(item)["image"])[0]
    assert np.flatnonzero(restored.any(axis=(0, 2))).tolist() == [6]
    assert np.corrcoef(restored[:, 6].ravel(), volume[:, 6].ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    ("affine", "order"),
    [
        (np.eye(4), (2, 1, 0)),
        (np.eye(4)[:, [2, 0, 1, 3]], (0, 2, 1)),
        (np.diag([0.5, 0.2, 0.5, 1]), (1, 2, 0)),
        (affine_of([1, 2, 1]), (0, 1, 2)),
    ],
)
def test_cubic_voxels_are_cut_across_z_and_a_microscopes_stack_as_it_was_taken(affine, order):
    assert stack_order(Picture(np.zeros((1, 3, 3, 3)), affine)) == order


def write_time_series(path, frames):
    tifffile.imwrite(
        path, frames, imagej=True, metadata={"axes": "TZYX" if frames.ndim == 4 else "TYX", "finterval": 90}
    )
    return path


def test_a_film_gives_rows_a_label_stack_and_a_curve_that_follow_corrections(tmp_path, model):
    film, out = write_time_series(tmp_path / "f.tif", stack()[[3, 6, 0]]), tmp_path / "out"

    def stacked():
        frames = [read_image(each) for each in frames_in(ImageSource(out / "labels/f.tif.tif"))]
        return [(frame.seconds, frame.pixels.max()) for frame in frames]

    found = [tuple(row.values())[:4] for row in api.predict(film, model, out)]
    assert found == [("f.tif", 0, 1, 0), ("f.tif", 3, 2, 90), ("f.tif", 6, 3, 180)]
    assert [each["frame"] for each in rows(out / "objects.csv")] == ["2"] * 3 + ["3"] * 6
    assert stacked() == [(0, 0), (90, 3), (180, 6)] and "Growth in f.tif" in (out / "report.html").read_text()
    assert [result.count for result in Predictor(model).film(film)] == [0, 3, 6]
    review = Review(out)
    do(review, "remove", "f.tif frame 3", ids=[1])
    do(review, "done", "f.tif frame 3")
    review.export()
    assert stacked()[2] == (180, 5) and len(api.check(out).records) == 1
    assert [row["count"] for row in api.predict(film.rename(tmp_path / "g.tif"), model, out)] == [0, 3, 5]
    assert [path.name for path in out.glob("labels/*.tif")] == ["g.tif.tif"]
    assert [row["count"] for row in api.predict(write_time_series(film, stack()[[0, 6]]), model, out)] == [
        0,
        3,
        5,
        6,
        3,
    ]
    assert stacked() == [(0, 6), (90, 3)]


def test_a_film_of_stacks_is_joined_frame_by_frame(tmp_path, model):
    film = write_time_series(tmp_path / "f.tif", np.stack([stack()[:5], stack()[4:]]))
    assert [row["count"] for row in api.predict(film, model, tmp_path / "out")] == [6, 3]
    assert tifffile.imread(tmp_path / "out/labels/f.tif.tif").shape == (2, 5, 64, 80)
