"""Compare a fine-tuned model with the model that it started from."""

from pathlib import Path
from typing import Any

from ..core.options import TrainOptions
from ..datasets.folds import Split
from ..datasets.truth import load_truth
from ..inference.predictor import Predictor
from ..metrics.scores import score_image, summarise
from ..metrics.tallies import TRUE
from ..utils.errors import UserError, counted
from ..utils.terminal import say
from .plan import OBJECT_SCORE_WEIGHTS, with_class_f1
from .tuning import LEAST_GAIN

# The validation images also chose the epoch and the thresholds, which biases fewer groups towards the new model.
MIN_VALIDATION_GROUPS = 3


def compare_with_parent(run: Path, parent: Path, split: Split, options: TrainOptions) -> dict[str, Any]:
    """Score both models on the run's validation images, and print which is better.

    Args:
        run: the finished run's folder.
        parent: the model that it started from.
        split: the run's training and validation images.
        options: the run's options, for the device and ``trust``.

    Returns:
        The entries to add to ``training.json``, which are none if the models cannot be compared.
    """
    if not split.held_out or {case.name for case in split.held_out} & {case.name for case in split.kept}:
        say(f"No image was held out, so the model cannot be compared with {parent}.")
        return {}
    scores = dict[str, list[Any]](tuned=[], parent=[])
    try:
        ours, theirs = (Predictor(model, device=options.device, trust=options.trust) for model in (run, parent))
        settings = ours.settings
        classes, others = ((each.class_values, each.class_names) for each in (settings, theirs.settings))
        if classes[0] != others[0] and {settings.counting, theirs.settings.counting} != {"separate"}:
            raise UserError("Their classes differ.")
        # Models that separate objects of different classes can still be compared by the objects alone.
        by_class = settings.classifies_objects and classes == others
        for case in split.held_out:
            for name, predictor in (("tuned", ours), ("parent", theirs)):
                prepared = predictor.prepare(case.image, case.name)
                truth = load_truth(case, prepared.picture, settings.labels, settings.class_values)
                objects = predictor.objects(predictor.maps(prepared), prepared)
                scores[name].append(score_image(objects, truth, settings.classes if by_class else 2)[0])
    except UserError as error:
        say(f"The model cannot be compared with {parent}. {error}")
        return {}
    metric_weights = with_class_f1(OBJECT_SCORE_WEIGHTS) if by_class else OBJECT_SCORE_WEIGHTS
    new, old = ({key: summarise(each)[key] for key in metric_weights} for each in scores.values())
    gain = sum(weight * (new[key] - old[key]) for key, weight in metric_weights.items())
    min_delta = LEAST_GAIN / max(1, sum(score.tally[TRUE] for score in scores["tuned"]))
    is_conclusive = len({case.group for case in split.held_out}) >= MIN_VALIDATION_GROUPS
    verdict = "better than" if gain > min_delta else "worse than" if gain < -min_delta else "no better than"
    outcome = f"the new model is {verdict}" if is_conclusive else "too few to tell whether the new model beats"
    with_class = f"F1 with the right class {new['class_f1']:.3f} against {old['class_f1']:.3f}, " if by_class else ""
    say(
        f"On {counted(len(split.held_out), 'validation image')}, {outcome} {parent}: "
        f"F1 {new['f1']:.3f} against {old['f1']:.3f}, {with_class}"
        f"count error {new['count_error']:.1%} against {old['count_error']:.1%}."
    )
    return {"comparison": {"tuned": new, "parent": old, "helped": bool(gain > min_delta) if is_conclusive else None}}
