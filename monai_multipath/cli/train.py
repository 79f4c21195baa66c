from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from .options import Counting, Data, Device, Groups, Labels, Masks, Out, Precision, Recipe, Seed, Size, given
from .start_up import heavy_imports


def train(
    data: Data,
    out: Out,
    minutes: Annotated[float | None, Option(help="Fit the whole schedule to this time.")] = None,
    epochs: Annotated[int | None, Option(help="Train for this many epochs, reproducibly.")] = None,
    from_model: Annotated[Path | None, Option("--from", help="Fine-tune a run's folder, nuclei or colonies.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in --out, or start it if there is none.")
    ] = False,
    labels: Labels = None,
    plates: Annotated[bool, Option("--plates", help="The images are Petri dishes; needed only with masks.")] = False,
    network: Annotated[str | None, Option(help="One of ours or of MONAI's, by name.")] = None,
    size: Size = None,
    recipe: Recipe = None,
    masks: Masks = None,
    groups: Groups = None,
    exclude: Annotated[list[str] | None, Option(help="An image to leave out; may be repeated.")] = None,
    validation_images: Annotated[
        list[str] | None, Option("--validate-on", help="An image to validate on; may be repeated.")
    ] = None,
    validation_share: Annotated[float | None, Option(help="Of the images; 0.15 by default.")] = None,
    counting: Counting = None,
    channels: Annotated[int | None, Option(help="Of the network's input; 1 turns colour to grey.")] = None,
    normalisation: Annotated[
        Literal["percentile", "zscore", "plate"] | None, Option(help="Of each image's brightness.")
    ] = None,
    scale: Annotated[float | None, Option(help="Resize images by this factor for the network.")] = None,
    crop: Annotated[list[int] | None, Option(help="The side of a training crop; repeat it for each axis.")] = None,
    batch_size: Annotated[int | None, Option(help="Crops in a step, for each process.")] = None,
    steps_per_epoch: Annotated[int | None, Option(help="Steps between checkpoints.")] = None,
    learning_rate: Annotated[float | None, Option(help="At its highest.")] = None,
    augment: Annotated[float | None, Option(help="Strength of augmentation: 0 none, 1 default, 2 strong.")] = None,
    simulated_share: Annotated[float | None, Option(help="For plates: the share of crops that are simulated.")] = None,
    seed: Seed = None,
    workers: Annotated[int | None, Option(help="Processes that prepare crops.")] = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Train a model on labelled images. What is left out is chosen from the data."""
    arguments = given(locals())
    with heavy_imports():
        from .. import api

    api.train(**arguments)
