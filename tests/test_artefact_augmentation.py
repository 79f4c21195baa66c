"""``RandArtefactd``."""

import torch

from monai_multipath.transforms import RandArtefactd


def test_a_margin_is_background_hidden_objects_teach_nothing_and_the_input_is_left_alone():
    crop = {key: torch.full((1, 48, 64), 0.5) for key in ("image", "coverage", "depth", "weight")}
    crop["label"] = torch.ones(1, 48, 64)
    transform = RandArtefactd(0.2).set_random_state(0)
    results = [transform(crop) for _ in range(200)]
    drawn, hidden = ([each[key] != crop[key] for each in results] for key in ("image", "label"))
    assert 80 < sum(mask.any() for mask in drawn) < 115 and 25 < sum(mask.any() for mask in hidden) < 55
    for each, ink, margin in zip(results, drawn, hidden, strict=True):
        assert ink[margin].all() and not each["coverage"][margin].any() and not each["depth"][margin].any()
        assert (each["weight"] == torch.where(margin, 1, torch.where(ink, 0, 0.5))).all()
    assert (crop["image"] == 0.5).all() and crop["label"].all()
