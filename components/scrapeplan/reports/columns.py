"""Rows as aligned text, the same in a terminal of any width and in a pipe."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from scrapeplan.reports.text import printable


def aligned(rows: Iterable[Sequence[str]]) -> str:
    """Returns the rows as lines of text, with their cells padded into columns."""
    columns = map(_padded, zip(*rows, strict=True))
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _padded(column: Sequence[str]) -> list[str]:
    """Returns a column's cells escaped, and padded to the same width on screen."""
    cells = [printable(cell) for cell in column]
    lengths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
    width = max(lengths)
    return [cell + " " * (width - length) for cell, length in zip(cells, lengths, strict=True)]
