"""What a step left out, assumed or doubts. Each step returns its notes beside its result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

MOST_NAMED = 10


@dataclass(frozen=True)
class Note:
    """One thing that a user should know about a result.

    Args:
        kind: whether the step left something out, assumed something, or doubts its result.
        text: a phrase in lower case that stands alone in a table's cell, such as "segmented channel 2 (DAPI)".
        is_flag: whether the result needs a review. A flag's text is a constant, on which advice is keyed.
        threshold_channels: the channels whose automatic thresholds it is about. It lapses once a person sets those.
    """

    kind: Literal["dropped", "assumed", "doubt"]
    text: str
    is_flag: bool = False
    threshold_channels: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        # Tables part notes with a bar, which a file's or a channel's name may hold too.
        object.__setattr__(self, "text", self.text.replace("|", "/"))

    def __str__(self) -> str:
        return self.text


def doubts(flags: Iterable[str]) -> list[Note]:
    """Turn reasons to doubt a count into notes.

    Args:
        flags: the reasons' texts.

    Returns:
        A flagged note for each.
    """
    return [Note("doubt", flag, is_flag=True) for flag in flags]


def named(names: Sequence[str]) -> str:
    """List names within a note.

    Args:
        names: such as those of files.

    Returns:
        The first ten, and the number of the rest.
    """
    more = f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
    return ", ".join(names[:MOST_NAMED]) + more


def flags_among(notes: Iterable[Note]) -> list[str]:
    """Pick the notes that ask for a review.

    Args:
        notes: any notes.

    Returns:
        The texts of the flags, each once.
    """
    return list(dict.fromkeys(note.text for note in notes if note.is_flag))
