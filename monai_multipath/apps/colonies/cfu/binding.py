"""Binding a sheet's lines to the content of a folder's images, for the command line and the page alike."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....core.notes import Note
from ....core.options import PredictOptions
from ....results.intake import Intake, JobEdits
from ....results.record import Entry
from ....utils.errors import UserError, suggest
from ....utils.files import sha256_of
from .lines import CFU_SETTINGS, BoundSheet, Lines, by_sample, sample_key
from .sheet import Plating, read_sheet


def job_edits(intake: Intake, lines: Lines, options: PredictOptions) -> JobEdits:
    """Turn a job's sheet, rule, countable range and control into edits.

    Args:
        intake: the job's images, and the folder that they join.
        lines: what the folder holds so far. The sheet is applied to it.
        options: the job's options.

    Returns:
        An edit for the sheet and one for the settings, each only if it says something new.

    Raises:
        UserError: if the sheet cannot be bound, or the settings have no samples to apply to.
    """
    edits = []
    if options.plates:
        own = [entry for frames in intake.planned.values() for entry in frames]
        images = {name: frames[0] for name, frames in intake.planned.items()}
        if values := sheet_values(options.plates, [*intake.current.listed(), *own], images, lines):
            edits.append(("sheet", values))
            lines.apply(values)
    given = {name: value for name in CFU_SETTINGS if (value := options.as_json()[name])}
    samples = {line.sample for line in lines.standing.values() if line.sample}
    if given and not samples:
        raise UserError(f"The {next(iter(given))} setting is for CFU/mL; give a sheet with --plates, or leave it out.")
    if (control := given.get("control")) and control not in samples:
        raise UserError(f"The control '{control}' is none of the samples{suggest(control, samples)}")
    changed = {name: value for name, value in given.items() if value != lines.settings[name]}
    return edits + [("rule", changed)] * bool(changed)


def sheet_values(path: Path, entries: Iterable[Entry], given: Mapping[str, Entry], lines: Lines) -> dict[str, Any]:
    """Read a sheet as the values of an edit. They are empty if the folder has taken all that it says.

    Args:
        path: the sheet.
        entries: all of the folder's, with those that come with the sheet.
        given: the images that come with it, by the names that they came under.
        lines: what the folder holds so far.

    Returns:
        The values for the journal.

    Raises:
        UserError: if the sheet is malformed, or it is not clear which photo a line means.
    """
    by_key, bearers = {entry.key: entry for entry in entries}, defaultdict[str, dict[str, Entry]](dict)
    for entry in by_key.values():
        # An entry of an earlier format does not tell which folders were put before its name.
        for name in (entry.name, entry.image, entry.given_name or entry.image.rpartition("/")[2]):
            bearers[name][entry.key] = entry
    for name, entry in given.items():
        bearers[name.rpartition("/")[2]][entry.key] = entry
    # A bare name that several of the given images share is left to the sheet's reader, which lists them.
    known = [name for name, each in bearers.items() if any(name in (e.name, e.given_name) for e in each.values())]
    # A photo that was renamed since an earlier sheet may still go by the name that it had there.
    former = {
        n: by_key[k] for sheet in lines.sheets for n, k in sheet.names.items() if k in by_key and n not in bearers
    }
    bearers.update({name: {entry.key: entry} for name, entry in former.items()})
    read, digest = read_sheet(path, [*dict.fromkeys([*known, *given, *former])]), sha256_of(path)
    bound, notes = _as_given_before(digest, lines, by_key), list(read.notes)
    if bound is None:
        bound = [_bound(line, list(bearers[line.image].values()), given, lines, path) for line in read]
        _refuse_another_day(bound, by_key, lines, path)
    else:
        pairs = ((given.get(line.image), earlier) for line, earlier in zip(read, bound, strict=True))
        if other := next((entry for entry, earlier in pairs if entry and entry.key != earlier.image), None):
            text = f"{path.name} was given before, so its lines stay with the earlier photos and not with {other.name}"
            notes.append(Note("assumed", text))
    sheet = BoundSheet(
        name=path.name,
        sha256=digest,
        lines=bound,
        names={written.image: line.image for written, line in zip(read, bound, strict=True) if line.image},
        notes=notes,
        newest=max((entry.position for entry in by_key.values()), default=-1),
    )
    is_known = any((each.sha256, each.lines, each.notes) == (digest, bound, notes) for each in lines.sheets)
    stored = sheet.model_dump(exclude={"notes": {"__all__": {"threshold_channels"}}})  # An edit holds no tuples.
    return {} if is_known and not lines.changed_by(bound) else {"sheet": stored}


def _as_given_before(digest: str, lines: Lines, entries: Mapping[str, Entry]) -> list[Plating] | None:
    """The same sheet again still means the same photos, even if others have taken their names since."""
    earlier = next((sheet.lines for sheet in reversed(lines.sheets) if sheet.sha256 == digest), None)
    return earlier if earlier and all(line.image in entries for line in earlier if line.image) else None


def _bound(line: Plating, bearers: Sequence[Entry], given: Mapping[str, Entry], lines: Lines, path: Path) -> Plating:
    """Choose among the images that have a line's name: the one that came with it, or else the one that it fits."""
    if not line.image:
        return line
    came = {entry.key for entry in given.values()} if len(bearers) > 1 else set()
    fitting = [given[line.image]] if line.image in given else [each for each in bearers if each.key in came] or bearers
    if any(entry.frame and entry.name != line.image for entry in fitting):
        raise UserError(
            f"The sheet names the time series {line.image}; type the line for one frame in the review page."
        )
    if len(fitting) > 1:
        samples = {each.key: lines.standing.get((each.key, line.region)) for each in fitting}
        fits = {
            key
            for key, own in samples.items()
            if own is None or sample_key(own.sample) in ("", sample_key(line.sample))
        }
        if len(fits) != 1:
            raise UserError(
                f"Which photo does {path.name} mean by '{line.image}': {' or '.join(each.name for each in fitting)}? "
                "Give the sheet together with its own photos."
            )
        fitting = [each for each in fitting if each.key in fits]
    return replace(line, image=fitting[0].key)


def _refuse_another_day(bound: Sequence[Plating], entries: Mapping[str, Entry], lines: Lines, path: Path) -> None:
    """A sheet corrects a sample, unless all its photos are newer than that sample: then the name was used again."""
    plates = set[str]()
    for line in (line for line in bound if line.image):
        if line.key in plates:
            raise UserError(f"{path.name} lists {entries[line.image].name} twice, under two names.")
        plates.add(line.key)
    held = by_sample(line for line in lines.standing.values() if line.image in entries)
    newest = {sample: sheet.newest for sheet in lines.sheets for sample in by_sample(sheet.lines)}
    for sample, own in lines.changed_by(bound).items():
        earlier, now = ([entries[line.image] for line in each if line.image] for each in (held.get(sample, []), own))
        last = max([newest.get(sample, -1), *(entry.position for entry in earlier)])
        if earlier and now and all(entry.position > last for entry in now):
            raise UserError(
                f"The results hold the sample '{held[sample][0].sample}' already, with the plate {earlier[0].name}; "
                f"list that plate in {path.name} too if it is the same sample, or give the new sample another name."
            )
