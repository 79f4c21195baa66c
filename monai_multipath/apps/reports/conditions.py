"""An experiment's tables from a results folder, its plots, and its table as people read it."""

import io
import itertools
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...io.images.scenes import row_letters
from ...results.conditions import ConditionTables, Experiment, Observation, condition_tables
from ...results.record import Entry, Shared
from ...results.tables import BY_COLOUR, colour_columns, flags_of, is_sorted
from ..colonies.results import stated_count
from .page import Sortable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TITLES = {
    "count": "Count",
    "covered_share": "Share covered",
    r"count_colour_(.*)": r"Count, \1",
    r"count_class_(.*)": r"Count, class \1",
    "positive_share_dab": "Share positive for DAB",
    r"positive_share_(\d+)": r"Share positive in channel \1",
    "h_score": "H-score",
    r"mean_nucleus_ratio_(\d+)": r"Nucleus / cytoplasm, channel \1",
    r"mean_ring_ratio_(\d+)": r"Object / ring, channel \1",
    r"mean_foci_(\d+)": r"Foci per object, channel \1",
    "mean_diameter": "Mean diameter",
}
CONDITIONS_NOTE = "Means ± standard deviations over n. The sites of a well are averaged first, and count once."
_PLATES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))
MOST_CONDITIONS, MOST_LINES, MOST_PLATES, MOST_PANELS = 100, 20, 8, 9


def experiment_tables(
    experiment: Experiment, entries: Sequence[Entry], shared: Shared, observations: Sequence[Observation] = ()
) -> ConditionTables:
    """Average a folder's results by condition.

    Args:
        experiment: what the folder has been told.
        entries: its images, as they stand.
        shared: what they have in common.
        observations: the experiment's, to save working them out again.

    Returns:
        The tables, which are empty without a sheet of conditions.
    """
    observed, colours = [], colour_columns(entries, shared)
    for each in observations or experiment.observations(entries):
        row: dict[str, Any] = next((r for r in each.entry.regions if r["region"] == each.region), each.entry.row)
        stated = {column: value for column, value in row.items() if not column.startswith(BY_COLOUR)}
        stated |= {"count": stated_count(row)} if each.entry.method else {}
        if isinstance(stated.get("count"), int) and is_sorted(row):  # A row names only the colours that it has.
            stated |= {column: row.get(column, 0) for column in colours}
        observed.append((each, stated | {"flags": flags_of(each.entry, shared, row), "error": each.entry.error}))
    return condition_tables(observed, experiment.names)


def assay_titles(columns: Sequence[str]) -> dict[str, str]:
    """Pick the measures that pages show for each image, beside its counts and positive shares.

    Args:
        columns: of ``counts.csv``.

    Returns:
        The title of each, by its column.
    """
    return {
        c: title for c, title in _measure_titles(columns).items() if not c.startswith(("count", "positive", "mean_d"))
    }


def short(value: float | None) -> str:
    """Round a measure for a page.

    Args:
        value: the measure, if there is one.

    Returns:
        Three significant digits, or a whole number.
    """
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _measure_titles(columns: Sequence[str]) -> dict[str, str]:
    if any(column.startswith(("mean_nucleus_ratio_", "mean_foci_")) for column in columns):
        columns = [column for column in columns if not column.startswith("mean_ring_ratio_")]  # Those were asked for.
    matches = ((re.fullmatch(pattern, column), title) for pattern, title in _TITLES.items() for column in columns)
    return {found[0]: found.expand(title) for found, title in matches if found}


def readable_conditions(tables: ConditionTables) -> list[dict[str, Any]]:
    """Make the table of conditions as pages show it.

    Args:
        tables: the experiment's.

    Returns:
        A row for each condition, with each mean and its standard deviation. Of a time series it has the last frame.
    """

    def cell(row: Mapping[str, Any], column: str) -> Sortable:
        numbers = filter(None, (short(row[column]), short(row[f"{column}_sd"])))
        fewer = f" (n = {row[f'{column}_n']})" if row.get(f"{column}_n", row["n"]) != row["n"] else ""
        return Sortable("\u00a0±\u00a0".join(numbers) + fewer, row[column])

    titles, has_flags = _titles(tables), any(row["flags"] for row in tables.conditions)
    return [
        {"Condition": row["condition"]}
        | ({"Frame": row["frame"]} if "frame" in row else {})
        | {"n": Sortable(f"{row['n']} {row['n_of'].removesuffix('s' * (row['n'] == 1))}", row["n"])}
        | {title: cell(row, column) for column, title in titles.items()}
        | ({"To check": row["flags"].replace(" | ", "\n")} if has_flags else {})
        for row in {row["condition"]: row for row in tables.conditions}.values()
    ]


def condition_plots(tables: ConditionTables) -> dict[str, bytes]:
    """Draw an experiment.

    Args:
        tables: the experiment's.

    Returns:
        PNG files by name: ``conditions.png`` with every replicate, and ``plate_map.png`` if there are wells.
    """
    from matplotlib import rc_context

    titles = dict(list(_titles(tables).items())[:MOST_PANELS])
    plots = {}
    for name, draw in (("conditions.png", _replicates), ("plate_map.png", _heat_maps)) if titles else ():
        with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The table has the names that the font cannot draw.
            if figure := draw(tables, titles):
                figure.savefig(file := io.BytesIO(), format="png", dpi=100)
                plots[name] = file.getvalue()
    return plots


def _titles(tables: ConditionTables) -> dict[str, str]:
    unit = next((row["unit"] for row in tables.conditions), "").replace("um", "µm")
    return {c: t + f" ({unit})" * (c == "mean_diameter") for c, t in _measure_titles(tables.measures).items()}


def _panels(count: int, width: float, height: float) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    columns = min(count, max(1, int(14 // width)))
    rows = math.ceil(count / columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _values(rows: Sequence[Mapping[str, Any]], column: str) -> np.ndarray:
    return np.array([row[column] for row in rows], float)


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:12]}…{name[-11:]}"


def _by(rows: Sequence[Mapping[str, Any]], column: str) -> dict[str, list[Mapping[str, Any]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def _replicates(tables: ConditionTables, titles: Mapping[str, str]) -> "Figure":
    """A dot for each replicate with the mean and its standard deviation, or over time a line for each."""
    is_series = len({row.get("frame") for row in tables.conditions}) > 1
    means, replicates = _by(tables.conditions, "condition"), _by(tables.replicates, "condition")
    names = list(means)[: MOST_LINES if is_series else MOST_CONDITIONS]
    figure, panels = _panels(len(titles), 4.4 if is_series else max(2.8, 1.2 + 0.3 * len(names)), 3.2)
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        for place, name in enumerate(names):
            if is_series:
                style: Any = {"color": f"C{place % 10}", "linestyle": "--" if place >= 10 else "-"}
                for own in _by(replicates[name], "replicate").values():
                    axes.plot(_values(own, "frame"), _values(own, column), marker=".", ms=3, lw=0.6, alpha=0.4, **style)
                axes.plot(_values(means[name], "frame"), _values(means[name], column), lw=2, **style)
                continue
            values = _values(replicates[name], column)
            axes.plot(place + np.linspace(-0.3, 0.3, len(values) + 2)[1:-1], values, "o", color="C0", ms=5, alpha=0.6)
            mean, spread = _values(means[name], column), _values(means[name], f"{column}_sd")
            axes.errorbar(place, mean, spread, fmt="k_", ms=16, capsize=3)
        if is_series:
            axes.set_xlabel("Frame")
            axes.locator_params("x", integer=True)
        else:
            axes.set_xticks(range(len(names)), map(_short, names), rotation=40, ha="right", rotation_mode="anchor")
            axes.set_xlim(-0.6, len(names) - 0.4)
        axes.set(title=title, ylim=(0, 1.08 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else 1))
        axes.spines[["top", "right"]].set_visible(False)
    if is_series:
        lines = [line for line in axes.lines if line.get_linewidth() == 2]
        figure.legend(lines, [f" {_short(name)}" for name in names], loc="outside right upper")
    if len(means) > len(names):
        figure.suptitle(f"The first {len(names)} of {len(means):,} conditions")
    return figure


def _heat_maps(tables: ConditionTables, titles: Mapping[str, str]) -> "Figure | None":
    """Each plate's wells in their places, on one scale for each measure. Of a time series it is the last frame."""
    plates = _by([row for row in tables.wells if row["well"]], "plate")
    if not plates:
        return None
    places = {row["well"]: _well_position(row["well"]) for own in plates.values() for row in own}
    needed = np.max(list(places.values()), axis=0) + 1
    shape = next((shape for shape in _PLATES if (needed <= shape).all()), tuple(needed))
    shown = list(plates)[:MOST_PLATES]
    figure, panels = _panels(len(titles) * len(shown), 4.4, 3.0)
    for axes, ((column, title), plate) in zip(panels, itertools.product(titles.items(), shown), strict=True):
        grid, everywhere = np.full(shape, np.nan), _values(tables.wells, column)
        for row in plates[plate]:
            grid[places[row["well"]]] = np.nan if row[column] is None else row[column]
        limits = {"vmin": np.nanmin(everywhere), "vmax": np.nanmax(everywhere)}
        figure.colorbar(axes.imshow(grid, **limits), shrink=0.8)
        step = 1 + shape[1] // 20
        axes.set_xticks(range(0, shape[1], step), map(str, range(1, shape[1] + 1, step)))
        axes.set_yticks(range(0, shape[0], step), map(row_letters, range(0, shape[0], step)))
        axes.set(title=title + f"\n{_short(plate)}" * (len(plates) > 1), facecolor="0.93")
    if len(plates) > len(shown):
        figure.suptitle(f"The first {len(shown)} of {len(plates):,} plates")
    return figure


def _well_position(well: str) -> tuple[int, int]:
    """The row and column, from 0, of a well such as B02."""
    return 26 * (len(well) - 3) + ord(well[-3]) - ord("A"), int(well[-2:]) - 1
