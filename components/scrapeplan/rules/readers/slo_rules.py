"""The PrometheusRules that Sloth and Pyrra make of SLOs."""

from collections.abc import Collection

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.rules.loading import selection

# slok/sloth v0.16: internal/storage/k8s/k8s.go
_SLOTH_LABELS = {"app.kubernetes.io/component": "SLO", "app.kubernetes.io/managed-by": "sloth"}


def servers(objectives: Collection[Ref], inventory: Inventory) -> dict[Ref, list[Ref | None]]:
    """Returns the servers that load the PrometheusRule that Sloth or Pyrra makes of each SLO.

    None stands for a server that is assumed, since the input has none.
    """
    rules = {}
    for slo in filter(None, map(inventory.get, objectives)):
        labels = {
            **slo.labels,
            **(_SLOTH_LABELS if slo.ref.kind == "PrometheusServiceLevel" else {}),
        }
        metadata = {"name": str(slo.ref), "namespace": slo.ref.namespace, "labels": labels}
        rules[slo.ref] = Resource.of({"kind": "PrometheusRule", "metadata": metadata, "spec": {}})
    if not rules:
        return {}
    needed = (*rules.values(), *inventory.of_kind(*kinds.RULERS, "Namespace"))
    loading = selection.predict(Inventory({resource.ref: resource for resource in needed}))
    return {slo: loading.servers[rule.ref] for slo, rule in rules.items()}
