"""Reads fields by a dotted path, such as `triggers.metadata.query`, that passes through lists."""

from collections.abc import Collection, Iterator
from typing import Any

from scrapeplan.inventory.resources import FieldPath, as_text


def only(data: Any, fields: Collection[str]) -> Any:
    """Returns a copy of the data with nothing but these dotted fields."""
    if "" in fields or not isinstance(data, dict | list):
        return data
    if isinstance(data, list):
        return [only(item, fields) for item in data]
    steps = [name.partition(".") for name in fields]
    below = {key: [rest for first, _, rest in steps if first == key] for key in data}
    return {key: only(data[key], rest) for key, rest in below.items() if rest}


def values_at(data: Any, dotted: str, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yields the path and the value of each occurrence of a dotted field. Lists are unpacked."""
    first, _, rest = dotted.partition(".")
    if isinstance(data, list):
        for i, item in enumerate(data):
            yield from values_at(item, dotted, (*path, i))
    elif not dotted:
        yield path, data
    elif isinstance(data, dict) and first in data:
        yield from values_at(data[first], rest, (*path, first))


def text_at(data: Any, dotted: str) -> str:
    """Returns the first value of a dotted field as text, or "" if it has none."""
    values = values_at(data, dotted) if dotted else ()
    return next((as_text(value) for _, value in values), "")
