"""Counts and lists of names, for sentences."""

from collections.abc import Iterable

_MOST_NAMED = 5


def some(names: Iterable[object]) -> str:
    """Sorted names for a sentence, cut short if there are many."""
    every = sorted(set(map(str, names)))
    rest = f" and {len(every) - _MOST_NAMED} more" if len(every) > _MOST_NAMED else ""
    return ", ".join(every[:_MOST_NAMED]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
