"""Running a comparison, in one process or in many that share a folder."""

import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...api.catalogue import network_definition
from ...core.installed import refuse_inside_package
from ...core.options import StudyOptions
from ...utils import ranks
from ...utils.terminal import muted, say
from .data_sets import DataSet, load_data_sets
from .plan import StudyPlan, plan_study
from .report import write_study
from .runs import CACHE, Run


def compare(data: str | Path | Sequence[str | Path], out: str | Path, **settings: Any) -> list[dict[str, Any]]:
    """Cross-validate networks on the same folds, seeds, recipe and steps. Call it again to resume.

    Processes claim runs with file locks, so ``torchrun`` spreads a study over devices and machines that share a folder.

    Args:
        data: one or more data set folders.
        out: the study's folder.
        settings: the options of the ``compare`` command, such as ``networks``, ``folds`` and ``minutes``.

    Returns:
        The rows of ``results.csv`` in the process that finishes last and writes the report, and an empty list in
        others.
    """
    options, folder, processes = StudyOptions.checked(data=data, **settings), Path(out), ranks.launched_processes()
    for network in options.networks:
        network_definition(network, options.size)
    refuse_inside_package(folder)
    with ranks.working_alone():
        sets = load_data_sets(options)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            plan = plan_study(sets, options, folder, processes)
        runs = [
            Run(folder, s, network, fold) for s in sets for fold in range(options.folds) for network in options.networks
        ]
        _announce(runs, plan, sets, processes)
        say(f"Watch them with: tensorboard --logdir {folder / 'runs'}")
        for number, run in enumerate(runs, start=1):
            run.scores.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout), FileLock(run.scores / ".lock").acquire(blocking=False):
                if not run.is_done:
                    say(f"Run {number} of {len(runs)}: {run.network} on {run.data.name}, fold {run.fold + 1}")
                    with muted():
                        run.carry_out(plan.data[run.data.name], options)
        if not all(run.is_done for run in runs):
            return []
        with FileLock(folder / ".lock"):
            shutil.rmtree(folder / CACHE, ignore_errors=True)
            return write_study(runs, plan, options, folder)


def _announce(runs: list[Run], plan: StudyPlan, sets: list[DataSet], processes: int) -> None:
    left = [plan.data[run.data.name].seconds_per_fold[run.network] for run in runs if not run.is_done]
    minutes = math.ceil(sum(left) / processes / 60)
    say(f"{len(left)} of {len(runs)} runs to do, which will take about {minutes} minutes.")
    for data in sets:
        steps = plan.data[data.name].epochs * plan.data[data.name].steps_per_epoch
        say(f"{data.name}: {data.checked.summary()} {steps} steps a run. {data.splits[0].note}")
