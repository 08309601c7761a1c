"""Monitors that the operator accepts, and that are too large to predict or to generate."""

from collections.abc import Iterable

from scrapeplan.intents import bounds
from scrapeplan.inventory.operator.monitors import Monitor, RelabelConfig
from scrapeplan.parsing import regexes
from scrapeplan.targets.operator.rejections import Rejection

_LONGEST_LABEL = 64 * 1024
# The assumed length of a discovered label: that of the longest name of an object.
_DISCOVERED = 253


def excess(monitor: Monitor) -> Rejection | None:
    """Returns the first of scrapeplan's size limits that the monitor exceeds, if any."""
    if reason := bounds.excess([endpoint.fields for endpoint in monitor.endpoints]):
        return Rejection(reason, bounds.FIX, ("spec",))
    for endpoint in monitor.endpoints:
        for path, rules in (
            (endpoint.relabelings_path, endpoint.relabelings),
            (("metricRelabelings",), endpoint.metric_relabelings),
        ):
            if (i := _first_overlong(rules)) is not None:
                reason = f"its relabelings can make a label of over {_LONGEST_LABEL // 1024} KB"
                fix = "Remove the rules that write a label's value several times into one."
                return Rejection(reason, fix, (*endpoint.path, *path, i))
    return None


def _first_overlong(rules: Iterable[RelabelConfig]) -> int | None:
    """Returns the index of the first rule that may read or write too long a value, if any."""
    written: dict[str, int] = {}
    # The longest that any label may be, which grows where a rule computes a label's name.
    floor = _DISCOVERED
    for i, rule in enumerate(rules):
        action, length = rule.action.lower(), 0
        for name in rule.source_labels:
            length += max(floor, written.get(name, 0)) + len(rule.separator)
        if length <= _LONGEST_LABEL and action == "replace":
            length = len(rule.replacement) + length * regexes.max_repetitions(
                rule.replacement, rule.regex
            )
        if length > _LONGEST_LABEL:
            return i
        if action == "labelmap":
            floor = max(floor, *written.values(), 0)
        elif action in ("replace", "lowercase", "uppercase"):
            if "$" in rule.target_label:
                floor = max(floor, length)
            else:
                written[rule.target_label] = max(length, written.get(rule.target_label, 0))
    return None
