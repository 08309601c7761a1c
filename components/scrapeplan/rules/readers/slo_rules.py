"""The rules that Sloth and Pyrra make of SLOs: which servers load them, and their alerts."""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.inventory import kinds
from scrapeplan.inventory.dotted_fields import text_at, values_at
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.resources import FieldPath, Labels, Resource, as_mapping, as_text
from scrapeplan.rules.loading import selection
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.loading.selection import Loading
from scrapeplan.rules.promql import expressions
from scrapeplan.rules.readers.queries import SLOTH_VALUES, filled_in

_SLOTH, _PYRRA = "PrometheusServiceLevel", "ServiceLevelObjective"
# slok/sloth v0.16: internal/storage/k8s/k8s.go
_SLOTH_LABELS = {"app.kubernetes.io/component": "SLO", "app.kubernetes.io/managed-by": "sloth"}
_PYRRA_SEVERITIES = {
    "fastBurn": "critical",
    "mediumBurn": "critical",
    "slowBurn": "warning",
    "longTermBurn": "warning",
}
_PYRRA_PREFIX = "pyrra.dev/"


def added_to(loading: Loading, inventory: Inventory) -> Loading:
    """Returns the loading with each SLO in the place of its PrometheusRule, and with its alerts.

    An alert's expression is the SLO's indicator, since only its labels are of interest.
    """
    slos = {_rule_object(slo).ref: slo for slo in inventory.of_kind(_SLOTH, _PYRRA)}
    if not slos:
        return loading
    needed = (*map(_rule_object, slos.values()), *inventory.of_kind(*kinds.RULERS, "Namespace"))
    own = selection.predict(Inventory({resource.ref: resource for resource in needed}))
    alerts = (
        alert
        for slo in slos.values()
        for alert in (_sloth_alerts(slo) if slo.ref.kind == _SLOTH else _pyrra_alerts(slo))
    )
    return replace(
        loading,
        outcomes={**loading.outcomes, **{slos[ref].ref: of for ref, of in own.outcomes.items()}},
        scopes={**loading.scopes, **{slos[ref].ref: scope for ref, scope in own.scopes.items()}},
        rules=(*loading.rules, *alerts),
    )


def _rule_object(slo: Resource) -> Resource:
    """Returns an empty PrometheusRule with the labels and the namespace of the generated one."""
    labels = {**slo.labels, **(_SLOTH_LABELS if slo.ref.kind == _SLOTH else {})}
    metadata = {"name": str(slo.ref), "namespace": slo.ref.namespace, "labels": labels}
    return Resource.of({"kind": "PrometheusRule", "metadata": metadata, "spec": {}})


def _sloth_alerts(slo: Resource) -> Iterator[PromqlRule]:
    """Yields the alerts of slok/sloth v0.16: internal/plugin/slo/core/alert_rules_v1."""
    service = text_at(slo.spec, "service")
    for path, item in values_at(slo.spec, "slos", ("spec",)):
        name = text_at(item, "name")
        identity = {"sloth_id": f"{service}-{name}", "sloth_service": service, "sloth_slo": name}
        fields = ("events.errorQuery", "events.totalQuery", "raw.errorRatioQuery")
        queries = filter(None, (text_at(item, f"sli.{field}") for field in fields))
        ratio = " / ".join(f"({filled_in(query, SLOTH_VALUES)}\n)" for query in queries)
        for severity in ("page", "ticket"):
            field = f"{severity}Alert"
            if text_at(item, f"alerting.{field}.disable") != "true":
                labels = {
                    **identity,
                    **_labels_at(slo.spec, "labels"),
                    **_labels_at(item, "labels"),
                    "sloth_severity": severity,
                    **_labels_at(item, "alerting.labels"),
                    **_labels_at(item, f"alerting.{field}.labels"),
                }
                alert = text_at(item, "alerting.name") or name
                place = (*path, "alerting", field)
                yield _alert(alert, f"{name}/{severity}", slo, place, ratio, labels)


def _pyrra_alerts(slo: Resource) -> Iterator[PromqlRule]:
    """Yields the alerts on burn rates of pyrra-dev/pyrra v0.10: slo/rules.go."""
    alerting = slo.spec.get("alerting")
    if text_at(alerting, "disabled") == "true" or text_at(alerting, "burnrates") == "false":
        return
    indicator = next(iter(as_mapping(slo.spec.get("indicator")).values()), None)
    total = text_at(indicator, "total.metric") or text_at(indicator, "metric")
    # An alert keeps the labels that are grouped by, and those that the indicator sets with `=`.
    grouping = [as_text(label) for _, label in values_at(indicator, "grouping")]
    for use in expressions.parse(total).uses:
        grouping += (matcher.label for matcher in use.selector.matchers if matcher.operator == "=")
    labels = {"slo": slo.ref.name} | dict.fromkeys(("short", "long", "exhaustion"), names.UNKNOWN)
    for label, value in slo.labels.items():
        if label.startswith(_PYRRA_PREFIX):
            labels[label.removeprefix(_PYRRA_PREFIX)] = value
    name = text_at(alerting, "name") or "ErrorBudgetBurn"
    query = f"sum by ({', '.join(grouping)}) ({total})"
    for field, default in _PYRRA_SEVERITIES.items():
        severity = text_at(alerting, f"severities.{field}") or default
        path = ("spec", "alerting", "severities", field)
        yield _alert(name, field, slo, path, query, labels | {"severity": severity})


def _alert(
    name: str, variant: str, slo: Resource, path: FieldPath, query: str, labels: Labels
) -> PromqlRule:
    expression = expressions.parse(query)
    return PromqlRule(name, "alert", slo, path, query, expression, labels, variant=variant)


def _labels_at(data: object, field: str) -> dict[str, str]:
    written = (labels for _, labels in values_at(data, field))
    return {str(label): as_text(value) for label, value in as_mapping(next(written, {})).items()}
