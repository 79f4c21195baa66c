"""Writing all that follows from a results folder's record and corrections: tables, the page, labels and outlines."""

import json
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from ... import __version__
from ...io.annotations.writers import write_geojson, write_rois
from ...io.images.files import read_image, write_labels
from ...io.tables.csv_writer import csv_bytes, table_bytes
from ...io.tables.workbook_writer import write_workbook
from ...migrations.samples import earlier_samples
from ...preprocessing.stacks import projected
from ...results import tables
from ...results.assays import settle_thresholds
from ...results.conditions import ConditionTables
from ...results.corrected import SIZE_LIMITS, Corrected
from ...results.current import TRACK
from ...results.folder import ResultsFolder
from ...results.inputs import original_of
from ...results.journal import Edit
from ...results.record import FORMAT_VERSION, Entry, file_key
from ...results.reviewed import write_examples, write_list
from ...utils.errors import counted
from ...utils.files import sha256_of, write_json
from ..colonies.cfu.reporting import USUAL_UNIT
from ..colonies.cfu.shared import PlateShared
from ..colonies.cfu.tables import SampleTables, rule_title, sample_tables, sample_title
from ..colonies.results import PlateResults, can_teach, stated_count
from .conditions import CONDITIONS_NOTE, condition_plots, experiment_tables, readable_conditions
from .image_parts import FILES, EarlierParts, ImagePart
from .page import Section, embedded
from .predictions import Report
from .summaries import colour_names, samples_note, summary_of
from .time_series import MOST_SERIES, write_label_stacks
from .tracks import SeriesTracks, tracks_of, write_tracks

EXPORTED_FILE = "exported.json"
CONDITION_FILES = ("conditions.csv", "replicates.csv", "conditions.png", "plate_map.png")
MOST_SAID = 12  # Notes, in the terminal.


class Outputs(NamedTuple):
    """What writing a results folder gives back.

    Attributes:
        rows: of ``counts.csv``.
        lines: sentences that sum the results up.
    """

    rows: list[dict[str, Any]]
    lines: list[str]


def write_outputs(folder: ResultsFolder, current: PlateResults | None = None) -> Outputs:
    """Bring a folder's tables, page and corrected labels up to date.

    Args:
        folder: the open results folder.
        current: its results, to save reading them again, if no other thread uses them.

    Returns:
        The rows of ``counts.csv``, and a summary.
    """
    current = current or PlateResults(folder.path)
    current.refresh()
    settle_thresholds(current)
    shared = current.shared()
    assert shared
    entries, experiment = current.counted_entries(shared), current.experiment()
    observations = experiment.observations(entries)
    shared = shared.model_copy(update={"passed_over": [*shared.passed_over, *experiment.notes(entries, observations)]})
    exported = _write_corrected_images(folder, current, entries, shared)
    tracks = write_tracks(folder, current, entries, _exported(current).get("tracks", {}))
    conditions = {(each.entry.key, each.region): each.condition for each in observations}
    averages = experiment_tables(experiment, entries, shared, observations)
    rows = [row | {"count": stated_count(row)} for row in tables.count_rows(entries, shared, conditions)]
    cfu = sample_tables(entries, shared, earlier_samples(entries, shared))
    sheet = {
        "rule": rule_title(shared),
        "countable": shared.countable_range,
        "plates": list(map(asdict, shared.platings)),
    }
    more = (sheet if shared.platings else {}) | {"passed_over": [note.text for note in shared.passed_over]}
    more |= {"negative_control": experiment.control} if experiment.control else {}
    more |= {name: value for name, value in current.settings().items() if name.startswith(TRACK) and tracks}
    run, notes = tables.run_summary(shared.method, entries, **more), tables.note_rows(entries, shared)
    listed = {"conditions": averages.conditions, "replicates": averages.replicates}
    listed |= {**cfu._asdict(), "counts": rows, "notes": notes, "corrections": _correction_rows(current)}
    for name, lines in listed.items():
        if lines:
            with folder.writing(f"{name}.csv") as path:
                path.write_bytes(table_bytes(lines))
        else:
            folder.remove(f"{name}.csv")
    with folder.writing("run.json") as path:
        path.write_bytes(json.dumps(run, indent=2).encode())
    with folder.writing("results.xlsx") as path:
        write_workbook(path, {name.title(): lines for name, lines in listed.items() if lines} or {"Counts": []})
    sections = _write_plots(folder, averages, experiment.control) + _track_sections(folder, tracks)
    _write_objects_and_page(folder, current, entries, shared, conditions, tracks, (cfu, run, sections))
    write_label_stacks(folder, entries)
    write_json(current.record.path / EXPORTED_FILE, {"state": _state(current), "images": exported, "tracks": tracks})
    said = [f"{series}: {own.text}" for series, own in tracks.items()][:MOST_SAID]
    said += [f"conditions.csv has the means of {counted(len(set(conditions.values())), 'condition')}."] * bool(
        conditions
    )
    return Outputs(rows, _summary(entries, shared, cfu, notes) + said)


def _write_objects_and_page(
    folder: ResultsFolder,
    current: PlateResults,
    entries: Sequence[Entry],
    shared: PlateShared,
    conditions: tables.Conditions,
    tracks: Mapping[str, SeriesTracks],
    rest_of_page: tuple[SampleTables, Mapping[str, Any], Sequence[Section]],
) -> None:
    """An image's record is read once, for its objects and its card, and only if anything about it has changed."""
    done, earlier = [entry for entry in entries if entry.method], EarlierParts(folder.path)
    columns = tables.object_columns(done, shared, ["condition"] * bool(conditions) + ["track", "parent"] * bool(tracks))
    common = __version__, columns, colour_names(entries, shared), shared.model_dump(exclude={"passed_over", "platings"})
    of_folder = file_key(repr(common))

    def key_of(entry: Entry) -> str:
        edits = [(edit.number, edit.time) for edit in current.edits(entry.name)]
        own = [conditions.get((entry.key, region)) for region in ("", *(str(row["region"]) for row in entry.regions))]
        stored = current.record.revision(entry.key)
        return file_key(repr((of_folder, stored, entry.name, entry.date, entry.row, entry.regions, edits, own)))

    def part_of(entry: Entry) -> ImagePart:
        corrected = current.corrected(entry.name)
        objects = corrected.objects
        if entry.image in tracks and tracks[entry.image].files:
            objects = objects | tracks_of(current, entry, corrected.ids[corrected.counted].tolist())
        return report.draw(entry, corrected, tables.object_lines(entry, objects, columns, conditions))

    with tempfile.TemporaryFile(dir=folder.staging) as cards:
        report = Report(entries, shared, cards)
        with folder.writing("objects.csv") as path, path.open("wb") as file, earlier.opened():
            file.write(csv_bytes([columns]))
            for entry in done:
                key = key_of(entry)  # A frame's tracks depend on the other frames too.
                part = (None if entry.image in tracks else earlier.get(key)) or part_of(entry)
                earlier.note(entry.name, key, part, file.tell())
                file.write(part.lines)
                report.add(entry, part)
        with folder.writing("report.html") as path:
            spans = report.write(path, *rest_of_page)
    if set(folder.diverted).isdisjoint(FILES):
        earlier.save(spans)


def _write_plots(folder: ResultsFolder, averages: ConditionTables, control: str) -> list[Section]:
    """Write the plots of the conditions. Returns their part of the page."""
    plots = condition_plots(averages) if averages.conditions else {}
    text = f"{CONDITIONS_NOTE} The negative control is {control}." if control else CONDITIONS_NOTE
    sections = [Section("Conditions", readable_conditions(averages), text)] * bool(averages.conditions)
    for name, title in (("conditions.png", "Each replicate"), ("plate_map.png", "Plate map")):
        if name not in plots:
            folder.remove(name)
            continue
        with folder.writing(name) as path:
            path.write_bytes(plots[name])
        sections.append(Section(title, picture=embedded(plots[name], "png")))
    return sections


def _track_sections(folder: ResultsFolder, tracks: Mapping[str, SeriesTracks]) -> list[Section]:
    sections = []
    for series, own in list(tracks.items())[:MOST_SERIES]:
        picture = embedded((folder.path / own.files[-1]).read_bytes(), "jpeg") if own.files else ""
        legend = " Each colour is a lineage, and a ring marks a division." * bool(picture)
        sections.append(Section(f"Tracks in {series}", text=own.text + legend, picture=picture))
    return sections


def is_up_to_date(current: PlateResults) -> bool:
    """Check a folder's files, which a crash may have left behind.

    Args:
        current: the folder's results.

    Returns:
        Whether they follow its latest result and correction.
    """
    return current.record.shared() is None or _exported(current).get("state") == _state(current)


def _state(current: PlateResults) -> str:
    entries = [(entry.name, entry.date, entry.error) for entry in current.stored.values()]
    return file_key(json.dumps([__version__, FORMAT_VERSION, len(current.journal.edits), entries]))


def _exported(current: PlateResults) -> dict[str, Any]:
    try:
        return {"images": {}} | json.loads((current.record.path / EXPORTED_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return {"images": {}}  # Everything is written anew.


def _write_corrected_images(
    folder: ResultsFolder, current: PlateResults, entries: Sequence[Entry], shared: PlateShared
) -> dict[str, Any]:
    """Write the files of each image whose corrections changed, or that a job has written anew. Returns their state."""
    before, after = _exported(current)["images"], dict[str, Any]()

    def state_of(entry: Entry) -> list[Any]:
        files = [sha256_of(path) for name in _outline_files(entry) if (path := folder.path / name).is_file()]
        edits = [edit.number for edit in current.edits(entry.name)]
        return [edits, entry.path, can_teach(entry), files, entry.method and entry.method.options]

    for entry in current.discarded():
        after[entry.key] = {}
        for name in _outline_files(entry) if entry.method and current.corrected(entry.name).geometry else ():
            folder.remove(name)
    for entry in entries:
        if not entry.method or not (entry.key in before or current.edits(entry.name)):
            continue
        after[entry.key] = before.get(entry.key, {})
        if after[entry.key].get("state") != state_of(entry) and (corrected := current.corrected(entry.name)).geometry:
            labels = corrected.labels()
            _write_files(folder, entry, corrected, labels, shared)
            examples = write_examples(folder.path, entry, corrected, labels, shared) if can_teach(entry) else []
            after[entry.key] = {"state": state_of(entry), "examples": examples}
    if after:
        write_list(folder.path, [line for each in after.values() for line in each.get("examples", ())], shared.classes)
    return after


def _outline_files(entry: Entry) -> list[str]:
    """An image's files that follow its corrections."""
    return [name for name in entry.files if not name.startswith("probabilities/")]


def _write_files(
    folder: ResultsFolder, entry: Entry, corrected: Corrected, labels: np.ndarray, shared: PlateShared
) -> None:
    assert corrected.geometry
    values = corrected.classes_of(labels) if shared.writes_classes else labels
    where: Any = corrected.geometry.orientation, entry.frame, corrected.details.get("frame_axis", "t")
    for name in _outline_files(entry):
        is_own_labels = not name.startswith(("rois/", "geojson/")) and folder.is_ours(name)
        earlier = read_image(folder.path / name, as_labels=True) if is_own_labels else None
        if earlier and np.array_equal(earlier.pixels[0], values):
            continue
        with folder.writing(name) as path:
            if name.startswith("rois/"):
                write_rois(path, labels, *where)
            elif name.startswith("geojson/"):
                write_geojson(path, labels, corrected.objects, corrected.unit, shared.classes, *where)
            elif earlier:  # It has the image's pixel size and position.
                write_labels(path, values, earlier, folder.path / name)
            elif source := original_of(entry, folder.path):
                write_labels(path, values, projected(read_image(source), corrected.options.get("stack")), source.path)
            else:
                write_labels(path, values, corrected.geometry.blank())


def _correction_rows(current: PlateResults) -> list[dict[str, Any]]:
    names = {entry.key: entry.name for entry in current.stored.values()}
    return [
        {
            "number": edit.number,
            "time": edit.time,
            "image": names.get(edit.image, edit.image),
            "action": f"{edit.action} {edit.target}" if edit.target else edit.action,
            "objects_removed": len(edit.remove),
            "objects_added": len(edit.add),
            "setting": _setting(edit),
        }
        for edit in current.journal.edits
        if not edit.by_job
    ]


def _setting(edit: Edit) -> str:
    """The values of an edit that a person could read."""
    values: Any = edit.values
    if "least_diameter" in values:
        sizes = {name: values[name][0] for name in SIZE_LIMITS if name in values}
        return tables.filter_in_words(values | sizes | {"unit": values["least_diameter"][1]})
    plain = [f"{name} {value}" for name, value in values.items() if isinstance(value, str | int | float)]
    return sheet["name"] if (sheet := values.get("sheet") or values.get("conditions")) else ", ".join(plain)


def _summary(
    entries: Sequence[Entry], shared: PlateShared, cfu: SampleTables, notes: Sequence[dict[str, Any]]
) -> list[str]:
    lines, images = [summary_of(entries, shared)], {row["note"]: row["image"] for row in notes}
    # The first line has the filters' totals, and their note on each image would crowd out the others.
    filters = tuple({tables.filter_in_words(entry.row) for entry in entries if "filtered_out" in entry.row})
    said = Counter((row["note"], row["flag"]) for row in notes if not row["note"].startswith(filters))
    for (text, is_flag), count in sorted(said.items(), key=lambda item: -item[0][1])[:MOST_SAID]:
        about = f" ({images[text] if count == 1 else counted(count, 'image')})" * bool(images[text])
        lines.append(f"{'To check' if is_flag else 'Note'}: {text}{about}.")
    lines += [f"notes.csv has {len(said) - MOST_SAID:,} more."] * (len(said) > MOST_SAID)
    for row in cfu.samples:
        unit = row.get("unit") or USUAL_UNIT
        result = f"{row['result']} {unit}" if row["cfu_per_ml"] else row["result"] or "no result"
        lines.append(f"{sample_title(row)}: {result}" + f" (to check: {row['flags']})" * bool(row["flags"]))
    return lines + [samples_note(entries, shared)] * bool(cfu.samples)
