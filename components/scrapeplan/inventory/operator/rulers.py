"""One typed view of what evaluates rules: a Prometheus or a ThanosRuler."""

from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import server_flags
from scrapeplan.inventory.resources import Json, Ref, Resource


class Ruler(NamedTuple):
    resource: Resource
    # None differs from {}: a None `selector` selects no rule, and a None `namespace_selector` only
    # the ruler's own namespace.
    selector: Json | None
    namespace_selector: Json | None
    version: str
    runs: bool
    features: frozenset[str]
    enforced_namespace_label: str
    # Namespaces and names of the PrometheusRules that are exempt. An empty name stands for all.
    exempt: frozenset[tuple[str, str]]
    # Whether the ruler gets series that it does not scrape: by remote write, remote read or OTLP.
    has_other_series: bool

    @property
    def ref(self) -> Ref:
        return self.resource.ref

    @property
    def is_thanos(self) -> bool:
        return self.ref.kind == "ThanosRuler"

    @property
    def evaluation_interval(self) -> str:
        """The interval of the groups that set none. The defaults are those of the CRDs."""
        return str(
            self.resource.spec.get("evaluationInterval") or ("15s" if self.is_thanos else "30s")
        )

    def enforced_label(self, rule: Ref) -> str:
        """Returns the label that must hold the PrometheusRule's namespace, or "" for none."""
        is_exempt = {(rule.namespace, ""), (rule.namespace, rule.name)} & self.exempt
        return "" if is_exempt else self.enforced_namespace_label


def in_inventory(inventory: Inventory) -> list[Ruler]:
    """Returns every Prometheus and ThanosRuler, as evaluators of rules."""
    return [_parse_ruler(resource) for resource in inventory.of_kind(*kinds.RULERS)]


def _parse_ruler(resource: Resource) -> Ruler:
    spec = resource.spec
    exempt = {
        (exclusion.get("namespace", ""), exclusion.get("name", ""))
        for exclusion in spec.get("excludedFromEnforcement", ())
        if exclusion.get("resource") == "prometheusrules"
    }
    older = spec.get("prometheusRulesExcludedFromEnforce", ())
    exempt |= {
        (exclusion.get("ruleNamespace", ""), exclusion.get("ruleName", "")) for exclusion in older
    }
    return Ruler(
        resource=resource,
        selector=spec.get("ruleSelector"),
        namespace_selector=spec.get("ruleNamespaceSelector"),
        version=spec.get("version", ""),
        runs=server_flags.runs(resource),
        features=server_flags.features(resource),
        enforced_namespace_label=spec.get("enforcedNamespaceLabel", ""),
        exempt=frozenset(exempt),
        has_other_series=bool(spec.get("remoteRead")) or server_flags.accepts_samples(resource),
    )
