"""Whether one monitor's target gives the series that another's does.

Each answer is a clause about the other monitor, such as "drops or renames series". It names
fields and labels and never their values, which may be credentials.
"""

from typing import Any

from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.resources import Json
from scrapeplan.targets.kubernetes.synthetic_pods import PER_POD_LABELS
from scrapeplan.targets.prometheus import relabel
from scrapeplan.targets.prometheus.relabel import RelabelRule
from scrapeplan.targets.prometheus.scraping import Target

# The fields of a monitor and of an endpoint whose whole effect shows in a predicted target.
# Two monitors must agree on every other field, so that a new field of the operator's counts too.
_PREDICTED_FIELDS = frozenset(
    {
        *("selector", "namespaceSelector", "selectorMechanism", "serviceDiscoveryRole"),
        *("endpoints", "podMetricsEndpoints", "attachMetadata"),
        *("jobLabel", "targetLabels", "podTargetLabels", "relabelings", "metricRelabelings"),
        *("port", "portNumber", "targetPort", "scheme", "path", "params"),
        *("interval", "scrapeTimeout", "honorLabels"),
    }
)
_CONTROLLER_KIND = "__meta_kubernetes_pod_controller_kind"


def shortfall(target: Target, inventory: Inventory) -> str | None:
    """Returns why the target may lack series that a plain scrape of its port and path gives."""
    monitor = inventory.objects[target.monitor]
    if "?" in target.whole.url:
        return "sends parameters"
    # The default scrape class applies to a generated monitor as well.
    steps = ("relabeling", "scrape-class") if monitor.spec.get("scrapeClass") else ("relabeling",)
    if any(rule.step in steps and _removes_series(rule) for rule in target.job.metric_rules):
        return "drops or renames series"
    if not PER_POD_LABELS.isdisjoint(_pod_selector_keys(target, inventory)):
        return "selects only some of the pods"
    if target.monitor.namespace != target.object.namespace and _has_key_reference(monitor.spec):
        return "needs a Secret or ConfigMap in another namespace, which may be missing"
    return None


def difference(ours: Target, other: Target, inventory: Inventory) -> str | None:
    """Returns how `other` may differ from `ours`, or None if both give the same series."""
    if _has_key_reference(inventory.objects[other.monitor].spec):
        return "needs a Secret or ConfigMap, without which the operator rejects it"
    if labels := _differing_keys(dict(ours.whole.labels), dict(other.whole.labels)):
        return f"gives other values for the labels {', '.join(labels)}"
    if ours.whole.url != other.whole.url:
        return "asks another URL"
    if not _target_filters(other, inventory) <= _target_filters(ours, inventory):
        return "has a relabeling that may drop some of the pods"
    if fields := _differing_keys(_settings(ours, inventory), _settings(other, inventory)):
        return f"differs in {', '.join(fields)}"
    return None


def _removes_series(rule: RelabelRule) -> bool:
    return rule.action in (*relabel.FILTERS, "labelkeep") or rule.target_label == "__name__"


def _pod_selector_keys(target: Target, inventory: Inventory) -> set[str]:
    """Returns the labels by which the target's Service, or else its monitor, selects pods."""
    if target.service and (service := inventory.get(target.service)):
        return set(service.spec.get("selector", {}))
    selector = inventory.objects[target.monitor].spec.get("selector") or {}
    return {requirement["key"] for requirement in selectors.requirements(selector)}


def _has_key_reference(value: Any) -> bool:
    """Returns whether a spec names a key of a Secret or a ConfigMap anywhere."""
    if isinstance(value, list):
        return any(map(_has_key_reference, value))
    if not isinstance(value, dict):
        return False
    is_reference = "key" in value and bool(value.get("name"))
    return is_reference or any(map(_has_key_reference, value.values()))


def _target_filters(target: Target, inventory: Inventory) -> set[RelabelRule]:
    """Returns the monitor's own relabelings that may drop some of a workload's pods."""
    filters = {
        rule._replace(position=None)
        for rule in target.job.rules
        if rule.step == "relabeling" and rule.action in relabel.FILTERS
    }
    if ownership.is_from_annotations(inventory.objects[target.monitor], target.object):
        # A WorkloadMonitor's rule on the pods' controller keeps all of its workload's pods.
        return {rule for rule in filters if _CONTROLLER_KIND not in rule.source_labels}
    return filters


def _settings(target: Target, inventory: Inventory) -> Json:
    """Returns how the target is scraped, by the names of the monitor's fields."""
    monitor = monitors.of(inventory.objects[target.monitor])
    endpoint = next(endpoint for endpoint in monitor.endpoints if endpoint.pool == target.pool)
    written = monitor.spec | endpoint.fields
    return {
        **{field: value for field, value in written.items() if field not in _PREDICTED_FIELDS},
        "interval": target.interval,
        "scrapeTimeout": target.timeout,
        "honorLabels": target.job.honor_labels,
        "metricRelabelings": [rule._replace(position=None) for rule in target.job.metric_rules],
    }


def _differing_keys(first: Json, second: Json) -> list[str]:
    return sorted(key for key in first | second if first.get(key) != second.get(key))
