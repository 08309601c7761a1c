"""The labels of a series or an alert, of which the input tells only some."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from scrapeplan.rules.series.relabeling import PartialLabels, UnknownValue
from scrapeplan.targets.prometheus.relabel import RelabelRule


class Unseen(NamedTuple):
    """A value that only a running Prometheus has. Two of the same origin are the same value."""

    origin: Hashable


# The value of a label that the exporter may or may not give.
OPTIONAL = Unseen(UnknownValue.EXPORTER)
# The value of a label that the series is sure to have, such as `pod`.
PRESENT = Unseen(UnknownValue.TARGET)

LabelValue = str | Unseen


class LabelSet(NamedTuple):
    """An absent label has the value "". `others` is the value of each that `values` lacks."""

    values: Mapping[str, LabelValue]
    others: LabelValue = ""

    def get(self, label: str) -> LabelValue:
        return self.values.get(label, self.others)

    def updated(self, values: Mapping[str, LabelValue]) -> "LabelSet":
        return LabelSet({**self.values, **values}, self.others)

    def only(self, labels: Collection[str]) -> "LabelSet":
        """Returns just these labels, as `by (...)` does."""
        return LabelSet({label: self.get(label) for label in labels})

    def without(self, labels: Collection[str]) -> "LabelSet":
        return self.updated(dict.fromkeys(labels, ""))


class Relabelled(NamedTuple):
    """What relabel rules make of a series or an alert."""

    labels: LabelSet
    is_dropped: bool = False
    # The keep and drop rules whose outcome depends on unseen values.
    undecided: tuple[RelabelRule, ...] = ()


def relabelled(
    labels: LabelSet, rules: Collection[RelabelRule], wanted: Iterable[str] = ()
) -> Relabelled:
    """Runs relabel rules. `wanted` are further labels that a `labeldrop` or the like may touch."""
    if not rules:
        return Relabelled(labels)

    def partial_value(label: str) -> str | UnknownValue:
        value = labels.get(label)
        return value if isinstance(value, str) else UnknownValue.EXPORTER

    known = {label: partial_value(label) for label in (*labels.values, *wanted)}
    partial = PartialLabels(known, partial_value)
    is_dropped = partial.run(rules) is not None
    written: dict[str, LabelValue] = {}
    for label, rule in partial.changed_by.items():
        value = partial.values[label]
        written[label] = value if isinstance(value, str) else Unseen(_unnumbered(rule))
    undecided = tuple(map(_unnumbered, partial.undecided))
    return Relabelled(labels.updated(written), is_dropped, undecided)


def _unnumbered(rule: RelabelRule) -> RelabelRule:
    """Returns the rule without its index, so that it stays the same when it moves in its list."""
    return rule._replace(position=None)
