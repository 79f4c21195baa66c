"""Tables for a paper: CSV, Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...io.tables.csv_writer import table_bytes
from ...utils.files import write_bytes

LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$",
}  # fmt: skip


def markdown(rows: Sequence[Mapping[str, Any]]) -> str:
    """Set rows as a Markdown table.

    Args:
        rows: each row's cells, by heading.

    Returns:
        The table's text.
    """
    lines = [[re.sub(r"([\\`*_|<\[])", r"\\\1", " ".join(str(cell).split())) for cell in line] for line in _lines(rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(rows: Sequence[Mapping[str, Any]], caption: str) -> str:
    """Set rows as a LaTeX table.

    Args:
        rows: each row's cells, by heading.
        caption: the table's caption.

    Returns:
        A ``table`` environment.
    """
    header, *body = (
        " & ".join(str(cell).translate(str.maketrans(LATEX)) for cell in line) + r" \\" for line in _lines(rows)
    )
    top = [
        r"\begin{table}",
        rf"\caption{{{caption.translate(str.maketrans(LATEX))}}}",
        rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}",
    ]
    return "\n".join([*top, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def write_table(stem: Path, rows: Sequence[Mapping[str, Any]], caption: str) -> None:
    """Write a table as CSV, Markdown and LaTeX.

    Args:
        stem: the files' path without a suffix.
        rows: each row's cells, by heading.
        caption: the table's caption.
    """
    write_bytes(stem.with_suffix(".csv"), table_bytes(rows))
    write_bytes(stem.with_suffix(".md"), f"{caption}\n\n{markdown(rows)}".encode())
    write_bytes(stem.with_suffix(".tex"), latex(rows, caption).encode())


def _lines(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    return [list(rows[0]), *(list(row.values()) for row in rows)]
