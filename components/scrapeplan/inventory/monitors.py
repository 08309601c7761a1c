"""One typed view of every kind of monitor. `kinds.MONITOR_KINDS` says how the kinds differ."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scrapeplan.inventory import kinds, shapes
from scrapeplan.inventory.kinds import MonitorKind
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Resource, parsed_once


class Relabeling(NamedTuple):
    """The operator's `RelabelConfig`, with Prometheus's default in each field that is not set."""

    # In the letter case that it was written in.
    action: str = "replace"
    source_labels: tuple[str, ...] = ()
    regex: str = "(.*)"
    target_label: str = ""
    replacement: str = "$1"
    separator: str = ";"
    modulus: int = 0


class StaticConfig(NamedTuple):
    targets: tuple[str, ...]
    labels: Labels


class Endpoint(NamedTuple):
    """The part of a monitor that becomes one scrape job. In a ScrapeConfig, that is the spec.

    Text that is not set is empty, and a number that is not set is 0.
    """

    pool: str
    # Where it is in the monitor.
    path: FieldPath
    # As written, for the HTTP client's settings, which are validated and passed on whole.
    fields: Json
    port: str
    port_number: int
    target_port: int | str
    scheme: str
    metrics_path: str
    params: Mapping[str, Sequence[str]]
    interval: str
    timeout: str
    honor_labels: bool
    filter_running: bool
    has_proxy: bool
    relabelings: tuple[Relabeling, ...]
    metric_relabelings: tuple[Relabeling, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Monitor(Resource):
    """A ServiceMonitor, PodMonitor, Probe or ScrapeConfig. A field that its kind lacks is empty."""

    kind: MonitorKind
    endpoints: tuple[Endpoint, ...]
    scrape_class: str
    limits: Mapping[str, int]

    # A selector that is absent reads as {} here, and the operator rejects the monitor.
    selector: Json
    has_selector: bool
    # `selectorMechanism: RoleSelector`: the API server applies the selector, and no relabeling.
    uses_role_selector: bool
    # The two fields of `namespaceSelector`.
    any_namespace: bool
    match_names: tuple[str, ...]
    job_label: str
    target_labels: tuple[str, ...]
    pod_target_labels: tuple[str, ...]
    # None leaves these to the scrape class and to the server.
    attach_node: bool | None
    discovery_role: str | None

    job_name: str | None
    static_configs: tuple[StaticConfig, ...]
    # The names of the other discoveries that it uses, such as `dnsSDConfigs`.
    sd_configs: tuple[str, ...]

    def looks_in(self, namespace: str) -> bool:
        """Returns whether its `namespaceSelector` takes in this namespace."""
        return self.any_namespace or namespace in (self.match_names or (self.ref.namespace,))


@parsed_once
def of(resource: Resource) -> Monitor:
    """Returns the typed view of an object of one of `kinds.MONITORS`."""
    kind = kinds.MONITOR_KINDS[resource.ref.kind]
    # Only the fields that `shapes` has checked for this kind are read.
    spec = resource.spec if kind.is_predicted else {}
    selecting, static = spec if kind.selects else {}, spec if kind.has_static_configs else {}
    namespaces, attached = selecting.get("namespaceSelector", {}), selecting.get("attachMetadata")
    return Monitor(
        resource.ref,
        resource.body,
        resource.origin,
        kind=kind,
        endpoints=_endpoints(kind, resource) if kind.is_predicted else (),
        scrape_class=spec.get("scrapeClass", ""),
        limits={limit: spec[limit] for limit in shapes.LIMITS if limit in spec},
        selector=selecting.get("selector", {}),
        has_selector="selector" in selecting,
        uses_role_selector=spec.get("selectorMechanism") == "RoleSelector",
        any_namespace=namespaces.get("any", False),
        match_names=tuple(namespaces.get("matchNames", ())),
        job_label=selecting.get("jobLabel", ""),
        target_labels=tuple(selecting.get("targetLabels", ())),
        pod_target_labels=tuple(selecting.get("podTargetLabels", ())),
        attach_node=None if attached is None else attached.get("node", False),
        discovery_role=selecting.get("serviceDiscoveryRole"),
        job_name=static.get("jobName"),
        static_configs=tuple(
            StaticConfig(tuple(each.get("targets", ())), each.get("labels", {}))
            for each in static.get("staticConfigs", ())
        ),
        sd_configs=tuple(sorted(f for f in static if f.endswith("SDConfigs") and static[f])),
    )


def relabelings(written: Iterable[Json]) -> tuple[Relabeling, ...]:
    """Returns typed rules. An empty regex is the default; an empty replacement stays empty."""
    return tuple(
        Relabeling(
            each.get("action") or "replace",
            tuple(each.get("sourceLabels", ())),
            each.get("regex") or "(.*)",
            each.get("targetLabel", ""),
            each.get("replacement", "$1"),
            each.get("separator", ";"),
            each.get("modulus", 0),
        )
        for each in written
    )


def _endpoints(kind: MonitorKind, monitor: Resource) -> tuple[Endpoint, ...]:
    pool, field = f"{kind.prefix}/{monitor.ref.qualified}", kind.endpoints_field
    if field is None:
        return (_endpoint(kind, pool, ("spec",), monitor.spec),)
    return tuple(
        _endpoint(kind, f"{pool}/{i}", ("spec", field, i), each)
        for i, each in enumerate(monitor.spec.get(field, ()))
    )


def _endpoint(kind: MonitorKind, pool: str, path: FieldPath, fields: Json) -> Endpoint:
    ports = {name: fields[name] for name in kind.port_fields if name in fields}
    return Endpoint(
        pool=pool,
        path=path,
        fields=fields,
        port=str(ports.get("port") or ""),
        port_number=ports.get("portNumber", 0),
        target_port=ports.get("targetPort", ""),
        scheme=fields.get("scheme", ""),
        metrics_path=fields.get(kind.path_field, ""),
        params=fields.get("params", {}),
        interval=fields.get(kind.interval_field, ""),
        timeout=fields.get("scrapeTimeout", ""),
        honor_labels=fields.get("honorLabels", False),
        filter_running=fields.get("filterRunning", True),
        has_proxy=bool(fields.get("proxyUrl")),
        relabelings=relabelings(fields.get("relabelings", ())),
        metric_relabelings=relabelings(fields.get("metricRelabelings", ())),
    )
