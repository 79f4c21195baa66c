"""The covered share of the shipped cell model, beside the labelled share, on each test/ folder of whole cells."""

import numpy as np
from harness import arguments, show

from monai_multipath import Predictor
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.io.images.files import read_image

SETS = ("usiigaci", "bbbc030", "vicar_qpi", "omnipose")

given, predictor = arguments(__doc__, *SETS), Predictor("cells")
for name in given.parts:
    cases = read_layouts([given.data / "cells" / name / "test"]).cases
    labelled = np.array([(read_image(case.mask, as_labels=True).pixels[0] > 0).mean() for case in cases])
    found = np.array([predictor(read_image(case.image)).covered_share for case in cases])
    show(f"{name}: labelled share, mean of {len(cases)} images", labelled.mean())
    show(f"{name}: covered share", found.mean())
    show(f"{name}: mean absolute difference", np.abs(found - labelled).mean(), at_most=0.05)
    show(f"{name}: largest difference", np.abs(found - labelled).max())
