"""A relabeling that removes the last label by which two targets' series differ."""

from collections import defaultdict
from collections.abc import Iterator

from scrapeplan.checks.faults import Route
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.checks.relabeling import relabelings
from scrapeplan.checks.relabeling.relabelings import METRICS, yaml_scalar
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory.index import Inventory
from scrapeplan.rules.series import partial_regexes, relabeling, scrapes
from scrapeplan.rules.series.relabeling import PartialLabels, UnknownValue
from scrapeplan.rules.series.scrapes import Scrape
from scrapeplan.targets.prometheus.relabel import RelabelRule

SERIES_COLLIDE = Check("relabeling/series-collide", "warning")


@checker(WholeInput, is_slow=True)
def colliding_series(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each endpoint whose targets have the same labels after relabelling."""
    for route in relabelings.relabelled_routes(whole, context):
        # With honorLabels, the series' own labels may keep them apart.
        if route.pool.job.honor_labels:
            continue
        removals = _identity_removals(route)
        if removals and _has_identical_targets(route, context.inventory):
            field, rule, label = removals[-1]
            message = (
                f"{field}[{rule.position}] removes the last label that tells the targets apart, "
                "so their series collide and Prometheus refuses or mixes their samples"
            )
            fix = _how_to_keep(rule, label)
            yield relabelings.finding_on(SERIES_COLLIDE, route, field, rule, message, fix)


def _identity_removals(route: Route) -> list[tuple[str, RelabelRule, str]]:
    """Returns the monitor's items that remove `instance` or `pod`, as field, item and label."""
    removals = []
    for field, rules in relabelings.rules_by_field(route):
        for rule in rules:
            if rule.step != "relabeling":
                continue
            # Prometheus fills in a missing `instance` after the target's relabelings.
            if field == METRICS and relabeling.removes(rule, "instance"):
                removals.append((field, rule, "instance"))
            elif relabeling.removes(rule, "pod"):
                removals.append((field, rule, "pod"))
    return removals


def _has_identical_targets(route: Route, inventory: Inventory) -> bool:
    """Returns whether the series of two or more pods are certain to get the same labels."""
    metric_rules = route.pool.job.metric_rules
    pods_by_labels = defaultdict[frozenset[tuple[str, object]], int](int)
    for scrape in scrapes.of_targets(route.pool.targets):
        labels = PartialLabels(scrape.labels, lambda _: UnknownValue.EXPORTER)
        labels.run(metric_rules)
        per_pod = {name for name, value in scrape.labels.items() if value is UnknownValue.TARGET}
        kept = {
            name: value
            for name, value in labels.values.items()
            if value not in ("", UnknownValue.EXPORTER)
        }
        is_copied = any(
            per_pod & {*rule.source_labels} for rule in metric_rules if rule.target_label in kept
        )
        if not is_copied and UnknownValue.TARGET not in kept.values():
            pods_by_labels[frozenset(kept.items())] += _pod_count(scrape, inventory)
    return max(pods_by_labels.values(), default=0) > 1


def _pod_count(scrape: Scrape, inventory: Inventory) -> int:
    """Returns how many pods the scrape stands for. A DaemonSet counts as two."""
    workload = inventory.get(scrape.object)
    if not workload or (scrape.target and scrape.target.url):
        return 1
    if workload.ref.kind == "DaemonSet":
        return 2
    replicas = workload.spec.get("replicas", 1)
    return replicas if isinstance(replicas, int) else 1


def _how_to_keep(rule: RelabelRule, label: str) -> str:
    """Returns a fix that changes the relabeling so that it no longer removes the label."""
    if rule.action == "labelkeep":
        alternatives = [rule.regex, label]
    else:
        alternatives = [
            regex
            for regex in partial_regexes.alternatives(rule.regex)
            if not relabeling.removes(rule._replace(regex=regex), label)
        ]
    if not alternatives:
        return "Remove the item."
    return f"Keep {label}: write `regex: {yaml_scalar('|'.join(alternatives))}`."
