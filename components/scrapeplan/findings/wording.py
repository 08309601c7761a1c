"""Counts and lists of names, for sentences."""

from collections.abc import Iterable

_MOST_NAMED = 5


def some(names: Iterable[object]) -> str:
    """Returns the names sorted and joined with commas, ending in "and N more" after five."""
    distinct = sorted(set(map(str, names)))
    rest = f" and {len(distinct) - _MOST_NAMED} more" if len(distinct) > _MOST_NAMED else ""
    return ", ".join(distinct[:_MOST_NAMED]) + rest


def counted(number: int, noun: str) -> str:
    """Returns the number with its noun, as in "1 rule" or "3 rules"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
