"""One typed view of every kind of monitor. `kinds.MONITOR_KINDS` says how the kinds differ."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scrapeplan.inventory import kinds, shapes
from scrapeplan.inventory.kinds import MonitorKind
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Resource, dig, parsed_once

_PROBE_CLIENT = (
    *("authorization", "basicAuth", "bearerTokenSecret", "oauth2", "tlsConfig"),
    *("interval", "scrapeTimeout", "metricRelabelings"),
)
_PROBER = ("path", "scheme", "proxyUrl", "noProxy", "proxyFromEnvironment", "proxyConnectHeader")


class RelabelConfig(NamedTuple):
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
    # Where the static config is in the monitor.
    path: FieldPath


class MonitorEndpoint(NamedTuple):
    """The part of a monitor that becomes one scrape job. In a Probe or ScrapeConfig, the spec.

    Text that is not set is empty, and a number that is not set is 0.
    """

    pool: str
    # Where the endpoint is in the monitor.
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
    relabelings: tuple[RelabelConfig, ...]
    # Where the relabelings are in the endpoint.
    relabelings_path: FieldPath
    metric_relabelings: tuple[RelabelConfig, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Monitor(Resource):
    """A ServiceMonitor, PodMonitor, Probe or ScrapeConfig. A field that its kind lacks is empty."""

    kind: MonitorKind
    endpoints: tuple[MonitorEndpoint, ...]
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
    # A Probe's `prober.url`.
    prober: str
    # Whether it is a Probe whose selectors are for Ingresses.
    probes_ingresses: bool

    @property
    def selectors_path(self) -> FieldPath:
        """Returns where `selector` and `namespaceSelector` are written."""
        return ("spec", "targets", "ingress") if self.probes_ingresses else ("spec",)

    def looks_in(self, namespace: str) -> bool:
        """Returns whether the monitor's `namespaceSelector` includes this namespace."""
        return self.any_namespace or namespace in (self.match_names or (self.ref.namespace,))


@parsed_once
def of(resource: Resource) -> Monitor:
    """Returns the typed view of an object of one of `kinds.MONITORS`."""
    kind = kinds.MONITOR_KINDS[resource.ref.kind]
    # Only the fields that `shapes` has checked for this kind are read.
    spec = resource.spec
    selecting = spec if kind.selects else {}
    static = spec if kind.has_static_configs else {}
    probe = spec if kind.has_prober else {}
    discoveries = [field for field in static if field.endswith("SDConfigs") and static[field]]
    probes_ingresses = _probe_targets_field(probe) == "ingress"
    selector_fields = probe["targets"]["ingress"] if probes_ingresses else selecting
    namespaces, attached = (
        selector_fields.get("namespaceSelector", {}),
        selecting.get("attachMetadata"),
    )
    return Monitor(
        resource.ref,
        resource.body,
        resource.origin,
        kind=kind,
        endpoints=_endpoints(kind, resource),
        scrape_class=spec.get("scrapeClass", ""),
        limits={limit: spec[limit] for limit in shapes.LIMITS if limit in spec},
        selector=selector_fields.get("selector", {}),
        has_selector="selector" in selecting,
        uses_role_selector=spec.get("selectorMechanism") == "RoleSelector",
        any_namespace=namespaces.get("any", False),
        match_names=tuple(namespaces.get("matchNames", ())),
        job_label=selecting.get("jobLabel", ""),
        target_labels=tuple(selecting.get("targetLabels", ())),
        pod_target_labels=tuple(selecting.get("podTargetLabels", ())),
        attach_node=None if attached is None else attached.get("node", False),
        discovery_role=selecting.get("serviceDiscoveryRole"),
        job_name=static.get("jobName", probe.get("jobName") or None),
        static_configs=(
            *_static_configs(static),
            *_probe_static_configs(probe, resource.ref.namespace),
        ),
        sd_configs=tuple(sorted(discoveries)),
        prober=dig(probe, "prober").get("url", ""),
        probes_ingresses=probes_ingresses,
    )


def relabelings(written: Iterable[Json]) -> tuple[RelabelConfig, ...]:
    """Returns typed rules. An empty regex is the default; an empty replacement stays empty."""
    return tuple(
        RelabelConfig(
            rule.get("action") or "replace",
            tuple(rule.get("sourceLabels", ())),
            rule.get("regex") or "(.*)",
            rule.get("targetLabel", ""),
            rule.get("replacement", "$1"),
            rule.get("separator", ";"),
            rule.get("modulus", 0),
        )
        for rule in written
    )


def _endpoints(kind: MonitorKind, monitor: Resource) -> tuple[MonitorEndpoint, ...]:
    pool, field = f"{kind.prefix}/{monitor.ref.qualified}", kind.endpoints_field
    if kind.has_prober:
        return (_probe_endpoint(kind, pool, monitor.spec),)
    if field is None:
        return (_endpoint(kind, pool, ("spec",), monitor.spec),)
    return tuple(
        _endpoint(kind, f"{pool}/{i}", ("spec", field, i), fields)
        for i, fields in enumerate(monitor.spec.get(field, ()))
    )


def _endpoint(kind: MonitorKind, pool: str, path: FieldPath, fields: Json) -> MonitorEndpoint:
    ports = {name: fields[name] for name in kind.port_fields if name in fields}
    return MonitorEndpoint(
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
        relabelings_path=("relabelings",),
        metric_relabelings=relabelings(fields.get("metricRelabelings", ())),
    )


def _static_configs(spec: Json) -> Iterator[StaticConfig]:
    for i, config in enumerate(spec.get("staticConfigs", ())):
        path = ("spec", "staticConfigs", i)
        yield StaticConfig(tuple(config.get("targets", ())), config.get("labels", {}), path)


def _probe_targets_field(probe: Json) -> str | None:
    """Returns which field of a Probe's `targets` is used. `staticConfig` wins over `ingress`."""
    return next(
        (field for field in ("staticConfig", "ingress") if field in dig(probe, "targets")), None
    )


def _probe_static_configs(probe: Json, namespace: str) -> Iterator[StaticConfig]:
    if (given := dig(probe, "targets").get("staticConfig")) is not None:
        labels = {"namespace": namespace, **given.get("labels", {})}
        path = ("spec", "targets", "staticConfig")
        yield StaticConfig(tuple(given.get("static", ())), labels, path)


def _probe_endpoint(kind: MonitorKind, pool: str, probe: Json) -> MonitorEndpoint:
    """Returns the endpoint of a Probe, whose fields are spread over its spec."""
    params = {param["name"]: param.get("values", []) for param in probe.get("params", ())}
    if module := probe.get("module"):
        params["module"] = [module]
    at = ("targets", _probe_targets_field(probe) or "staticConfig")
    fields = {
        **{name: probe[name] for name in _PROBE_CLIENT if name in probe},
        "path": "/probe",
        **{name: value for name, value in dig(probe, "prober").items() if name in _PROBER},
        "params": params,
        "relabelings": dig(probe, *at).get("relabelingConfigs", ()),
    }
    endpoint = _endpoint(kind, pool, ("spec",), fields)
    return endpoint._replace(relabelings_path=(*at, "relabelingConfigs"))
