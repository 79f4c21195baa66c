"""A results folder's ``record/`` in formats 2 to 4, as today's dictionaries."""

import re
from collections.abc import Iterable
from typing import Any

from ..io.annotations.masks import stored_values, value_name

FORMAT_1_VERSION, FORMAT_2_VERSION = "0.2.0", "0.3.0"
"""The releases that wrote those formats. An entry states its release, and not its format."""
DEFAULT_COUNTABLE = (10, 300)


def upgraded_shared(shared: dict[str, Any], entries: Iterable[Any]) -> dict[str, Any]:
    """Bring ``shared.json`` up to date.

    Args:
        shared: its content in format 2 or later.
        entries: the record's entries, which are read only if they are needed.

    Returns:
        The fields of today's format, with the stored ``format_version``.
    """
    version = shared["format_version"]
    if version < 3:  # It stored the default range as if it had been chosen, and knew classes by the model's settings.
        settings: dict[str, Any] = next(iter(shared["method"]["model_settings"]), {})
        values = settings["class_values"] if settings.get("labels") == "classes" else []
        names = [settings["class_names"].get(str(value), f"class {value_name(value)}") for value in values]
        shared = shared | {
            "countable": None if tuple(shared["countable"]) == DEFAULT_COUNTABLE else shared["countable"],
            "classes": dict(zip(stored_values(values), names, strict=True)),
            "writes_classes": bool(values),
            "method": _with_channel_list(shared["method"]),
        }
    if version < 4 and shared["earlier_samples"]:  # The counts behind format 1's samples are still in the entries.
        counts = {entry.key: entry.count for entry in entries if entry.version == FORMAT_1_VERSION and entry.method}
        shared = shared | {"earlier_counts": counts}
    return shared


def upgraded_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Bring one image's entry up to date.

    Args:
        entry: its fields in format 2 or later.

    Returns:
        The fields of today's format.
    """
    if entry.get("version") == FORMAT_2_VERSION and entry["method"]:
        entry = entry | {"method": _with_channel_list(entry["method"])}
    return {"key": entry.get("name")} | entry | {"notes": [_with_channels(note) for note in entry.get("notes", ())]}


def _with_channel_list(method: dict[str, Any]) -> dict[str, Any]:
    """Format 2 stored a single channel."""
    channel = method["options"].get("channel")
    return method | {"options": method["options"] | {"channel": [channel]}} if isinstance(channel, int) else method


def _with_channels(note: Any) -> Any:
    """In format 4 a note on thresholds named its channels only in its text, each with its name in brackets."""
    if not isinstance(note, dict) or "threshold_channels" in note or "threshold" not in note.get("text", ""):
        return note
    return note | {"threshold_channels": re.findall(r"\d+", re.sub(r"\(.*?\)", "", note["text"]))}
