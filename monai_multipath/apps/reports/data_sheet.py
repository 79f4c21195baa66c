"""The page of ``check``: findings, sizes and each image with its labels."""

from collections import Counter
from pathlib import Path

import numpy as np

from ...datasets.check.checking import DataCheck
from ...datasets.truth import load_truth
from ...io.annotations.masks import UNKNOWN
from ...io.images.files import read_image
from ...io.images.picture import ball_diameter
from ...utils.errors import counted
from ...utils.slabs import sums_by_label
from ...utils.terminal import with_progress
from ...visualize import DOUBTFUL, GOOD, class_colours, class_legend
from .page import Section, card_html, card_view, size_bins, write_page

MOST_IMAGES = 200


def write_data_sheet(found: DataCheck, path: Path) -> None:
    """Write the page.

    Args:
        found: the result of the data check.
        path: the HTML file.
    """
    shown = found.records[:: -(-len(found.records) // MOST_IMAGES) or 1]
    kind = "instances" if found.labels == "classes" and found.class_values == [1] else found.labels
    by_class = kind == "classes" and len(found.class_values) > 1
    cards, sizes = [], Counter[int]()
    for record in with_progress(shown, "Drawing"):
        picture = read_image(record.case.image)
        truth = load_truth(record.case, picture, kind, found.class_values)
        layers = []
        if truth.labels is not None:
            layers.append(((truth.labels == UNKNOWN).astype(np.int8), np.array([DOUBTFUL])))
            if by_class:
                layers.append((truth.class_map(), class_colours(range(1, len(found.class_values) + 1))))
            elif truth.object_classes is not None:
                classes = truth.object_classes
                layers.append((truth.labels, np.where(classes, class_colours(classes), GOOD)))
            else:
                layers.append((truth.labels, np.full(truth.count, GOOD)))
            pixels = sums_by_label(truth.labels.clip(0))
            sizes += size_bins(ball_diameter(pixels[pixels > 0], truth.labels.ndim))
        view = card_view(picture, layers, images=len(shown))
        cards.append(card_html(record.case.name, counted(truth.count, "object"), view=view))
    rows = [{"kind": "problem" if each.is_problem else "note", "finding": each.message} for each in found.findings]
    summary = found.summary() + (f" {len(shown)} of the images are drawn." if len(shown) < len(found.records) else "")
    legend = {GOOD: "label (a fitted disc for a box or dot)"}
    if by_class:
        legend = class_legend(found.class_values, found.class_names)
    elif found.has_object_classes:
        legend = class_legend(found.class_values, found.class_names)
        if sum(found.class_counts().values()) < sum(map(found.object_count, found.records)):
            legend[GOOD] = "without a class"
    legend[DOUBTFUL] = "ignored or not outlined, so left out"
    write_page(
        path, "Data check", summary, cards, [Section("Findings", rows, "" if rows else "None.")], legend, {"px": sizes}
    )
