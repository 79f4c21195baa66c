"""What a job's options, and the folder as a whole, set for all images: conditions, thresholds, filters and tracks."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.options import PredictOptions
from ..measure.filters import FILTER_NAMES
from ..measure.intensities import automatic_threshold, mean_column
from ..utils.errors import UserError, suggest
from .condition_sheets import read_conditions
from .conditions import Experiment
from .corrected import EXPERIMENT_THRESHOLDS, SIZE_LIMITS
from .current import CONDITIONS, TRACK, CurrentResults
from .intake import Intake
from .record import Entry

CONTROL_PERCENTILE = 99  # So about 1% of the negative control is positive.
MOST_POOLED = 200_000  # Objects, taken evenly from all images.


def assay_edits(
    intake: Intake, options: PredictOptions, has_regions: bool, samples: Collection[str]
) -> list[tuple[str, dict[str, Any]]]:
    """Turn a job's options into edits for all images. They need no new prediction, and stay until they are changed.

    Args:
        intake: the job's images and its folder.
        options: the job's.
        has_regions: whether its images may be divided into regions that are named as wells.
        samples: the names besides the conditions that the option ``control`` may have.

    Returns:
        The actions and values of those that change something.

    Raises:
        UserError: if the sheet is unclear, or an option has nothing to apply to.
    """
    current, edits = intake.current, list[tuple[str, dict[str, Any]]]()
    own = {entry.key: entry for frames in intake.planned.values() for entry in frames}
    entries = list(({entry.key: entry for entry in current.listed()} | own).values())
    if options.conditions:
        given = {name: frames[0] for name, frames in intake.planned.items()}
        edits.append((CONDITIONS, sheet_edit(options.conditions, current, entries, given, has_regions)))
    experiment = current.experiment(*(values for _, values in edits))
    if options.control in experiment.names:
        edits.append(
            (CONDITIONS, {"negative_control": options.control} if options.control != experiment.control else {})
        )
    elif options.control and experiment.sheets and not options.plates and options.control not in samples:
        raise UserError(
            f"The control '{options.control}' is none of the conditions{suggest(options.control, experiment.names)}"
        )
    standing = current.settings()
    limits = {name: value for name in FILTER_NAMES if (value := getattr(options, name)) is not None}
    tracking = {name: value for name in (TRACK, "track_distance") if (value := getattr(options, name)) is not None}
    if options.track and not any(entry.frame for entry in entries):
        raise UserError("Tracks need a time series; give --stack frames for a stack, or --pattern for a file a frame.")
    if options.track_distance and not (standing | tracking).get(TRACK):
        raise UserError("The track_distance setting is for tracks; give --track, or leave it out.")
    # Without a unit, a size is in each image's own.
    limits = {name: [value, ""] if name in SIZE_LIMITS else value for name, value in limits.items()}
    for action, values in (("filter", limits), (TRACK, tracking)):
        edits.append((action, {name: value for name, value in values.items() if standing.get(name) != value}))
    return [(action, values) for action, values in edits if values]


def sheet_edit(
    path: Path, current: CurrentResults, entries: Sequence[Entry], given: Mapping[str, Entry], has_regions: bool
) -> dict[str, Any]:
    """Read a sheet of conditions, for the command line and the review page alike.

    Args:
        path: the sheet.
        current: the folder.
        entries: all of the folder's, with those that come with the sheet.
        given: the images that come with it, by the names that they came under.
        has_regions: whether images that are yet to be counted may have regions that are named as wells.

    Returns:
        The values of an edit. They are empty if the folder has this sheet already.

    Raises:
        UserError: if the sheet is unclear, or fits no image.
    """
    sheet = read_conditions(path, entries, given)
    if not has_regions and not Experiment([sheet]).observations(entries):
        raise UserError(
            f"None of the images is of a well in {path.name}. If their names hold the well, give --pattern, such as "
            "'*_{well}'; otherwise list them in a column image."
        )
    return {} if sheet in current.experiment().sheets else {"conditions": sheet.model_dump(mode="json")}


def settle_thresholds(current: CurrentResults) -> None:
    """Give an experiment one threshold for each channel, in place of each image's own, and note it in the journal.

    It follows the corrected objects of the negative control, or without one those of all conditions.

    Args:
        current: the folder. Its journal must not be held.
    """
    experiment, entries = current.experiment(), [entry for entry in current.listed() if entry.method]
    channels = sorted({c for entry in entries for note in entry.notes for c in note.threshold_channels})
    settled: dict[str, Any] = {}
    if experiment.sheets and channels:
        observations, regions = experiment.observations(entries), defaultdict(set)
        controls = [each for each in observations if each.condition == experiment.control]
        for each in controls or observations:
            regions[each.entry.name].add(each.region)
        source = f"the negative control {experiment.control}" if controls else "all conditions together"
        settled = {"source": source, "channels": _thresholds(current, regions, channels, bool(controls))}
    if settled != current.settings().get(EXPERIMENT_THRESHOLDS, {}):
        with current.journal.changing():
            current.journal.append(action="threshold", values={EXPERIMENT_THRESHOLDS: settled}, by_job=True)


def _thresholds(
    current: CurrentResults, regions: Mapping[str, set[str]], channels: Sequence[int], is_control: bool
) -> dict[str, float | None]:
    """Each channel's threshold from the objects in some ``regions`` of each image, of which "" is all of it."""
    means, backgrounds, dark = defaultdict(list), defaultdict[int, list[float]](list), set[int]()
    for name, own in regions.items():
        result = current.corrected(name)
        chosen = result.counted & (result.region_numbers >= 0)
        chosen &= np.isin(result.table.get("region", ""), list(own)) | ("" in own)
        dark.update(result.details.get("dark_stains", ()))
        for channel in (c for c in channels if mean_column(c, result.in_ring) in result.table):
            values = result.table[mean_column(channel, result.in_ring)][chosen].astype(float)
            means[channel].append(values[:: 1 + len(values) * len(regions) // MOST_POOLED].copy())
            backgrounds[channel] += result.details.get("backgrounds", {}).get(str(channel), [])
    thresholds: dict[str, float | None] = dict.fromkeys(map(str, channels))
    for channel, parts in means.items():
        values = np.concatenate(parts)
        values = values[np.isfinite(values)]
        if not is_control:
            thresholds[str(channel)] = automatic_threshold(values, np.array(backgrounds[channel]), channel in dark)
        elif len(values):
            rank = 100 - CONTROL_PERCENTILE if channel in dark else CONTROL_PERCENTILE
            thresholds[str(channel)] = float(f"{np.percentile(values, rank):.6g}")
    return thresholds
