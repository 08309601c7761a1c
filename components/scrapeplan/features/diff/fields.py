"""Two versions of an object, field by field."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from deepdiff import DeepDiff
from deepdiff.helper import notpresent

from scrapeplan.features.diff.records import FieldChange
from scrapeplan.inventory import credentials, kinds
from scrapeplan.inventory.resources import FieldPath, Json

# Lists whose order has no meaning. That of relabelings and of sourceLabels has.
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
_RULE_LISTS = ("relabelings", "metricRelabelings")
_IDENTITIES = ("name", "alert", "record", "key", "containerPort", "port", "targetPort")


def changes(old: Json, new: Json, unordered: Collection[str] = UNORDERED) -> list[FieldChange]:
    """An index in a path is that of the new list or, for an item that is gone, of the old."""
    if old == new:
        return []
    tree = DeepDiff(*_aligned(old, new, "", unordered), view="tree", threshold_to_diff_deeper=0)
    found = [
        FieldChange(
            tuple(~step if isinstance(step, int) and step < 0 else step for step in path),
            *(
                None if side is notpresent else credentials.hidden(side, str(path[-1]))
                for side in (level.t1, level.t2)
            ),
        )
        for levels in tree.values()
        for level in levels
        for path in [level.path(output_format="list")]
    ]
    return sorted(found, key=lambda each: ([f"{step:>6}" for step in each.path], _text(each)))


def differences(old: Any, new: Any, path: FieldPath = ()) -> Iterator[FieldChange]:
    """Yields the outermost fields that differ, with their values as they are. Never show those."""
    yield from _differences(*_aligned(old, new, "", UNORDERED), path)


def _differences(old: Any, new: Any, path: FieldPath) -> Iterator[FieldChange]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield FieldChange(path, old, new)
        return
    for key in old | new:
        if old.get(key) != new.get(key):
            step = ~key if isinstance(key, int) and key < 0 else key
            yield from _differences(old.get(key), new.get(key), (*path, step))


def _aligned(old: Any, new: Any, field: str, unordered: Collection[str]) -> tuple[Any, Any]:
    """Lists become mappings, in which an item and its counterpart have the same key."""
    if isinstance(old, list) and isinstance(new, list):
        if field in _RULE_LISTS:
            old, new = _with_actions(old), _with_actions(new)
        places = _in_any_order(old, new) if field in unordered else _in_order(old, new)
        old = {places.get(i, ~i): item for i, item in enumerate(old)}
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


def _with_actions(rules: list[Any]) -> list[Any]:
    """As the API server stores them."""
    return [{"action": "replace"} | rule if isinstance(rule, dict) else rule for rule in rules]


def _in_order(old: Sequence[Any], new: Sequence[Any]) -> dict[int, int]:
    matcher = SequenceMatcher(None, list(map(_text, old)), list(map(_text, new)))
    return {
        i: j
        for _, *ends in matcher.get_opcodes()
        for i, j in zip(range(*ends[:2]), range(*ends[2:]), strict=False)
        # Rules with different actions have too little in common to be compared.
        if _field("action")(old[i]) == _field("action")(new[j])
    }


def _in_any_order(old: Sequence[Any], new: Sequence[Any]) -> dict[int, int]:
    """Pairs equal items, then those that share a name or a number, then whatever is left."""
    places: dict[int, int] = {}
    likenesses: list[Callable[[Any], str | None]] = [_text, *map(_field, _IDENTITIES), lambda _: ""]
    for likeness in likenesses:
        free, taken = defaultdict[str | None, deque[int]](deque), set(places.values())
        for j, item in enumerate(new):
            if j not in taken:
                free[likeness(item)].append(j)
        for i, item in enumerate(old):
            if i not in places and (like := likeness(item)) is not None and free[like]:
                places[i] = free[like].popleft()
    return places


def _field(name: str) -> Callable[[Any], str | None]:
    return lambda item: _text(item[name]) if isinstance(item, dict) and name in item else None


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
