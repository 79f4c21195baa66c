"""Cropping the padding around an image."""

import numpy as np

SMALLEST_CONTENT = 32  # Pixels along each axis.


def within_padding(pixels: np.ndarray) -> tuple[slice, ...]:
    """Find the image inside any upright padding of one colour, so that it gives the same result as without it.

    Args:
        pixels: channels first. A volume is not cropped.

    Returns:
        A slice for each spatial axis.
    """
    whole = tuple(slice(0, side) for side in pixels.shape[1:])
    if len(whole) != 2:
        return whole
    sides = [pixels, pixels[:, ::-1], pixels.swapaxes(1, 2), pixels.swapaxes(1, 2)[:, ::-1]]
    widths = [_filled_lines(side) for side in sides]
    rows, columns = slice(widths[0], whole[0].stop - widths[1]), slice(widths[2], whole[1].stop - widths[3])
    if not any(widths) or min(pixels[0, rows, columns].shape) < SMALLEST_CONTENT:
        return whole
    for index, (side, along) in enumerate(zip(sides, (columns, columns, rows, rows), strict=True)):
        # Padding ends along a whole line of texture, and a flat background only where the first object touches it.
        line = side[:, widths[index], along]
        if (line == side[:, 0, :1]).all(axis=0).mean() > 0.5 or (line[:, 1:] != line[:, :-1]).any(axis=0).mean() < 0.05:
            widths[index] = 0
    return slice(widths[0], whole[0].stop - widths[1]), slice(widths[2], whole[1].stop - widths[3])


def _filled_lines(pixels: np.ndarray) -> int:
    """Count the rows from the top that have only the corner's colour."""
    rows = range(pixels.shape[1])
    return next((row for row in rows if (pixels[:, row] != pixels[:, 0, :1]).any()), len(rows))
