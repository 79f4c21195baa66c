"""Relate what earlier releases stored in a run's settings, checkpoint, record and configs to today's forms."""

import copy
import json
import re
from collections.abc import Mapping
from typing import Any

# All three are about formats 1 and 2.
FINE_TUNING_RATE = 3e-3
UNSTORED_OPTIONS = ("groups", "exclude", "validation_images", "window")
COMPARABLE_EDITS = ("loss", "optimizer")


def upgraded_settings(content: Mapping[str, Any]) -> dict[str, Any]:
    """Add what older settings imply. Their other missing fields have defaults that keep their predictions.

    Args:
        content: ``settings.json`` of any released format.

    Returns:
        The fields of today's format, with the stored ``format_version``.
    """
    return {**content, **({"blend_channels": True} if content["format_version"] < 3 else {})}


def upgraded_checkpoint(content: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Split the single state of formats 1 and 2 among the handlers, and decode their options.

    Those formats stored each option as JSON text or as the word "default".

    Args:
        content: ``resume.pt`` of any released format.
        defaults: the training options' default values.

    Returns:
        The fields of a ``StoredRun``.
    """
    if content["format_version"] >= 3:
        return dict(content)
    said, state = content["fingerprint"], content["state"]
    known = [name for name in defaults if name in said and name not in UNSTORED_OPTIONS]
    return {
        "format_version": content["format_version"],
        "options": {name: defaults[name] if said[name] == "default" else json.loads(said[name]) for name in known},
        "edits": {key: None for key in COMPARABLE_EDITS if said[key] != "default"},
        "data_digest": said["the data"],
        "processes": int(said["the number of processes"]),
        "epoch": state["epoch"],
        "iteration": None,
        "finished": state["finished"],
        "states": {
            "network": content["network"],
            "optimizer": content["optimizer"],
            "Clock": {"elapsed": state["seconds"]}
            | {name: state[name] for name in ("progress", "validation_seconds", "validated_at")},
            "LossMonitor": {"lowest": state["lowest_loss"], "epochs_since_lowest": state["epochs_without_lower_loss"]},
            "BestWeights": {
                "weights": state["best_weights"],
                "metrics": state["best_metrics"],
                "epoch": state["best_epoch"],
            },
        },
    }


def comparable_edits(edits: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Reduce a config's edits to what a checkpoint can be compared with.

    Before format 3 edits named other parts, so only their places can be compared.

    Args:
        edits: how a config differs from the installed one, by top-level key.
        format_version: the checkpoint's.

    Returns:
        The edits as :func:`upgraded_checkpoint` would give them.
    """
    return dict(edits) if format_version >= 3 else {key: None for key in COMPARABLE_EDITS if key in edits}


def unstated_hyperparameters(record: Mapping[str, Any], checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Recover what ``training.json`` did not state before format 3.

    Args:
        record: the run's ``training.json``.
        checkpoint: what :func:`upgraded_checkpoint` returned for the run.

    Returns:
        The missing fields of its ``Hyperparameters``.
    """
    if checkpoint["format_version"] >= 3:
        return {}
    simulated = re.search(r"(\d+)% of crops simulated", record["choices"][0])
    default_rate, weights = checkpoint["options"]["learning_rate"] is None, checkpoint["states"]["network"]
    batches = [int(count) for name, count in weights.items() if name.endswith("batches_tracked")]
    return {
        "simulated_share": int(simulated[1]) / 100 if simulated else 0,
        # Batch norm counts its batches, and a fine-tuned network's count includes its parent's.
        "fine_tuning": (default_rate and record["learning_rate"] == FINE_TUNING_RATE)
        or max(batches, default=0) > checkpoint["epoch"] * record["steps_per_epoch"],
    }


def earlier_defaults(installed: Mapping[str, Any]) -> dict[str, Any]:
    """Rebuild a config as releases 0.3 to 0.5 installed it, so that the copies in their runs do not count as edited.

    Args:
        installed: today's ``train.json``, ``inference.json`` or ``evaluate.json``.

    Returns:
        A copy with the parts that have changed since then restored.
    """
    config = copy.deepcopy(dict(installed))
    if "train" in config:
        del config["best"]["min_delta"]
        config["best"]["luck"] = "$@plan.score_luck"
        steps = config["train"]["preprocessing"]["transforms"]
        steps[:] = [step for step in steps if not step["_target_"].endswith(".RandArtefactd")]
    else:
        ours, model = (
            "monai_multipath.transforms",
            {"settings": "$@predictor.settings", "channel": "$@predictor.channel"},
        )
        config["preprocessing"]["transforms"] = [
            {"_target_": f"{ours}.ReadImaged", "keys": "image", "keep_type": True},
            {"_target_": f"{ours}.ToWorkingGridd", **model},
        ]
        config["postprocessing"]["_desc_"] = "Objects are found in pred as these transforms leave it."
    return config
