"""Whether a scrape gives series that a selector matches, as far as can be told without asking it.

The exporter's labels meet the target's as in `scrape.mutateSampleLabels`, and then go through
`metricRelabelings`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from scrapeplan.rules import exporters, patterns, relabeling
from scrapeplan.rules.relabeling import PartialLabels, Unknown, Value
from scrapeplan.rules.scrapes import Scrape
from scrapeplan.rules.selectors import NAME, Matcher, Selector
from scrapeplan.targets.prometheus import relabel

# Prometheus writes these itself, with the target's labels and no others, and never relabels them.
REPORT_SERIES = frozenset(
    {
        "up",
        "scrape_body_size_bytes",
        "scrape_duration_seconds",
        "scrape_sample_limit",
        "scrape_samples_post_metric_relabeling",
        "scrape_samples_scraped",
        "scrape_series_added",
        "scrape_timeout_seconds",
    }
)
# Thanos and remote storage show a server's external labels on every series.
EXTERNAL_LABELS = ("cluster", "prometheus", "prometheus_replica")
# Kubernetes shortens a workload's name to make room for the rest of a pod's name.
_SURE_POD_PREFIX = 40
_NO_LABELS: Mapping[str, str] = {}


class Match(NamedTuple):
    """The scrape gives such series, if its exporter has the metric."""

    scrape: Scrape
    # The labels by which the selector names this scrape. With none, it could mean any other.
    ties: frozenset[str]
    # The labels that the selector needs and that come from the scrape's configuration.
    supplied: frozenset[str]
    labels: PartialLabels

    @property
    def rank(self) -> tuple[int, int]:
        return len(self.ties), len(self.supplied)


class Miss(NamedTuple):
    scrape: Scrape
    # The matcher that fails, and the value that it meets. None if the series is dropped whole.
    matcher: Matcher | None
    found: Value = ""
    # The item of `metricRelabelings` that is the reason, if one is.
    rule: relabel.Rule | None = None


def match(scrape: Scrape, selector: Selector, own: Mapping[str, str] = _NO_LABELS) -> Match | Miss:
    """`own` holds labels that the exporter is known to give."""
    miss = None
    for name in sorted(selector.names or [""]):
        for exposed in _exposed_names(scrape, name):
            found = _matched(scrape, selector, name, exposed, own)
            if isinstance(found, Match):
                return found
            miss = found
    assert miss is not None
    return miss


def matches(scrapes: Iterable[Scrape], selector: Selector) -> Iterator[Match]:
    return (found for each in scrapes if isinstance(found := match(each, selector), Match))


def by_target_labels(scrape: Scrape, selector: Selector) -> Match | Miss:
    """As `match`, but before `metricRelabelings`."""
    name = min(selector.names or [""])
    return _judged(scrape, selector, name, _merged(scrape, selector, name, name, _NO_LABELS), ())


def _exposed_names(scrape: Scrape, stored: str) -> Iterator[Value]:
    """Yields the names that may be stored under this one, and last the name itself."""
    for rule in scrape.job.metric_rules if stored and stored not in REPORT_SERIES else ():
        if rule.target_label == NAME:
            is_simple = rule.action == "replace" and rule.source_labels == (NAME,)
            names = patterns.sources_of(rule.regex, rule.replacement, stored) if is_simple else None
            if names is not None:
                yield from sorted(names - {stored})
            elif patterns.may_expand_to(rule.replacement, stored):
                yield Unknown.EXPORTER
    yield stored or Unknown.EXPORTER


def _matched(
    scrape: Scrape, selector: Selector, name: str, exposed: Value, own: Mapping[str, str]
) -> Match | Miss:
    labels = _merged(scrape, selector, name, exposed, own)
    if name in REPORT_SERIES or not scrape.job.metric_rules:
        return _judged(scrape, selector, name, labels, ())
    if dropped_by := labels.run(scrape.job.metric_rules):
        return Miss(scrape, None, rule=dropped_by)
    stored, renaming = labels.get(NAME), labels.changed_by.get(NAME)
    if isinstance(stored, str) and stored != (name or stored or None):
        return Miss(scrape, None, stored, renaming)
    if renaming and stored is Unknown.RELABELING and not name and _is_renamed(selector, renaming):
        return Miss(scrape, None, stored, renaming)
    # A replacement with no text of its own, such as `$1`, can give any name at all.
    is_made = renaming and exposed != name and patterns.has_own_text(renaming.replacement)
    return _judged(scrape, selector, name, labels, (NAME,) if is_made and name else ())


def _is_renamed(selector: Selector, rule: relabel.Rule) -> bool:
    """Returns whether the rule gives every name that the selector wants one that it does not."""
    result = re.escape(rule.replacement.partition("$")[0]) + ".*"
    return rule.source_labels == (NAME,) and any(
        patterns.covers(rule.regex, each.value) and patterns.are_disjoint(result, each.value)
        for each in selector.on(NAME)
        if each.operator == "=~"
    )


def _merged(
    scrape: Scrape, selector: Selector, name: str, exposed: Value, own: Mapping[str, str]
) -> PartialLabels:
    if name in REPORT_SERIES and scrape.target:
        return PartialLabels({**scrape.labels, NAME: name}, _absent_unless_external)
    values = {**own, **scrape.labels, NAME: exposed or Unknown.EXPORTER}
    if scrape.job.honor_labels and name not in REPORT_SERIES:
        for label in _honored(scrape, selector, name):
            values[label] = own.get(label) or Unknown.EXPORTER
    else:
        # Without honorLabels, a label of the exporter's that the target has too gets this prefix.
        for label, *_ in selector.matchers:
            if label.startswith("exported_") and label.removeprefix("exported_") in scrape.labels:
                values.setdefault(label, Unknown.RELABELING)
    rules = scrape.job.metric_rules
    # What the selector asks of a label that no rule touches also held before the rules.
    assumed = [
        each
        for each in (selector.matchers if rules else ())
        if not any(r.target_label == each.label or relabeling.removes(r, each.label) for r in rules)
    ]
    return PartialLabels(values, lambda _: Unknown.EXPORTER, assumed)


def _absent_unless_external(label: str) -> Value:
    return Unknown.EXPORTER if label in EXTERNAL_LABELS else ""


def _honored(scrape: Scrape, selector: Selector, name: str) -> set[str]:
    """Returns the target's labels in whose place the series may bring its own."""
    differing = {
        each.label
        for each in selector.matchers
        if each.label in scrape.labels
        and _accepts(each, scrape.labels[each.label], scrape) is False
    }
    if scrape.exporter is None:
        return differing | exporters.own_labels(name) & scrape.labels.keys()
    if name and exporters.of_metric(name) is None:
        return set()
    return (differing | exporters.own_labels(name)) - {"job", "instance", "metrics_path"}


def _judged(
    scrape: Scrape, selector: Selector, name: str, labels: PartialLabels, made: tuple[str, ...]
) -> Match | Miss:
    ties, supplied, wants_job = set[str](), set(made), False
    for each in selector.matchers:
        if each.label == NAME:
            continue
        value = labels.get(each.label)
        is_accepted = _accepts(each, value, scrape)
        if is_accepted is False:
            return Miss(scrape, each, value, labels.changed_by.get(each.label))
        if value is not Unknown.EXPORTER and not each.accepts(""):
            supplied.add(each.label)
        if each.is_specific:
            wants_job |= each.label == "job"
            ties.update([each.label] if is_accepted else ())
    exporter = exporters.of_metric(name)
    if exporter and exporter.own_labels:
        # Its `namespace` or `pod` is that of what it tells about, and not that of a target.
        ties &= {"job"}
    if exporter and exporter == scrape.exporter:
        ties.add(NAME)
    if wants_job and "job" not in ties:
        ties.clear()
    return Match(scrape, frozenset(ties), frozenset(supplied), labels)


def _accepts(matcher: Matcher, value: Value, scrape: Scrape) -> bool | None:
    """Returns None if the value is not known well enough."""
    if isinstance(value, str):
        return matcher.accepts(value)
    target = scrape.target
    if value is not Unknown.TARGET or not target:
        return None
    if not matcher.is_specific:
        return False if matcher.choices == frozenset({""}) else None
    made_up, choices = target.whole.labels.get(matcher.label, ""), matcher.choices
    if made_up.startswith(start := target.object.name[:_SURE_POD_PREFIX]):
        # The label holds the pod's name, which starts with the workload's.
        if matcher.accepts(made_up):
            return True
        heads = choices or [patterns.prefix(each) for each in patterns.alternatives(matcher.value)]
        if any(head.startswith(f"{start}-") for head in heads):
            return True if choices and target.object.kind == "StatefulSet" else None
        return None if any(map(start.startswith, heads)) and not choices else False
    port = matcher.value.rpartition(":")[2]
    if made_up.endswith(f":{target.port}") and port.isdecimal() and "|" not in matcher.value:
        return (matcher.accepts(made_up) or None) if port == str(target.port) else False
    return None
