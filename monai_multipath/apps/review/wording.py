"""Messages in the page's own words. The library's name options and fields, which the page does not have."""

import re

from ...results.record import NOT_YET

LABELS = {
    "channel": "Find objects in channel",
    "stack": "A stack of planes is",
    "diameter": "Objects are about",
    "ring": "The ring round each",
    "positive_in": "Positive means bright in",
    "wells": "Circles in rows are",
    "dish_mm": "A round dish is",
    "plate_mm": "A square or oblong plate is",
    "pixel_size": "A pixel is",
    "z_step": "Slices lie apart by",
    "colours": "Count by the colours",
    "dab": "The section is stained with",
    "nuclei": "Pair cells with the nuclei in channel",
    "foci": "Count foci in channel",
    "focus_diameter": "A focus is about",
    "focus_height": "A focus stands out by at least",
}
FIELDS = {
    "countable": "The countable range",
    "minutes": "The minutes",
    "threshold": "The threshold",
    "least_diameter": "The least diameter",
    "largest_diameter": "The largest diameter",
    "least_roundness": "The least roundness",
    "least_confidence": "The least confidence",
    "points": "The stroke",
    "colour": "The colour's name",
    "examples": "The colour's name",
    "cells": "The line",
} | {name: f"The setting “{label}”" for name, label in LABELS.items()}
CHOICES = {
    "frames": "the frames of a time series",
    "max": "slices, to flatten to the brightest",
    "join": "slices, to join in 3D",
}
FLAGS = {"--colour": "colours", "--no-wells": "wells"} | {f"--{name.replace('_', '-')}": name for name in LABELS}


def in_page_words(message: str) -> str:
    """Name each setting in a message as the page labels it.

    Args:
        message: in the words of the command line.

    Returns:
        The reworded message.
    """

    def flag(found: re.Match[str]) -> str:
        if found[2] not in FLAGS:
            return found[0]
        if found[3]:
            return f"{'choose ' * bool(found[1])}“{CHOICES[found[3]]}” in Settings"
        return f"{'use ' * bool(found[1])}the setting “{LABELS[FLAGS[found[2]]]}”"

    message = message.replace(NOT_YET, "Not counted yet.").replace("give a sheet with --plates", "drop a sheet")
    message = re.sub(rf"(give |try )?(?<![\w-])(--[a-z][a-z-]*)(?: ({'|'.join(CHOICES)})\b)?", flag, message)
    message = re.sub(
        rf"leave ({'|'.join(LABELS)}) out", lambda found: f"clear the setting “{LABELS[found[1]]}”", message
    )
    fields = rf"(?:The setting )?'({'|'.join(FIELDS)})(?:\.\w+)*' is "
    return re.sub(fields, lambda found: f"{FIELDS[found[1]]} is ", message).replace("but input should", "but it should")


def invalid_request(place: tuple[int | str, ...], complaint: str) -> str:
    """Describe a value that the server's checks refused, without the field's name.

    Args:
        place: pydantic's location of the value.
        complaint: pydantic's message.

    Returns:
        A sentence for the page.
    """
    name = next((FIELDS[part] for part in place if isinstance(part, str) and part in FIELDS), "That value")
    return f"{name} {re.sub(r'^(Input|String|List|Tuple) ', '', complaint)}."
