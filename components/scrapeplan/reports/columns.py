"""Rows as aligned text, the same in a terminal of any width and in a pipe."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from scrapeplan.reports.text import printable


def aligned(rows: Iterable[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "".join("  ".join(row).rstrip() + "\n" for row in padded)
