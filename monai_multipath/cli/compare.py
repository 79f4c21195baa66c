from typing import Annotated, Literal

from typer import Option

from .options import Data, Device, Groups, Labels, Masks, Out, Precision, Seed, Size, given
from .start_up import heavy_imports


def compare(
    data: Data,
    out: Out,
    minutes: Annotated[float | None, Option(help="The time for the whole study.")] = None,
    epochs: Annotated[int | None, Option(help="The length of each run.")] = None,
    folds: Annotated[int | None, Option(help="5 by default.")] = None,
    size: Size = None,
    networks: Annotated[
        list[str] | None, Option("--network", help="By name; repeat it. By default the paper's six.")
    ] = None,
    protocol: Annotated[
        Literal["held-out", "paper"] | None, Option(help="Ours, or the paper's flattering one.")
    ] = None,
    labels: Labels = None,
    masks: Masks = None,
    groups: Groups = None,
    seed: Seed = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Cross-validate networks on the same folds. Run it again to resume."""
    arguments = given(locals())
    with heavy_imports():
        from .. import study

    study.compare(**arguments)
