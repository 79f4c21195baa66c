"""Default layers and pathway presets, and the check that all pathways reach the same total stride."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np


class Pathway(NamedTuple):
    """One pathway of a Multi-Path U-Net.

    Attributes:
        window: the pooling window: one number, or one for each axis.
        widths: the number of channels at each level.
        encoder: convolutions, or the blocks of SAM 2.1's encoder.
    """

    window: int | Sequence[int]
    widths: Sequence[int]
    encoder: Literal["convolutions", "hiera"] = "convolutions"


class ResolvedPathway(NamedTuple):
    """A validated :class:`Pathway`.

    Attributes:
        window: the pooling window along each axis.
        widths: the number of channels at each level.
        is_hiera: whether its encoder is SAM 2.1's.
    """

    window: tuple[int, ...]
    widths: tuple[int, ...]
    is_hiera: bool


class HieraBlock(NamedTuple):
    """One block of SAM 2.1's encoder.

    Attributes:
        in_width: its input's channels.
        width: its output's channels.
        window: the side of its attention windows.
        shift: the offset of those windows.
        is_biased: whether it has a position bias.
    """

    in_width: int
    width: int
    window: int
    shift: int = 0
    is_biased: bool = False

    def offsets(self) -> np.ndarray:
        """Index the relative position of each pair of tokens in a window.

        Returns:
            Indices into the position bias, of shape (tokens, tokens).
        """
        rows, columns = np.indices((self.window, self.window)).reshape(2, -1)
        down, across = (places[:, None] - places + self.window - 1 for places in (rows, columns))
        return down * (2 * self.window - 1) + across


PathwaysLike = str | Sequence[Pathway | Mapping[str, Any] | Sequence[Any]]

PATHWAY_PRESETS: dict[str, tuple[Pathway, ...]] = {
    "paper": (Pathway(4, (40, 240)), Pathway(2, (40, 80, 160, 220))),
    "three": (Pathway(8, (32, 96)), Pathway(4, (32, 96, 160)), Pathway(2, (32, 48, 64, 96, 128, 160))),
    "small": (Pathway(4, (8, 32)), Pathway(2, (8, 16, 32, 64))),
    "medium": (Pathway(4, (16, 48)), Pathway(2, (32, 48, 64, 96))),
    "sam2": (Pathway(4, (32,)), Pathway(2, (64, 96), "hiera")),
}
STEM_STRIDES = {"medium": 2, "sam2": 4}
HIERA_BLOCKS = (
    HieraBlock(96, 96, 8),
    HieraBlock(96, 192, 8),
    HieraBlock(192, 192, 4),
    HieraBlock(192, 384, 4),
    *(HieraBlock(384, 384, 8, shift, is_biased=True) for shift in (0, 4, 0, 4)),
)
HIERA_SKIPS, HIERA_HEAD_WIDTH = (0, 2), 96
HIERA_PATCH, HIERA_MULTIPLE = 4, 32  # Its first stride, and what its windows need the image's sides to be multiples of.
SAM2_MEAN, SAM2_SPREAD = 0.45, 0.28  # Of an image whose values run from 0 to 1.
PLAIN_FEATURES = (30, 60, 120, 240, 320)
PAPER_ACT = ("leakyrelu", {"negative_slope": 0.1, "inplace": True})
PAPER_NORM = ("instance", {"affine": True})


def resolve_pathways(pathways: PathwaysLike, spatial_dims: int) -> list[ResolvedPathway]:
    """Validate a network's pathways.

    Args:
        pathways: a preset's name, or a window, widths and optionally an encoder for each pathway.
        spatial_dims: the number of spatial axes.

    Returns:
        The pathways, each with a window for every axis.

    Raises:
        ValueError: if one is invalid, or their total strides differ. The message suggests a set that works.
    """
    if isinstance(pathways, str):
        if pathways not in PATHWAY_PRESETS:
            raise ValueError(f"Unknown pathway preset {pathways!r}; choose from {', '.join(PATHWAY_PRESETS)}.")
        pathways = PATHWAY_PRESETS[pathways]
    resolved = []
    for given in pathways:
        window, widths, encoder = Pathway(**given) if isinstance(given, Mapping) else Pathway(*given)
        window = (window,) * spatial_dims if isinstance(window, int) else tuple(window)
        if len(window) != spatial_dims or min(window) < 1:
            raise ValueError(f"A window is one positive number or {spatial_dims} of them, not {window}.")
        if not widths or min(widths) < 1:
            raise ValueError(f"A pathway needs at least one width, all positive, not {widths}.")
        if encoder not in ("convolutions", "hiera"):
            raise ValueError(f"A pathway's encoder is 'convolutions' or 'hiera', not {encoder!r}.")
        if encoder == "hiera" and (window not in ((2, 2), (2, 2, 1)) or len(widths) != len(HIERA_SKIPS)):
            raise ValueError("A Hiera pathway has two widths, and the window 2 for 2D images or (2, 2, 1) for volumes.")
        resolved.append(ResolvedPathway(window, tuple(widths), encoder == "hiera"))
    if not resolved:
        raise ValueError("The network needs at least one pathway.")
    strides = [total_stride(window, len(widths)) for window, widths, _ in resolved]
    if len(set(strides)) > 1:
        found = "; ".join(
            f"window {window} over {len(widths)} levels gives {stride}"
            for (window, widths, _), stride in zip(resolved, strides, strict=True)
        )
        raise ValueError(
            f"The pathways must reach the same total stride, but {found}. "
            f"This set would work: {_working_example([pathway.window for pathway in resolved])}."
        )
    return resolved


def stem_stride_of(pathways: PathwaysLike, given: int | Sequence[int] | None, spatial_dims: int) -> tuple[int, ...]:
    """Resolve the stem's stride.

    Args:
        pathways: a preset's name, or the pathways.
        given: one stride, one for each axis, or ``None`` for the preset's.
        spatial_dims: the number of spatial axes.

    Returns:
        The stride along each axis.
    """
    if given is None:
        given = STEM_STRIDES.get(pathways, 1) if isinstance(pathways, str) else 1
    stride = (given,) * spatial_dims if isinstance(given, int) else tuple(given)
    if len(stride) != spatial_dims or min(stride) < 1:
        raise ValueError(f"The stem's stride is at least 1, as one number or {spatial_dims} of them, not {given}.")
    return stride


def size_multiples(pathways: Sequence[ResolvedPathway], stem_stride: Sequence[int]) -> tuple[int, ...]:
    """Compute the total stride of the stem and the pathways.

    Args:
        pathways: from :func:`resolve_pathways`.
        stem_stride: along each axis.

    Returns:
        What each side of the padded input must be a multiple of.
    """
    if not any(pathway.is_hiera for pathway in pathways):
        below = total_stride(pathways[0].window, len(pathways[0].widths))
        return tuple(stem * step for stem, step in zip(stem_stride, below, strict=True))
    dims = len(stem_stride)
    if tuple(stem_stride) != (HIERA_PATCH, HIERA_PATCH, 1)[:dims]:
        needed = HIERA_PATCH if dims == 2 else (HIERA_PATCH, HIERA_PATCH, 1)
        raise ValueError(f"A Hiera pathway needs stem_stride={needed}, not {tuple(stem_stride)}.")
    return (HIERA_MULTIPLE, HIERA_MULTIPLE, 1)[:dims]


def total_stride(window: Sequence[int], levels: int) -> tuple[int, ...]:
    """Compute a pathway's total downsampling.

    Args:
        window: of its pooling, along each axis.
        levels: its number of poolings.

    Returns:
        The factor along each axis.
    """
    return tuple(size**levels for size in window)


def _working_example(windows: Sequence[tuple[int, ...]]) -> str:
    """Keep the user's windows if some depths reconcile them; otherwise show the paper's."""
    depths = [{total_stride(window, levels): levels for levels in range(8, 0, -1)} for window in windows]
    common = set.intersection(*(set(options) for options in depths))
    if not common:
        return "window 4 with 2 widths, window 2 with 4 widths"
    stride = min(common, key=lambda strides: abs(max(strides) - 16))
    return ", ".join(f"window {w} with {d[stride]} widths" for w, d in zip(windows, depths, strict=True))
