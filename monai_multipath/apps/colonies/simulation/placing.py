"""Where synthetic colonies lie, and which pixels belong to each."""

import numpy as np

from .canvas import Canvas, smooth

AGAR_MM2 = 5400


def scatter(
    canvas: Canvas, radius: float, per_plate: float, may_clump: bool, spread: float = 0, closeness: float = 1
) -> np.ndarray:
    """Place colonies alone, in pairs, clumps and chains, but none hidden in another.

    Args:
        canvas: the window in which they lie.
        radius: the usual one, in pixels.
        per_plate: how many a whole plate would have at this density.
        may_clump: whether they touch more often than by chance.
        spread: of the radii's logarithms. By default it is drawn.
        closeness: the least distance between centres, as a multiple of that at which clear outlines tell two apart.

    Returns:
        Each colony's row, column and radius.
    """
    random, margin = canvas.random, radius
    expected = per_plate * ((canvas.side + 2 * margin) / canvas.mm) ** 2 / AGAR_MM2
    spread, clumping = spread or random.uniform(0.03, 0.3), may_clump * random.choice([0.03, 0.2, 0.5])
    placed = np.zeros((random.poisson(expected), 3))
    count, heading = 0, 0.0
    reach_of_growth = min(0.97, canvas.agar_edge + random.uniform(0, 0.04))  # Some are seen through the wall.
    for _ in range(len(placed)):
        size = max(
            max(1.3, canvas.coarseness),
            radius * np.exp(random.normal(0, spread)) * (random.uniform(0.3, 0.7) if canvas.chance(0.06) else 1),
        )
        centre = random.uniform(-margin, canvas.side + margin, 2)
        if count and canvas.chance(clumping):
            heading += random.normal(0, 1.3)
            reach = (size + placed[count - 1, 2]) * random.uniform(0.45 * closeness, 1.1 * max(1, closeness))
            centre = placed[count - 1, :2] + reach * np.array([np.sin(heading), np.cos(heading)])
        others = placed[:count]
        room = closeness * np.maximum(0.42 * (others[:, 2] + size) + 1, 0.85 * np.maximum(others[:, 2], size))
        on_agar = canvas.radius[tuple(centre.clip(0, canvas.side - 1).astype(int))] < reach_of_growth
        room = np.maximum(room, np.abs(others[:, 2] - size) * 1.2)
        if on_agar and (np.hypot(*(others[:, :2] - centre).T) > room).all():
            placed[count] = (*centre, size)
            count += 1
    return placed[:count]


def add_labels(labels: np.ndarray, ids: np.ndarray, inside: np.ndarray) -> None:
    """Write new objects over a label image, numbered after those that it has.

    Args:
        labels: changed in place.
        ids: each pixel's nearest new object.
        inside: the pixels that belong to it.
    """
    labels[inside] = ids[inside] + max(0, labels.max())


def territories(canvas: Canvas, colonies: np.ndarray, ragged: float, oblong: bool = False) -> tuple[np.ndarray, ...]:
    """Assign each pixel to its nearest colony.

    Args:
        canvas: the window.
        colonies: each colony's row, column and radius in pixels.
        ragged: the spread of the waves in an outline, as a share of its radius.
        oblong: make lenses, like the colonies inside a poured plate.

    Returns:
        For each pixel: the colony's id, the offsets down and across from its centre in radii, and its radius.
    """
    shape = canvas.radius.shape
    ids, nearest = np.zeros(shape, np.int32), np.full(shape, 9, np.float32)
    down, across, size = np.full(shape, 9, np.float32), np.zeros(shape, np.float32), np.full(shape, 9, np.float32)
    for label, (row, column, radius) in enumerate(colonies.tolist(), start=1):
        box = tuple(slice(max(0, int(c - 2.6 * radius - 2)), max(0, int(c + 2.6 * radius + 3))) for c in (row, column))
        y, x = canvas.upright((canvas.rows[box] - row) / radius, (canvas.columns[box] - column) / radius)
        angle = np.arctan2(y, x)
        waves = canvas.random.normal(0, ragged, 3).tolist()
        swell = 1 + sum(wave * np.cos((k + 2) * angle + 700 * wave) / (1 + k / 2) for k, wave in enumerate(waves))
        if oblong:
            swell = swell / np.hypot(1, canvas.random.uniform(0, min(2, radius / 2)) * np.cos(angle + 700 * waves[0]))
        y, x = y / swell, x / swell
        out = np.sqrt(y * y + x * x)
        mine = out < nearest[box]
        nearest[box][mine], down[box][mine], across[box][mine] = out[mine], y[mine], x[mine]
        ids[box][mine], size[box][mine] = label, radius
    return ids, down, across, size


def fused(out: np.ndarray, size: np.ndarray, reach: float) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Let touching colonies flow together, so that their necks fill and they share one surface.

    Args:
        out: each pixel's distance from its colony's centre, in radii.
        size: that colony's radius, in pixels.
        reach: how far the surface is smoothed, in pixels.

    Returns:
        The new ``out``, and the surface's slope down and across, which is 1 at a lone colony's edge.
    """
    beyond = ((out - 1) * size).clip(max=3 * reach)
    even = smooth(beyond, reach)
    out = np.where((even < beyond) & (beyond < reach), (1 + even / size).clip(0), out)
    down, across = np.gradient(even)
    return out, (down * out.clip(max=1.2), across * out.clip(max=1.2))
