"""The registry of steps, and what the steps of one model may know of another's."""

import ast
import inspect
import subprocess
import sys

import numpy as np
import pytest
from support import cells

from monai_multipath import Predictor
from monai_multipath.core import steps
from monai_multipath.core.installed import COLONY_BUNDLE
from monai_multipath.core.settings import Settings
from monai_multipath.inference import pipeline
from monai_multipath.io.images.picture import Picture
from monai_multipath.measure.segmentation import _threshold_notes
from monai_multipath.results.record import Entry

STAGES = [stage for name, stage in vars(pipeline).items() if name.endswith("_STEPS")]


def test_every_step_that_a_model_can_name_is_in_one_stage():
    (table,) = (node for node in ast.walk(ast.parse(inspect.getsource(steps.steps_of))) if isinstance(node, ast.Dict))
    assert sorted(key.value for key in table.keys) == sorted(name for stage in STAGES for name in stage)


def test_the_classifier_is_optional_and_takes_only_its_own_steps_with_it():
    settings = Settings.load(COLONY_BUNDLE).model_copy(update={"classifier": None})
    rescoring = settings.model_copy(update={"classifier": "any"})
    assert steps.steps_of(rescoring) - steps.steps_of(settings) == {
        "separate_candidates",
        "rescore_colonies",
        "flag_wide_range",
    }
    assert steps.steps_of(settings) - steps.steps_of(rescoring) == {"separate_objects"}
    assert "second_look" in settings.model_dump()


@pytest.mark.slow
def test_a_model_for_cells_imports_no_application():
    code = (
        "import sys, numpy; from monai_multipath import Predictor; "
        "Predictor('nuclei')(numpy.eye(64)); print([name for name in sys.modules if 'multipath.apps' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_padded_image_is_mapped_back_to_its_place():
    image, predictor = cells()[0], Predictor("nuclei", diameter=12)
    padded = predictor(np.pad(image, ((40, 0), (0, 30))))
    assert padded.count and np.array_equal(padded.labels[40:, :-30], predictor(image).labels)


@pytest.mark.parametrize("threshold", [1.0, None])
def test_a_format_4_note_on_thresholds_gets_its_channels(threshold):
    picture = Picture(np.zeros((3, 2, 2)), channel_names=("DAPI", "Cy5", "A488"))
    (note,) = _threshold_notes(picture, {2: threshold, 3: threshold})
    stored = {"kind": note.kind, "text": note.text, "is_flag": False}
    assert note.threshold_channels == (2, 3)
    assert Entry.model_validate({"name": "a", "position": 0, "notes": [stored]}).notes == [note]
