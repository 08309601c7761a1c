"""The rules with a selector that matched a lost or relabelled target, and now matches none."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.rules import promql
from scrapeplan.rules.promql import Matcher, Rule, Selector
from scrapeplan.targets.changes import Effect, TargetChange
from scrapeplan.targets.prometheus.scraping import Target

# Prometheus writes these itself, with the target's labels and no others.
_OF_THE_SCRAPE = ("up", "scrape_duration_seconds", "scrape_samples_scraped")
# kube-state-metrics and the kubelet report these about other pods, under those pods' labels.
_ABOUT_OTHERS = ("kube_", "kubelet_", "container_")


class Alert(NamedTuple):
    """An alerting or recording rule with a selector that no longer matches anything."""

    name: str
    kind: Literal["alert", "record"]
    rule: Ref
    selector: str
    # The selector is inside `absent()`, so the alert fires where another would go silent.
    fires: bool
    location: Location


class Affected(NamedTuple):
    alerts: dict[tuple[Effect, Ref], tuple[Alert, ...]]
    # Rules whose expression cannot be parsed.
    unread: tuple[str, ...]


class _Shape(NamedTuple):
    """All that decides which of a selector's matchers are about a target."""

    labels: frozenset[str]
    honors_labels: bool
    is_stand_in: bool


class _Targets:
    """Finds the targets that a selector matches without trying every one."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self._all = targets

    @cached_property
    def _by_label(self) -> dict[str, dict[str, list[Target]]]:
        index = defaultdict[str, dict[str, list[Target]]](dict)
        for target in self._all:
            for name, value in target.labels.items():
                index[name].setdefault(value, []).append(target)
        return index

    def matching(self, matchers: Sequence[Matcher]) -> Iterator[Target]:
        """At least one matcher must demand a label."""
        demands = [each for each in matchers if not each.accepts("")]
        equal = [
            self._by_label[each.label].get(each.regex_or_text, [])
            for each in demands
            if not each.is_regex and not each.is_negated
        ]
        values = self._by_label[demands[0].label].items()
        accepted = (e for value, found in values if demands[0].accepts(value) for e in found)
        for target in min(equal, key=len) if equal else accepted:
            if all(each.accepts(target.labels.get(each.label, "")) for each in matchers):
                yield target


def affected(
    changes: Sequence[TargetChange], after: Sequence[Target], rules: Inventory
) -> Affected:
    gone = defaultdict[tuple[Effect, _Shape], list[Target]](list)
    for change in changes:
        if change.effect == "lost" or any(each.is_label for each in change.differences):
            was = change.target
            shape = _Shape(frozenset(was.labels), was.job.honor_labels, was.url is None)
            gone[change.effect, shape].append(was)
    if not gone:
        return Affected({}, ())
    every = [rule for each in rules.of_kind("PrometheusRule") for rule in promql.rules_of(each)]
    old, new = {key: _Targets(targets) for key, targets in gone.items()}, _Targets(after)
    readers = defaultdict[str, list[tuple[Rule, Selector]]](list)
    hit = defaultdict[tuple[Effect, Ref], list[tuple[Rule, Selector]]](list)
    for rule, selector in ((each, found) for each in every for found in each.selectors or ()):
        readers[selector.metric].append((rule, selector))
        for (effect, shape), targets in old.items():
            for ref in _emptied(selector, shape, targets, new):
                hit[effect, ref].append((rule, selector))
    recorders = Counter(rule.name for rule in every if rule.kind == "record")
    alerts = {key: _with_dependents(found, readers, recorders) for key, found in hit.items()}
    return Affected(alerts, tuple(sorted({e.name for e in every if e.selectors is None})))


def _emptied(selector: Selector, shape: _Shape, old: _Targets, new: _Targets) -> set[Ref]:
    """The workloads of the old targets that the selector matched, if it is left with none."""
    return {
        target.object
        for matchers in _readings(selector, shape)
        if any(old.matching(matchers)) and not any(new.matching(matchers))
        for target in old.matching(matchers)
    }


def _readings(selector: Selector, shape: _Shape) -> Iterator[list[Matcher]]:
    """The matchers that are on the target's labels. The others are on those of a series."""
    is_exact = selector.metric in _OF_THE_SCRAPE
    knows_all = is_exact and not shape.is_stand_in
    on_job = [each for each in selector.matchers if each.label == "job"]
    readings = [[each for each in selector.matchers if knows_all or each.label in shape.labels]]
    if selector.metric.startswith(_ABOUT_OTHERS):
        readings = [on_job]
    elif shape.honors_labels and not is_exact:
        # A series may then bring its own `namespace` or `pod`.
        readings.append(on_job)
    return (each for each in readings if not all(matcher.accepts("") for matcher in each))


def _with_dependents(
    direct: Sequence[tuple[Rule, Selector]],
    readers: dict[str, list[tuple[Rule, Selector]]],
    recorders: dict[str, int],
) -> tuple[Alert, ...]:
    """A recorded series ends with the last rule that records it, and its readers with it."""
    alerts: dict[object, Alert] = {}
    ended = defaultdict[str, int](int)
    queue = list(direct)
    for rule, selector in queue:
        key = (rule.resource.ref, rule.path)
        if key not in alerts and rule.kind == "record" and not selector.is_under_absent:
            ended[rule.name] += 1
            queue += readers[rule.name] if ended[rule.name] == recorders[rule.name] else []
        if key not in alerts or selector.is_under_absent:
            at = rule.resource.locate(*rule.path)
            fires = selector.is_under_absent and rule.kind == "alert"
            alerts[key] = Alert(rule.name, rule.kind, rule.resource.ref, selector.text, fires, at)
    return tuple(
        sorted(alerts.values(), key=lambda each: (each.kind, *each[:5], str(each.location)))
    )
