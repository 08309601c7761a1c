"""The rules with a selector that matched a lost or relabelled target, and now matches none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from scrapeplan.changes import promql
from scrapeplan.changes.promql import Matcher, Rule, Selector
from scrapeplan.changes.records import Alert, Effect, TargetChange
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.scraping import Target

# Prometheus writes these itself, with the target's labels and no others.
_OF_THE_SCRAPE = ("up", "scrape_duration_seconds", "scrape_samples_scraped")
# kube-state-metrics and the kubelet report these about other pods, under those pods' labels.
_ABOUT_OTHERS = ("kube_", "kubelet_", "container_")


class Affected(NamedTuple):
    alerts: dict[tuple[Effect, Ref], tuple[Alert, ...]]
    # Rules whose expression cannot be parsed.
    unread: tuple[str, ...]


class _Targets:
    """Finds the targets that a selector could match without trying every one."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.all = targets

    @cached_property
    def _by_label(self) -> dict[str, dict[str, list[int]]]:
        index = defaultdict[str, dict[str, list[int]]](dict)
        for i, target in enumerate(self.all):
            for name, value in target.labels.items():
                index[name].setdefault(value, []).append(i)
        return index

    def accepted_by(self, matcher: Matcher) -> list[int]:
        by_value = self._by_label[matcher.label]
        if not matcher.is_regex and not matcher.is_negated:
            return by_value.get(matcher.regex_or_text, [])
        return [i for value, found in by_value.items() if matcher.accepts(value) for i in found]

    def has_match(self, matchers: Sequence[Matcher]) -> bool:
        candidates = min((self.accepted_by(m) for m in matchers if not m.accepts("")), key=len)
        return any(_matches(matchers, self.all[i]) for i in candidates)


def affected(
    changes: Sequence[TargetChange], after: Sequence[Target], rules: Inventory
) -> Affected:
    gone = [
        each
        for each in changes
        if each.effect == "lost" or any(difference.is_label for difference in each.differences)
    ]
    if not gone:
        return Affected({}, ())
    every = [rule for each in rules.of_kind("PrometheusRule") for rule in promql.rules_of(each)]
    old, new = _Targets([each.target for each in gone]), _Targets(after)
    readers = defaultdict[str, list[tuple[Rule, Selector]]](list)
    hit = defaultdict[tuple[Effect, Ref], list[tuple[Rule, Selector]]](list)
    for rule in every:
        for selector in rule.selectors or ():
            readers[selector.metric].append((rule, selector))
            for key in {
                (gone[i].effect, gone[i].target.object) for i in _emptied(selector, old, new)
            }:
                hit[key].append((rule, selector))
    recorders = defaultdict[str, int](int)
    for rule in every:
        recorders[rule.name] += rule.kind == "record"
    alerts = {key: _with_dependents(found, readers, recorders) for key, found in hit.items()}
    return Affected(alerts, tuple(sorted({e.name for e in every if e.selectors is None})))


def _emptied(selector: Selector, old: _Targets, new: _Targets) -> Iterator[int]:
    """Those of the old targets that the selector matched, and that leave it with none."""
    demands = [each for each in selector.matchers if not each.accepts("")]
    if selector.metric.startswith(_ABOUT_OTHERS):
        demands = [each for each in demands if each.label == "job"]
    remains: dict[tuple[Matcher, ...], bool] = {}
    for i in {i for each in demands for i in old.accepted_by(each)}:
        if matchers := _on_target(selector, old.all[i]):
            if matchers not in remains:
                remains[matchers] = new.has_match(matchers)
            if not remains[matchers]:
                yield i


def _on_target(selector: Selector, target: Target) -> tuple[Matcher, ...]:
    """The matchers that pick this target, if it is picked. The others are on a series's labels."""
    is_exact = selector.metric in _OF_THE_SCRAPE
    knows_all = is_exact and target.url is not None
    readings = [tuple(m for m in selector.matchers if knows_all or m.label in target.labels)]
    if target.job.honor_labels and not is_exact:
        # A series may then bring its own `namespace` or `pod`.
        readings.append(tuple(m for m in selector.matchers if m.label == "job"))
    for matchers in readings:
        if _matches(matchers, target) and not all(each.accepts("") for each in matchers):
            return matchers
    return ()


def _matches(matchers: Sequence[Matcher], target: Target) -> bool:
    return all(each.accepts(target.labels.get(each.label, "")) for each in matchers)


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
