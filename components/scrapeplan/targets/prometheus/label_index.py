"""Finds the Services or pods that pass a job's filters, without trying each one.

It works on meta labels and on the rules' own regexes, so it shares their quirks: `1.2` in a
selector matches `1x2`, and the keys `a.b` and `a/b` are the same.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Generic, Protocol, TypeVar

from scrapeplan.inventory.resources import Labels
from scrapeplan.parsing import regexes
from scrapeplan.targets.prometheus import jobs, meta_labels, relabel
from scrapeplan.targets.prometheus.relabel import RelabelRule

# Trying this many objects is cheaper than asking RE2 for the bounds of a regex.
_FEW = 16


class HasMetaLabels(Protocol):
    @property
    def meta_labels(self) -> Labels: ...


Item = TypeVar("Item", bound=HasMetaLabels)


def filters(rules: Iterable[RelabelRule], role: str) -> list[RelabelRule]:
    """Returns the selector's rules, and the `keep` rules that an object's own labels decide."""
    selected: list[RelabelRule] = []
    written: set[str] = set()
    for rule in rules:
        if rule.action not in relabel.FILTERS:
            if rule.action.startswith("label") or "$" in rule.target_label:
                break  # From here on, any label may differ from what was discovered.
            written.add(rule.target_label)
        elif (
            (rule.step == "selector" or rule.action == "keep")
            and jobs.SHARD not in rule.regex
            and _are_object_labels(rule.source_labels, role)
            and written.isdisjoint(rule.source_labels)
        ):
            selected.append(rule)
    return selected


@cache
def _are_object_labels(names: tuple[str, ...], role: str) -> bool:
    """Returns whether these labels are the same for all the targets of one object."""
    stems = ("name", "label", "annotation") if role != "pod" else ("",)
    own = (meta_labels.NAMESPACE, *(f"{meta_labels.PREFIX}{role}_{stem}" for stem in stems))
    per_port = f"{meta_labels.PREFIX}pod_container_"
    return all(name.startswith(own) and not name.startswith(per_port) for name in names)


class MetaLabelIndex(Generic[Item]):
    """Pods, Services or Ingresses, indexed by the values of their meta labels."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self._having = defaultdict[str, list[int]](list)
        for position, item in enumerate(items):
            for name in item.meta_labels:
                self._having[name].append(position)
        self._columns: dict[tuple[tuple[str, ...], str], _Column] = {}

    def passing(self, rules: Sequence[RelabelRule]) -> Iterator[Item]:
        """Yields the items that pass every one of these `filters`, in their order."""
        fewest: list[Sequence[int]] = [range(len(self._items))]
        keeps = [rule for rule in rules if rule.action == "keep" and not passes(rule, {})]
        for rule in sorted(keeps, key=lambda keep: regexes.literals(keep.regex) is None):
            if sum(map(len, fewest)) > _FEW:
                matching = self._column(rule).matching(rule.regex)
                fewest = min(fewest, matching, key=lambda groups: sum(map(len, groups)))
        positions = (
            fewest[0]
            if len(fewest) == 1
            else sorted(position for group in fewest for position in group)
        )
        for position in positions:
            item = self._items[position]
            if all(passes(rule, item.meta_labels) for rule in rules):
                yield item

    def _column(self, rule: RelabelRule) -> "_Column":
        key = (rule.source_labels, rule.separator)
        if key not in self._columns:
            positions = {
                position for name in rule.source_labels for position in self._having.get(name, ())
            }
            self._columns[key] = _Column(
                (relabel.source_value(rule, self._items[position].meta_labels), position)
                for position in sorted(positions)
            )
        return self._columns[key]


def passes(rule: RelabelRule, labels: Labels) -> bool:
    """Returns whether the labels get past a `keep` or `drop` rule."""
    matches = regexes.matcher(rule.regex)(relabel.source_value(rule, labels))
    return bool(matches) == (rule.action == "keep")


class _Column:
    """Positions by the value of some source labels, for the items that have any of them."""

    def __init__(self, values: Iterable[tuple[str, int]]) -> None:
        self._positions = defaultdict[str, list[int]](list)
        for value, position in values:
            self._positions[value].append(position)
        self._values = sorted(self._positions, key=regexes.encoded)

    def matching(self, regex: str) -> list[Sequence[int]]:
        """Returns the items' positions for each value that the regex matches."""
        values: Iterable[str] | None = regexes.literals(regex)
        if values is None:
            values = filter(regexes.matcher(regex), self._within_bounds(regex))
        return [self._positions[value] for value in values if value in self._positions]

    def _within_bounds(self, regex: str) -> Sequence[str]:
        """Returns the values that sort between the least and greatest text the regex can match."""
        if len(self._values) <= _FEW or (bounds := regexes.bounds(regex)) is None:
            return self._values
        start = bisect_left(self._values, bounds[0], key=regexes.encoded)
        return self._values[start : bisect_right(self._values, bounds[1], key=regexes.encoded)]
