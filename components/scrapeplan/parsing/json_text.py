"""JSON text. msgspec finds where values end without building them, and jiter builds them.

jiter refuses duplicate keys and stores each short text once, which halves an export in memory.
"""

import gc
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jiter

_SPACE = " \t\r\n"
_VALUE = re.compile(f"[^,{_SPACE}]")


def looks_like_json(text: str) -> bool:
    """Returns whether the text starts as JSON does, with `{` or `[`."""
    return next((char for char in text if char not in _SPACE), "") in ("{", "[")


def loaded(text: str, max_depth: int) -> Any:
    """Parses one JSON value. Raises ValueError if it is invalid, too deep or followed by more."""
    data = jiter.from_json(text.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
    level = [data]
    for _ in range(max_depth):
        # The values of every mapping and list in the level, ten times as fast as a loop.
        if not (level := gc.get_referents(*level)):
            return data
    if any(isinstance(value, dict | list) for value in level):
        raise ValueError("too deep")
    return data


def values(text: str) -> list[slice]:
    """Returns the span of each of several concatenated JSON values, or [] for other text."""
    import msgspec  # YAML does not pay for the import.

    try:
        raw_values = msgspec.json.Decoder(msgspec.Raw).decode_lines(text)
        return _spans(raw_values, text, _next_value_start(text, 0))
    except (ValueError, RecursionError):
        return []


def items(text: str) -> list[slice]:
    """Returns the span of each element of a JSON object's `items`, or [] for other text."""
    try:
        raw_items = _list_decoder()(text).items
        return _spans(raw_items, text, text.index(str(raw_items[0], "utf-8")))
    except (LookupError, ValueError, RecursionError):
        return []


@cache
def _list_decoder() -> Callable[[str], Any]:
    """Returns a decoder that finds the `items` of a List and leaves them unparsed."""
    import msgspec

    class Listing(msgspec.Struct):
        items: list[msgspec.Raw]

    return msgspec.json.Decoder(Listing).decode


def _spans(raw_values: Sequence[Any], text: str, start: int) -> list[slice]:
    """Returns the spans of raw values that follow `start`, separated by spaces and commas."""
    spans, is_ascii = [], text.isascii()
    for raw in raw_values:
        end = start + len(raw if is_ascii else str(raw, "utf-8"))
        spans.append(slice(start, end))
        start = _next_value_start(text, end)
    return spans


def _next_value_start(text: str, position: int) -> int:
    match = _VALUE.search(text, position)
    return match.start() if match else position
