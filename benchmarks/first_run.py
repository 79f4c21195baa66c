"""What a new user tries first: the default command, five minutes on BBBC039, and the paper's recipe."""

import sys

from harness import arguments, evaluate, measured, read_json, show, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_multipath.core.installed import CELL_BUNDLE

given = arguments(__doc__, "default", "five-minutes", "paper")
training = (sys.executable, "-m", "monai.bundle", "run", "training", "--config_file")
config, overlay = (str(CELL_BUNDLE / "configs" / name) for name in ("train.json", "paper.json"))

if "default" in given.parts:
    show(
        "Default command: seconds",
        measured(*training, config, "--output_dir", given.out / "default").seconds,
        at_most=180,
    )
    show("Default command: validation Dice", read_json(given.out / "default/training.json")["val_dice"], at_least=0.94)

if "five-minutes" in given.parts:
    train(given.data / "bbbc039/train", given.out / "five-minutes", "--minutes", 5)
    scores = evaluate(given.data / "bbbc039/test", given.out / "five-minutes", given.out / "five-minutes-scores")
    show("Five minutes on bbbc039: test Dice", scores["dice"], at_least=0.965)

if "paper" in given.parts:
    steps = ("--epochs", 2, "--steps_per_epoch", 2)
    usage = measured(*training, [config, overlay], "--output_dir", given.out / "paper", *steps)
    first, last = (
        event.value for event in EventAccumulator(str(given.out / "paper/tensorboard")).Reload().Scalars("epoch_loss")
    )
    show("Paper overlay at 512 x 512: loss of steps 1 and 2", first)
    show("Paper overlay at 512 x 512: loss of steps 3 and 4", last, at_most=first)
    show("Paper overlay: GB", usage.gigabytes)
