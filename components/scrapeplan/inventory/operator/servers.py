"""One typed view of a server: a Prometheus or PrometheusAgent, which selects monitors and scrapes.

`shapes.SERVER_FIELDS` lists the fields that it is read from.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from scrapeplan.inventory import kinds, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.operator.monitors import RelabelConfig
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, as_text, dig, parsed_once

_NOT_IN_JOBS = (
    "ref",
    "body",
    "origin",
    "selectors",
    "namespace_selectors",
    "service_account",
    "pod_labels",
)


class ScrapeClass(NamedTuple):
    name: str = ""
    is_default: bool = False
    attach_node: bool = False
    relabelings: tuple[RelabelConfig, ...] = ()
    metric_relabelings: tuple[RelabelConfig, ...] = ()
    # These two are as written: they refer to files and Secrets, and are passed on whole.
    authorization: Json | None = None
    tls_config: Json | None = None


class EnforcementExclusion(NamedTuple):
    """An item of `excludedFromEnforcement`. An empty name stands for every monitor there."""

    resource: str
    namespace: str
    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Server(Resource):
    """A Prometheus or PrometheusAgent.

    Text that is not set is empty, unless the CRD has a default for it.
    """

    # By kind of monitor. A selector that is not set has no entry, since {} means something else.
    selectors: Mapping[str, Json]
    namespace_selectors: Mapping[str, Json]
    ignores_namespace_selectors: bool
    version: str
    shards: int
    shards_by_zone: bool
    interval: str
    timeout: str
    discovery_role: str
    scrape_classes: tuple[ScrapeClass, ...]
    pod_target_labels: tuple[str, ...]
    overrides_honor_labels: bool
    name_validation_scheme: str
    # Both by the name of the monitor's field, such as `sampleLimit`.
    limits: Mapping[str, int]
    enforced_limits: Mapping[str, int]
    enforced_namespace_label: str
    excluded_from_enforcement: tuple[EnforcementExclusion, ...]
    denies_files: bool
    # Whether `additionalScrapeConfigs` is set, and the Secret that it names.
    has_additional_configs: bool
    additional_configs_secret: str | None
    service_account: Ref
    pod_labels: Labels
    is_on_host_network: bool
    # Equal for two servers that make the same jobs of any monitor that both select.
    job_settings: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        names = (
            attribute.name
            for attribute in fields(self)
            if attribute.init and attribute.name not in _NOT_IN_JOBS
        )
        settings = (self.ref.kind, *(getattr(self, name) for name in names))
        object.__setattr__(self, "job_settings", repr(settings))


@parsed_once
def of(resource: Resource) -> Server:
    """Returns the typed view of an object of one of `kinds.SERVERS`."""
    spec = {name: value for name, value in resource.spec.items() if name in shapes.SERVER_FIELDS}
    selected = kinds.MONITOR_KINDS.values()
    account = as_text(spec.get("serviceAccountName")) or "default"
    return Server(
        resource.ref,
        resource.body,
        resource.origin,
        selectors=_renamed_fields(spec, {kind.name: kind.selector_field for kind in selected}),
        namespace_selectors=_renamed_fields(
            spec, {kind.name: kind.namespace_selector_field for kind in selected}
        ),
        ignores_namespace_selectors=spec.get("ignoreNamespaceSelectors", False),
        version=spec.get("version", ""),
        shards=spec.get("shards", 1),
        shards_by_zone=dig(spec, "shardingStrategy").get("mode") == "Topology",
        interval=spec.get("scrapeInterval") or "30s",
        timeout=spec.get("scrapeTimeout", ""),
        discovery_role=spec.get("serviceDiscoveryRole", ""),
        scrape_classes=tuple(map(_scrape_class, spec.get("scrapeClasses", ()))),
        pod_target_labels=tuple(spec.get("podTargetLabels", ())),
        overrides_honor_labels=spec.get("overrideHonorLabels", False),
        name_validation_scheme=spec.get("nameValidationScheme", ""),
        limits=_renamed_fields(spec, {limit: limit for limit in shapes.LIMITS}),
        enforced_limits=_renamed_fields(spec, shapes.ENFORCED_LIMITS),
        enforced_namespace_label=spec.get("enforcedNamespaceLabel", ""),
        excluded_from_enforcement=tuple(
            EnforcementExclusion(
                exclusion.get("resource", ""),
                exclusion.get("namespace", ""),
                exclusion.get("name", ""),
            )
            for exclusion in spec.get("excludedFromEnforcement", ())
        ),
        denies_files=dig(spec, "arbitraryFSAccessThroughSMs").get("deny", False),
        has_additional_configs="additionalScrapeConfigs" in spec,
        additional_configs_secret=dig(spec, "additionalScrapeConfigs").get("name"),
        service_account=Ref("ServiceAccount", resource.ref.namespace, account),
        pod_labels=dig(spec, "podMetadata", "labels"),
        is_on_host_network=bool(spec.get("hostNetwork")),
    )


def in_inventory(inventory: Inventory) -> tuple[Server, ...]:
    """Returns every server, sorted by identity."""
    return tuple(map(of, inventory.of_kind(*kinds.SERVERS)))


def _renamed_fields(spec: Json, names: Mapping[str, str]) -> Json:
    """Returns the spec's values under new keys. `names` maps each new key to a field's name."""
    return {key: spec[name] for key, name in names.items() if name in spec}


def _scrape_class(fields: Json) -> ScrapeClass:
    return ScrapeClass(
        name=fields["name"],
        is_default=fields.get("default", False),
        attach_node=dig(fields, "attachMetadata").get("node", False),
        relabelings=monitors.relabelings(fields.get("relabelings", ())),
        metric_relabelings=monitors.relabelings(fields.get("metricRelabelings", ())),
        authorization=fields.get("authorization"),
        tls_config=fields.get("tlsConfig"),
    )


# A server with nothing set. Its settings are assumed where the input has no server.
DEFAULT = of(Resource(Ref("Prometheus", "", ""), {"metadata": {}}))
