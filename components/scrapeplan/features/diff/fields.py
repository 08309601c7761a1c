"""Compares two versions of an object, field by field."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain
from typing import Any

from deepdiff import DeepDiff
from deepdiff.helper import notpresent

from scrapeplan.features.diff.records import FieldChange
from scrapeplan.inventory import credentials, kinds
from scrapeplan.inventory.resources import FieldPath, Json

# Lists whose order has no meaning. The order of relabelings and of sourceLabels matters.
UNORDERED = frozenset(
    {
        *kinds.ENDPOINTS_FIELDS,
        "containers",
        "endpoints",
        "env",
        "groups",
        "initContainers",
        "matchExpressions",
        "matchNames",
        "podTargetLabels",
        "ports",
        "rules",
        "scrapeClasses",
        "services",
        "staticConfigs",
        "targetLabels",
        "targets",
        "values",
        "volumeMounts",
        "volumes",
        "workloads",
    }
)
_RELABELING_LISTS = ("relabelings", "metricRelabelings")
_IDENTIFYING_FIELDS = ("name", "alert", "record", "key", "containerPort", "port", "targetPort")


def changes(old: Json, new: Json, unordered: Collection[str] = UNORDERED) -> list[FieldChange]:
    """Returns the fields that differ, sorted by path, with credential fields hidden.

    An index in a path is that of the new list or, for a removed item, of the old list.
    """
    if old == new:
        return []
    tree = DeepDiff(*_aligned(old, new, "", unordered), view="tree", threshold_to_diff_deeper=0)
    changed = []
    for level in chain.from_iterable(tree.values()):
        keys = level.path(output_format="list")
        before, after = (
            None if value is notpresent else credentials.hidden(value, str(keys[-1]))
            for value in (level.t1, level.t2)
        )
        changed.append(FieldChange(tuple(map(_path_step, keys)), before, after))
    return sorted(changed, key=_path_order)


def _path_order(change: FieldChange) -> tuple[list[str], str]:
    """Returns a sort key. Steps are padded so that index 10 comes after index 9."""
    return [f"{step:>6}" for step in change.path], _canonical_json(change)


def _path_step(key: Any) -> Any:
    """Turns the negative key that `_aligned` gives a removed item back into its old index."""
    return ~key if isinstance(key, int) and key < 0 else key


def differences(old: Any, new: Any, path: FieldPath = ()) -> Iterator[FieldChange]:
    """Yields the outermost fields that differ. Values may hold credentials: never show them."""
    yield from _differences(*_aligned(old, new, "", UNORDERED), path)


def _differences(old: Any, new: Any, path: FieldPath) -> Iterator[FieldChange]:
    """Walks two aligned values, and yields where they differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield FieldChange(path, old, new)
        return
    for key in old | new:
        if old.get(key) != new.get(key):
            yield from _differences(old.get(key), new.get(key), (*path, _path_step(key)))


def _aligned(old: Any, new: Any, field: str, unordered: Collection[str]) -> tuple[Any, Any]:
    """Returns both values without their equal parts, and with lists turned into mappings.

    An item and its counterpart get the new index as their key. A removed item gets `~old_index`.
    """
    if isinstance(old, list) and isinstance(new, list):
        if field in _RELABELING_LISTS:
            old, new = _with_default_action(old), _with_default_action(new)
        new_indexes = (
            _pair_in_any_order(old, new) if field in unordered else _pair_in_order(old, new)
        )
        old = {new_indexes.get(i, ~i): item for i, item in enumerate(old)}
        new = dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old, new
    old, new = dict(old), dict(new)
    for key in old.keys() & new.keys():
        if old[key] == new[key]:
            del old[key], new[key]
        else:
            old[key], new[key] = _aligned(old[key], new[key], str(key), unordered)
    return old, new


def _with_default_action(rules: list[Any]) -> list[Any]:
    """Fills in the default `action` of relabelings, as the API server does."""
    return [{"action": "replace"} | rule if isinstance(rule, dict) else rule for rule in rules]


def _pair_in_order(old: Sequence[Any], new: Sequence[Any]) -> dict[int, int]:
    """Maps old indexes to new ones, as a text diff pairs lines."""
    matcher = SequenceMatcher(
        None, list(map(_canonical_json, old)), list(map(_canonical_json, new))
    )
    action = _field_reader("action")
    return {
        i: j
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        for i, j in zip(range(old_start, old_end), range(new_start, new_end), strict=False)
        # Relabelings with different actions have too little in common to be compared.
        if action(old[i]) == action(new[j])
    }


def _pair_in_any_order(old: Sequence[Any], new: Sequence[Any]) -> dict[int, int]:
    """Maps old indexes to new ones: equal items, then those of one name or port, then the rest."""
    new_indexes: dict[int, int] = {}
    key_functions: list[Callable[[Any], str | None]] = [
        _canonical_json,
        *map(_field_reader, _IDENTIFYING_FIELDS),
        lambda _: "",
    ]
    for key_of in key_functions:
        free, taken = defaultdict[str | None, deque[int]](deque), set(new_indexes.values())
        for j, item in enumerate(new):
            if j not in taken:
                free[key_of(item)].append(j)
        for i, item in enumerate(old):
            if i not in new_indexes and (key := key_of(item)) is not None and free[key]:
                new_indexes[i] = free[key].popleft()
    return new_indexes


def _field_reader(name: str) -> Callable[[Any], str | None]:
    """Returns a function that gives an item's field as JSON, or None if the item lacks it."""
    return lambda item: (
        _canonical_json(item[name]) if isinstance(item, dict) and name in item else None
    )


def _canonical_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
