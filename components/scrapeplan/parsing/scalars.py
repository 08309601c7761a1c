"""Unquoted scalars in files that are not kubectl's. Pulumi and Prometheus read `NO` as text."""

from collections.abc import Callable
from typing import Any

from scrapeplan.inventory.resources import FieldPath
from scrapeplan.parsing.documents import Document

# Takes a scalar's path, its text and kubectl's typed value, and returns the text or the value.
ScalarChooser = Callable[[FieldPath, str, Any], Any]


def chosen(document: Document, choose: ScalarChooser) -> Any:
    """Returns the data with its keys as written.

    `choose` picks the text or the typed value of each scalar that could be either, such as `NO`.
    """
    return _chosen(document.verbatim(), document.data, (), choose)


def _chosen(written: Any, typed: Any, path: FieldPath, choose: ScalarChooser) -> Any:
    """Walks the verbatim and the typed data together, and calls `choose` where they differ."""
    if isinstance(written, list) and isinstance(typed, list) and len(written) == len(typed):
        items = enumerate(zip(written, typed, strict=True))
        return [_chosen(text, value, (*path, i), choose) for i, (text, value) in items]
    if isinstance(written, dict) and isinstance(typed, dict) and len(written) == len(typed):
        # Keys such as `on` differ between the two, so entries are paired by their position.
        entries = zip(written.items(), typed.values(), strict=True)
        return {key: _chosen(text, value, (*path, key), choose) for (key, text), value in entries}
    is_ambiguous = isinstance(written, str) and isinstance(typed, int | float)
    return choose(path, written, typed) if is_ambiguous else written
