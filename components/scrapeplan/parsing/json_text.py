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


def is_likely(text: str) -> bool:
    return next((each for each in text if each not in _SPACE), "") in ("{", "[")


def loaded(text: str, max_depth: int) -> Any:
    """Returns the one value in the text. Raises ValueError if it is not just that."""
    data = jiter.from_json(text.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
    level = [data]
    for _ in range(max_depth):
        # The values of every mapping and list in the level, ten times as fast as a loop.
        if not (level := gc.get_referents(*level)):
            return data
    if any(isinstance(each, dict | list) for each in level):
        raise ValueError("too deep")
    return data


def values(text: str) -> list[slice]:
    """Returns where each value is, in a text of values one after another. Any other has none."""
    import msgspec  # YAML does not pay for the import.

    try:
        found = msgspec.json.Decoder(msgspec.Raw).decode_lines(text)
        return _places(found, text, _next_value(text, 0))
    except (ValueError, RecursionError):
        return []


def items(text: str) -> list[slice]:
    """Returns where each item is, in an object with a list named `items`. Any other has none."""
    try:
        found = _list_decoder()(text).items
        return _places(found, text, text.index(str(found[0], "utf-8")))
    except (LookupError, ValueError, RecursionError):
        return []


@cache
def _list_decoder() -> Callable[[str], Any]:
    import msgspec

    class Listing(msgspec.Struct):
        items: list[msgspec.Raw]

    return msgspec.json.Decoder(Listing).decode


def _places(found: Sequence[Any], text: str, start: int) -> list[slice]:
    """Returns where values stand that follow each other, with only spaces and commas between."""
    places, is_ascii = [], text.isascii()
    for each in found:
        end = start + len(each if is_ascii else str(each, "utf-8"))
        places.append(slice(start, end))
        start = _next_value(text, end)
    return places


def _next_value(text: str, position: int) -> int:
    return found.start() if (found := _VALUE.search(text, position)) else position
