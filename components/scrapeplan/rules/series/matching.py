"""Whether a scrape gives series that a selector matches, as far as can be told without asking it.

The exporter's labels meet the target's as in `scrape.mutateSampleLabels`, and then go through
`metricRelabelings` and any remote write.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector
from scrapeplan.rules.series import exporters, partial_regexes, relabeling, remote_write
from scrapeplan.rules.series.relabeling import PartialLabels, UnknownValue, Value
from scrapeplan.rules.series.scrapes import Scrape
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
    """The scrape gives no series that the selector matches."""

    scrape: Scrape
    # The matcher that fails, or None if the whole series is dropped. `found` is the label's value.
    matcher: Matcher | None
    found: Value = ""
    # The metric or write relabeling that is the reason, if one is.
    rule: relabel.RelabelRule | None = None


def match(
    scrape: Scrape, selector: SeriesSelector, own: Mapping[str, str] = _NO_LABELS
) -> Match | Miss:
    """Returns whether the scrape can give series that the selector matches, or else why not.

    `own` holds labels that the exporter is known to give.
    """
    miss = None
    for name in sorted(selector.names or [""]):
        for exposed in _exposed_names(scrape, name):
            result = _match_name(scrape, selector, name, exposed, own)
            if isinstance(result, Match):
                return result
            miss = result
    assert miss is not None
    return miss


def matches(scrapes: Iterable[Scrape], selector: SeriesSelector) -> Iterator[Match]:
    """Yields a Match for each of the scrapes that can give the selector's series."""
    for scrape in scrapes:
        result = match(scrape, selector)
        if isinstance(result, Match):
            yield result


def by_target_labels(scrape: Scrape, selector: SeriesSelector) -> Match | Miss:
    """Matches the selector against the scrape's series as they are before `metricRelabelings`."""
    name = min(selector.names or [""])
    return _apply_matchers(
        scrape, selector, name, _series_labels(scrape, selector, name, name, _NO_LABELS), ()
    )


def _exposed_names(scrape: Scrape, stored: str) -> Iterator[Value]:
    """Yields the metric names that `metricRelabelings` may rename to `stored`, then `stored`."""
    for rule in scrape.relabelings if stored and stored not in REPORT_SERIES else ():
        if rule.target_label == NAME:
            is_simple = rule.action == "replace" and rule.source_labels == (NAME,)
            names = (
                partial_regexes.sources_of(rule.regex, rule.replacement, stored)
                if is_simple
                else None
            )
            if names is not None:
                yield from sorted(names - {stored})
            elif partial_regexes.may_expand_to(rule.replacement, stored):
                yield UnknownValue.EXPORTER
    yield stored or UnknownValue.EXPORTER


def _match_name(
    scrape: Scrape, selector: SeriesSelector, name: str, exposed: Value, own: Mapping[str, str]
) -> Match | Miss:
    """Matches the series that the exporter calls `exposed`, and that must be stored as `name`."""
    labels = _series_labels(scrape, selector, name, exposed, own)
    rules = () if name in REPORT_SERIES else scrape.job.metric_rules
    if not rules and not scrape.write_chain:
        return _apply_matchers(scrape, selector, name, labels, ())
    if dropped_by := labels.run(rules) or remote_write.send(labels, scrape.write_chain, selector):
        return Miss(scrape, None, rule=dropped_by)
    stored, renaming = labels.get(NAME), labels.changed_by.get(NAME)
    if isinstance(stored, str) and stored != (name or stored or None):
        return Miss(scrape, None, stored, renaming)
    if (
        renaming
        and stored is UnknownValue.RELABELING
        and not name
        and _is_renamed(selector, renaming)
    ):
        return Miss(scrape, None, stored, renaming)
    # A replacement with no text of its own, such as `$1`, can give any name at all.
    is_name_written = (
        renaming and exposed != name and partial_regexes.has_own_text(renaming.replacement)
    )
    return _apply_matchers(
        scrape, selector, name, labels, (NAME,) if is_name_written and name else ()
    )


def _is_renamed(selector: SeriesSelector, rule: relabel.RelabelRule) -> bool:
    """Returns whether the rule renames every metric the selector wants to one it does not want."""
    result = re.escape(rule.replacement.partition("$")[0]) + ".*"
    return rule.source_labels == (NAME,) and any(
        partial_regexes.covers(rule.regex, matcher.value)
        and partial_regexes.are_disjoint(result, matcher.value)
        for matcher in selector.on(NAME)
        if matcher.operator == "=~"
    )


def _series_labels(
    scrape: Scrape, selector: SeriesSelector, name: str, exposed: Value, own: Mapping[str, str]
) -> PartialLabels:
    """Returns a series' labels before `metricRelabelings`: the exporter's and the target's."""
    if name in REPORT_SERIES and scrape.target:
        return PartialLabels({**scrape.labels, NAME: name}, _absent_unless_external)
    values = {**own, **scrape.labels, NAME: exposed or UnknownValue.EXPORTER}
    if scrape.job.honor_labels and name not in REPORT_SERIES:
        for label in _overridable_labels(scrape, selector, name):
            values[label] = own.get(label) or UnknownValue.EXPORTER
    else:
        # Without honorLabels, a label of the exporter's that the target has too gets this prefix.
        for label, *_ in selector.matchers:
            if label.startswith("exported_") and label.removeprefix("exported_") in scrape.labels:
                values.setdefault(label, UnknownValue.RELABELING)
    rules = scrape.relabelings
    # What the selector asks of a label that no rule touches also held before the rules.
    assumed = []
    if rules:
        assumed = [
            matcher for matcher in selector.matchers if not _is_relabelled(rules, matcher.label)
        ]
    return PartialLabels(values, lambda _: UnknownValue.EXPORTER, assumed)


def _is_relabelled(rules: Iterable[relabel.RelabelRule], label: str) -> bool:
    """Returns whether any of the relabel rules writes or removes the label."""
    return any(rule.target_label == label or relabeling.removes(rule, label) for rule in rules)


def _absent_unless_external(label: str) -> Value:
    return UnknownValue.EXPORTER if label in EXTERNAL_LABELS else ""


def _overridable_labels(scrape: Scrape, selector: SeriesSelector, name: str) -> set[str]:
    """Returns the target's labels that the series may override with its own, under honorLabels."""
    differing = {
        matcher.label
        for matcher in selector.matchers
        if matcher.label in scrape.labels
        and _accepts(matcher, scrape.labels[matcher.label], scrape) is False
    }
    if scrape.exporter is None:
        return differing | exporters.own_labels(name) & scrape.labels.keys()
    if name and exporters.of_metric(name) is None:
        return set()
    return (differing | exporters.own_labels(name)) - {"job", "instance", "metrics_path"}


def _apply_matchers(
    scrape: Scrape,
    selector: SeriesSelector,
    name: str,
    labels: PartialLabels,
    written: tuple[str, ...],
) -> Match | Miss:
    """Tests the selector's matchers on a series' labels. `written` counts as supplied already."""
    ties, supplied, wants_job = set[str](), set(written), False
    for matcher in selector.matchers:
        if matcher.label == NAME:
            continue
        value = labels.get(matcher.label)
        is_accepted = _accepts(matcher, value, scrape)
        if is_accepted is False:
            return Miss(scrape, matcher, value, labels.changed_by.get(matcher.label))
        if value is not UnknownValue.EXPORTER and not matcher.accepts(""):
            supplied.add(matcher.label)
        if matcher.is_specific:
            wants_job |= matcher.label == "job"
            if is_accepted:
                ties.add(matcher.label)
    exporter = exporters.of_metric(name)
    if exporter and exporter.own_labels:
        # Such an exporter's `namespace` and `pod` name the object described, not the target.
        ties &= {"job"}
    if exporter and exporter == scrape.exporter:
        ties.add(NAME)
    if wants_job and "job" not in ties:
        ties.clear()
    return Match(scrape, frozenset(ties), frozenset(supplied), labels)


def _accepts(matcher: Matcher, value: Value, scrape: Scrape) -> bool | None:
    """Returns whether the matcher accepts the value, or None if too little of it is known."""
    if isinstance(value, str):
        return matcher.accepts(value)
    target = scrape.target
    if value is not UnknownValue.TARGET or not target:
        return None
    if not matcher.is_specific:
        return False if matcher.choices == frozenset({""}) else None
    placeholder, choices = target.whole.labels.get(matcher.label, ""), matcher.choices
    if placeholder.startswith(start := target.object.name[:_SURE_POD_PREFIX]):
        # The label holds the pod's name, which starts with the workload's.
        if matcher.accepts(placeholder):
            return True
        prefixes = choices or [
            partial_regexes.prefix(regex) for regex in partial_regexes.alternatives(matcher.value)
        ]
        if any(prefix.startswith(f"{start}-") for prefix in prefixes):
            return True if choices and target.object.kind == "StatefulSet" else None
        return None if any(map(start.startswith, prefixes)) and not choices else False
    port = matcher.value.rpartition(":")[2]
    if placeholder.endswith(f":{target.port}") and port.isdecimal() and "|" not in matcher.value:
        return (matcher.accepts(placeholder) or None) if port == str(target.port) else False
    return None
