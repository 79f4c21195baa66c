"""The file names that microscopes write, and patterns for any other naming."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath

from ...utils.errors import UserError, suggest
from .scenes import row_letters
from .wells import well_name

NO_PATTERN = "none"
"""The pattern that reads each file as an image of its own."""
SEPARATORS = " _-./"

_WELL = r"(?P<well>(?:[A-Z]|A[A-F])\d\d)"
_SHORT_WELL = r"(?P<well>(?:[A-Z]|A[A-F])\d\d?)"
_PLATE = r"(?:(?P<plate>[^/]*)_)?"
_TIFF, _ANY = r"\.(?i:tiff?)", r"\.(?i:tiff?|png|bmp|jpe?g)"
_GUID = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_CLOCK = r"(?:\d{4}y\d\dm\d\dd_|\d+d)\d\dh\d\dm"

# Each expression matches the end of a path, from the start of a file's or a folder's name. The groups `channel`,
# `stain`, `z`, `t`, `variant` and `skip...` hold all that differs among one image's files, with their separators.
# `plate` and `read` tell acquisitions apart, within which all images have the same channels.
_INSTRUMENTS = {
    "ImageXpress": (
        r"(?P<t>TimePoint_\d+/)?(?:(?P<skip>ZStep_0/)|(?P<z>ZStep_\d+/))?"
        rf"{_PLATE}{_WELL}(?=_[sw]\d|(?:_[Tt]humb)?{_GUID})(?:_s(?P<site>\d+))?(?P<channel>_w\d\d?)?(?P<z2>_z\d+)?"
        rf"(?P<variant>_[Tt]humb)?(?P<skip2>{_GUID})?{_TIFF}"
    ),
    "EVOS": (
        rf"(?P<plate>[^/]*)(?P<variant>_T?[RDM])(?P<t>_p\d+)(?P<z>_z\d+)?_\d+_{_WELL}f(?P<site>\d+)(?P<channel>d\d){_ANY}"
    ),
    "Cellomics": rf"(?P<plate>[^/]*?)_?(?<![A-Za-z]){_WELL}f(?P<site>\d\d+)(?P<channel>d\d){_ANY}",
    "Opera or Operetta": (
        r"(?P<skip>r\d\dc\d\d/)?r(?P<row>\d\d)c(?P<column>\d\d)f(?P<site>\d+)(?P<z>p\d+)(?P<channel>-ch\d+)"
        rf"(?P<t>(?:sk|t)\d+)?(?:(?P<skip2>fk1fl1)|fk\d+fl\d+)?{_ANY}"
    ),
    "Yokogawa": (
        rf"{_PLATE}{_WELL}_(?P<t>T\d{{4}})F(?P<site>\d{{3}})(?P<read>L\d\d)(?P<skip>A\d\d)(?P<z>Z\d+)(?P<channel>C\d\d){_ANY}"
    ),
    "IN Cell": (
        rf"{_PLATE}(?P<row>[A-Z]{{1,2}}) - (?P<column>\d\d?)\(fld (?P<site>\d+)(?P<channel> wv [^/]+?)?"
        rf"(?P<skip> wix \d+)?(?P<z> z \d+)?(?:(?P<t> ?- time \d+)(?P<skip2> - \d+ ms)?)?\){_TIFF}"
    ),
    "Cytation": (
        rf"{_PLATE}{_SHORT_WELL}_(?P<read>-?\d\d?)(?P<channel>_\d)_(?P<site>\d+)(?P<z>Z\d+)?(?P<stain>_[A-Za-z][^/_]*)"
        rf"(?P<t>_\d{{3}}){_ANY}"
    ),
    "Incucyte": rf"{_PLATE}{_SHORT_WELL}_(?P<site>\d+)(?P<t>_{_CLOCK}){_ANY}",
    "ScanR": (
        rf"(?:{_SHORT_WELL}|[^/]*)--W\d+--P(?P<site>\d+)(?P<z>--Z\d+)?(?P<t>--T\d+)(?P<z2>--Z\d+)?(?P<channel>--[^/]+){_TIFF}"
    ),
    "Nikon": rf"{_PLATE}Well{_WELL}_[^/]*Seq\d+\.nd2",
    "Leica": (
        r"(?P<plate>[^/]+?)(?P<t>_t\d\d+)?(?:_s(?P<site>\d+))?(?P<z>_z\d+)?(?:_RAW)?(?P<channel>_ch\d\d)"
        rf"(?P<skip>_SV)?{_ANY}"
    ),
    "Cell Tracking Challenge": r"(?P<t>t\d{3,4})\.tif",
}
_FIELDS = {
    "plate": r"[^/]+?",
    "well": r"[A-Z]{1,2}\d\d?",
    "row": r"[A-Z]{1,2}|\d\d?",
    "column": r"\d\d?",
    "site": r"\d+",
    "channel": r"[^/]+?",
    "z": r"\d+",
    "t": rf"{_CLOCK}|\d+",
}
# A field that varies within an image takes along its separator and its label, as in `_w{channel}`.
_TOKEN = re.compile(
    r"(?P<label>[ _.\-]*(?:(?<![A-Za-z*])(?:[A-Za-z]{1,2}|(?i:channel|time|frame|slice) ?))?)\{(?P<axis>channel|z|t)\}"
    r"|\{(?P<field>[^{}]*)\}|(?s:.)"
)
_VARYING = re.compile(r"channel|stain|z\d?|t|variant|skip\d?")


@dataclass(frozen=True, slots=True)
class ParsedName:
    """What a file's name says about its place in an acquisition. A part that the name lacks is empty.

    Attributes:
        convention: the instrument, or the user's pattern.
        key: the whole path without the parts that vary within an image, so equal for all of an image's files.
        name: the same of the file's name among the inputs.
        acquisition: equal for all images that should have the same channels.
        plate: the plate's folder and name.
        well: as in ``B02``.
        site: the number of the field of view, as the name gives it.
        channel: its label, which orders the channels.
        stain: the channel's name, if that is more than its label.
        z: the slice's label.
        t: the time point's label.
        variant: marks a thumbnail or a rendering of the raw file.
    """

    convention: str
    key: str
    name: str
    acquisition: tuple[str, ...]
    plate: str
    well: str
    site: int | None
    channel: str
    stain: str
    z: str
    t: str
    variant: str


def conventions_for(pattern: str | None) -> dict[str, re.Pattern[str]]:
    """Choose the naming conventions to look for.

    Args:
        pattern: a name with fields, such as ``*_{well}_s{site}_w{channel}``; ``none``; or ``None`` for the known
            instruments.

    Returns:
        A regular expression for each convention, by its description, in the order in which to try them.

    Raises:
        UserError: if the pattern has an unknown or a repeated field, or no field.
    """
    if pattern is None:
        return {f"{name} names": re.compile(rf"(?<=/){regex}$") for name, regex in _INSTRUMENTS.items()}
    if pattern.strip().casefold() == NO_PATTERN:
        return {}
    parts, fields = [], list[str]()
    for token in _TOKEN.finditer(pattern.replace("\\", "/")):
        field = token["axis"] or token["field"]
        if field is None:
            parts.append("[^/]*?" if token[0] == "*" else re.escape(token[0]))
            continue
        if field not in _FIELDS:
            raise UserError(f"The pattern has the unknown field '{field}'{suggest(field, _FIELDS)}")
        if field in fields:
            raise UserError(f"The pattern has {{{field}}} twice; write * for one of them.")
        fields.append(field)
        parts.append(f"(?P<{field}>{re.escape(token['label'] or '')}(?:{_FIELDS[field]}))")
    if not fields:
        raise UserError(f"The pattern '{pattern}' has no field; write it like '*_{{well}}_s{{site}}_w{{channel}}'.")
    if ("row" in fields) != ("column" in fields):
        raise UserError("The pattern needs both {row} and {column}, or else {well}.")
    suffix = r"(?:\.ome|\.nii)?\.[A-Za-z][A-Za-z0-9]*"
    return {f"the pattern {pattern}": re.compile(rf"(?<=/){''.join(parts)}(?:{suffix})?$", re.IGNORECASE)}


def parse_name(path: str, name: str, conventions: Mapping[str, re.Pattern[str]]) -> ParsedName | None:
    """Read a file's name by the first convention that it follows.

    Args:
        path: the absolute path, with forward slashes.
        name: the file's name among the inputs, which is the end of ``path``.
        conventions: from :func:`conventions_for`.

    Returns:
        The name's parts, or ``None`` if it follows no convention.
    """
    for convention, regex in conventions.items():
        if match := regex.search(path):
            return _parsed(match, convention, name)
    return None


def _parsed(match: re.Match[str], convention: str, name: str) -> ParsedName:
    path = match.string
    parts = {group: (text or "").strip(SEPARATORS) for group, text in match.groupdict().items()}
    varying = {index for group in parts if _VARYING.fullmatch(group) for index in range(*match.span(group))}
    key = PurePosixPath("".join(letter for index, letter in enumerate(path) if index not in varying))
    kept = "".join(letter for index, letter in enumerate(name, len(path) - len(name)) if index not in varying)
    *folders, file = kept.split("/")
    folders = [folder for folder in folders if folder.strip(SEPARATORS)]
    if file.startswith("."):  # Nothing is left but the suffix, so the folder names the image.
        file = (folders.pop() if folders else key.parent.name) + file
    row, column = parts.get("row", ""), parts.get("column", "")
    if row.isdigit():
        row = row_letters(int(row) - 1) if int(row) else ""
    well = well_name(parts.get("well") or row + column)
    return ParsedName(
        convention,
        key=str(key),
        name="/".join([*folders, file.lstrip(SEPARATORS)]),
        acquisition=(convention, str(key.parent), parts.get("plate", ""), parts.get("read", ""), key.suffix),
        plate="/".join(filter(None, [*folders, parts.get("plate")])) if well else "",
        well=well,
        site=int(parts["site"]) if parts.get("site") else None,
        channel=parts.get("channel", "").removeprefix("wv "),
        stain=parts.get("stain", ""),
        z=parts.get("z") or parts.get("z2", ""),
        t=parts.get("t", ""),
        variant=parts.get("variant", "").casefold(),
    )


def seconds_in(label: str) -> float | None:
    """Read the clock in a time point's label, as Incucyte writes it: ``01d02h30m`` or ``2024y05m17d_09h30m``.

    Args:
        label: a :class:`ParsedName`'s ``t``.

    Returns:
        The seconds since an arbitrary start, or ``None`` if the label is only a number.
    """
    if not (found := re.search(_CLOCK, label)):
        return None
    *date, days, hours, minutes = map(int, re.findall(r"\d+", found[0]))
    try:
        days = datetime(date[0], date[1], days).toordinal() if date else days
    except ValueError:
        return None
    return ((days * 24 + hours) * 60 + minutes) * 60.0
