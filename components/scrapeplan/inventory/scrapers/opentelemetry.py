"""An OpenTelemetryCollector with a target allocator, and a TargetAllocator.

The allocator runs prometheus-operator's own code on a Prometheus object that it builds, so a
monitor gives the same jobs as under the operator. Models `NewPrometheusCRWatcher`.
"""

from collections.abc import Iterator

from scrapeplan.inventory import kinds, shapes
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping, as_texts, dig
from scrapeplan.inventory.scrapers import records
from scrapeplan.inventory.scrapers.records import Defect, OtherServer
from scrapeplan.inventory.shape_checking import Text, conformer

COLLECTOR = "OpenTelemetryCollector"
SERVERS = (COLLECTOR, "TargetAllocator")

_KINDS = kinds.MONITOR_KINDS.values()
_SELECTORS = [
    field for kind in _KINDS for field in (kind.selector_field, kind.namespace_selector_field)
]
# A class that names a file costs its jobs under `denyFSAccessThroughSMs`.
_CLASS_FILES = {
    "authorization": {"credentialsFile": Text},
    "tlsConfig": dict.fromkeys(("caFile", "certFile", "keyFile"), Text),
}
_PROMETHEUS_CR = {
    **dict.fromkeys(_SELECTORS, shapes.SELECTOR),
    **dict.fromkeys(("allowNamespaces", "denyNamespaces"), [Text]),  # noqa: RUF024
    **dict.fromkeys(("enabled", "denyFSAccessThroughSMs"), bool),
    "scrapeInterval": Text,
    "scrapeClasses": [shapes.SCRAPE_CLASS | _CLASS_FILES],
}
_ALLOCATOR = {"serviceAccount": Text, "prometheusCR": _PROMETHEUS_CR}
# v1alpha1 has plain labels for selectors, and takes every monitor without them.
_OLD_SELECTORS = ("podMonitorSelector", "serviceMonitorSelector")
_OLD_ALLOCATOR = _ALLOCATOR | {
    "prometheusCR": _PROMETHEUS_CR | dict.fromkeys(_OLD_SELECTORS, shapes.LABELS)
}
_ALLOCATOR_LABEL = "opentelemetry.io/target-allocator"
_NAME_LABEL = "kubernetes.io/metadata.name"


def conformed(body: Json) -> Json:
    """Returns the checked fields of the spec that decide what is selected. Raises ShapeError.

    Of a collector's config, which holds credentials, only names of pipelines and receivers stay.
    """
    shape: Json = _ALLOCATOR
    if body["kind"] == COLLECTOR:
        allocator = _OLD_ALLOCATOR if _is_v1alpha1(body) else _ALLOCATOR
        shape = {
            "targetAllocator": allocator | {"enabled": bool, "allocationStrategy": Text},
            "mode": Text,
            "hostNetwork": bool,
            "serviceAccount": Text,
        }
    spec: Json = records.only_named_fields(conformer({"spec": shape})(body).get("spec", {}), shape)
    written = as_mapping(body.get("spec"))
    if written.get("replicas") == 0:
        spec["replicas"] = 0
    if "targetAllocator" in spec and written["targetAllocator"].get("replicas") == 0:
        spec["targetAllocator"]["replicas"] = 0
    pipelines = as_mapping(_config_section(written, "service").get("pipelines"))
    defined = _config_section(written, "receivers")
    # A patch may have only a part of the config. The receivers and pipelines that it has count.
    is_emptied = _config_section(written, "service").get("pipelines") == {}
    if is_emptied or any("receivers" in as_mapping(pipeline) for pipeline in pipelines.values()):
        scraping = {}
        for name, pipeline in pipelines.items():
            receivers = [
                receiver
                for receiver in as_texts(as_mapping(pipeline).get("receivers"))
                if _is_prometheus_receiver(receiver) and (receiver in defined or not defined)
            ]
            if receivers:
                scraping[str(name)] = {"receivers": receivers}
        spec["config"] = {"service": {"pipelines": scraping}}
    # Only a whole config shows that this is no patch, and so that what is absent has its default.
    is_whole = all(_config_section(written, part) for part in ("receivers", "exporters", "service"))
    if is_whole and "config" in spec and "targetAllocator" in spec:
        spec["config"]["receivers"] = {
            name: {} for name in map(str, defined) if _is_prometheus_receiver(name)
        }
        spec.setdefault("mode", "deployment")
        spec["targetAllocator"].setdefault("allocationStrategy", "consistent-hashing")
    return spec


def unread(body: Json) -> Iterator[tuple[str, object]]:
    """Yields the fields that hold scrape jobs, with their values, which may hold credentials."""
    spec = as_mapping(body.get("spec"))
    if jobs := spec.get("scrapeConfigs"):
        yield "scrapeConfigs", jobs
    has_allocator = as_mapping(spec.get("targetAllocator")).get("enabled")
    if isinstance(text := spec.get("config"), str) and "job_name" in text:
        yield "config", text
    elif isinstance(text, str) and has_allocator:
        # v1alpha1 has its config as text, which decides whether the receiver is in a pipeline.
        yield "config", [line.strip() for line in text.splitlines() if "prometheus" in line]
    # This collector may be the one that scrapes for a standalone TargetAllocator.
    allocator_label = as_mapping(as_mapping(body.get("metadata")).get("labels")).get(
        _ALLOCATOR_LABEL
    )
    for name, receiver in _config_section(spec, "receivers").items():
        jobs = as_mapping(as_mapping(receiver).get("config")).get("scrape_configs")
        uses_allocator = _is_prometheus_receiver(str(name)) and (
            allocator_label or "target_allocator" in as_mapping(receiver)
        )
        discovers = str(name).startswith(("prometheus_simple", "receiver_creator"))
        if jobs or discovers or (uses_allocator and not has_allocator):
            # Whether a pipeline has the receiver decides whether its jobs run.
            pipelines = as_mapping(_config_section(spec, "service").get("pipelines")).values()
            used = any(
                name in as_texts(as_mapping(pipeline).get("receivers")) for pipeline in pipelines
            )
            yield "config", (receiver, used, allocator_label, spec.get("replicas") == 0)


def server(resource: Resource) -> OtherServer | None:
    """Returns the view of an allocator, or None if it is not meant to read monitors."""
    (kind, namespace, name), spec = resource.ref, resource.spec
    at = ("targetAllocator",) if kind == COLLECTOR else ()
    allocator, written = dig(spec, *at), dig(spec, *at, "prometheusCR")
    # The CRD fills in the rest of `prometheusCR`, so only these show what is meant. A cluster also
    # gives empty selectors to every collector that was written as v1alpha1.
    given = [
        written[monitor_kind.selector_field]
        for monitor_kind in _KINDS
        if monitor_kind.selector_field in written
    ]
    if not written.get("enabled") and not (any(given) if "uid" in resource.metadata else given):
        return None
    as_prometheus = {
        "scrapeInterval": written.get("scrapeInterval", ""),
        "scrapeClasses": written.get("scrapeClasses", ()),
        "serviceDiscoveryRole": "EndpointSlice",
        "arbitraryFSAccessThroughSMs": {"deny": written.get("denyFSAccessThroughSMs", False)},
        "serviceAccountName": allocator.get("serviceAccount") or f"{name}-targetallocator",
        "hostNetwork": spec.get("hostNetwork"),
    }
    if (defect := next(_defects(spec, at), None)) is None:
        as_prometheus |= _selectors(written, _is_v1alpha1(resource.body))
    collector_labels = {
        "app.kubernetes.io/managed-by": "opentelemetry-operator",
        "app.kubernetes.io/instance": f"{namespace}.{name}",
        "app.kubernetes.io/part-of": "opentelemetry",
        "app.kubernetes.io/component": "opentelemetry-collector",
    }
    return records.server_like(
        as_prometheus,
        resource,
        reads=kinds.MONITORS,
        selector_fields={
            monitor_kind.name: ".".join((*at, "prometheusCR", monitor_kind.selector_field))
            for monitor_kind in _KINDS
        },
        defect=defect,
        pod_labels={"app.kubernetes.io/name": f"{name}-collector", **resource.labels},
        pod_account=spec.get("serviceAccount") or f"{name}-collector",
        # Any collector may use a standalone TargetAllocator, so the pods that scrape are unknown.
        pod_selector=collector_labels if kind == COLLECTOR else None,
    )


def collector_of(resource: Resource) -> Ref | None:
    """Returns the collector for which the operator made this TargetAllocator, if it did."""
    owners = resource.metadata.get("ownerReferences", ())
    names = (owner["name"] for owner in owners if owner["kind"] == COLLECTOR)
    return next((Ref(COLLECTOR, resource.ref.namespace, name) for name in names), None)


def _selectors(written: Json, is_old: bool) -> Json:
    """Returns the selectors of `prometheusCR` as a Prometheus would spell them.

    An absent namespace selector means all namespaces here, unlike in a Prometheus.
    """
    selectors = {kind.selector_field: written.get(kind.selector_field) for kind in _KINDS}
    if is_old:
        selectors = {field: {"matchLabels": written.get(field, {})} for field in _OLD_SELECTORS}
    by_name = [
        {"key": _NAME_LABEL, "operator": operator, "values": written[field]}
        for field, operator in (("allowNamespaces", "In"), ("denyNamespaces", "NotIn"))
        if written.get(field)
    ]
    for kind in _KINDS:
        selector = written.get(kind.namespace_selector_field, {})
        expressions = [*selector.get("matchExpressions", ()), *by_name]
        selectors[kind.namespace_selector_field] = selector | {"matchExpressions": expressions}
    return {field: selector for field, selector in selectors.items() if selector is not None}


def _defects(spec: Json, at: tuple[str, ...]) -> Iterator[Defect]:
    """Yields the reasons why an allocator reads no monitors. `at` is its path in the spec."""
    for path in filter(None, (at, (*at, "prometheusCR"))):
        if not dig(spec, *path).get("enabled"):
            field = ".".join(path)
            yield Defect(f"has {field} disabled", f"Set spec.{field}.enabled.", ("spec", *path))
    if at and dig(spec, *at).get("replicas") == 0:
        fix = "Set spec.targetAllocator.replicas to 1 or more."
        yield Defect("has its allocator scaled to zero", fix, ("spec", *at, "replicas"))
    if "config" in spec and not dig(spec, "config", "service", "pipelines"):
        fix = "Add the receiver `prometheus` to a metrics pipeline."
        yield Defect("has no pipeline with a Prometheus receiver", fix, ("spec", "config"))
    yield from _webhook_defects(spec)


def _webhook_defects(spec: Json) -> Iterator[Defect]:
    """Yields what the operator's `validateTargetAllocatorConfig` refuses in a collector."""
    mode, strategy = spec.get("mode"), dig(spec, "targetAllocator").get("allocationStrategy")
    refused = "is refused by its operator, since"
    if mode in ("deployment", "sidecar"):
        reason = f"{refused} the mode {mode} can have no target allocator"
        yield Defect(reason, "Set spec.mode to statefulset.", ("spec", "mode"))
    elif mode and strategy and (mode == "daemonset") != (strategy == "per-node"):
        reason = f"{refused} the mode {mode} cannot have the allocationStrategy {strategy}"
        fix = "Use the mode daemonset and the strategy per-node together, or neither."
        yield Defect(reason, fix, ("spec", "mode"))
    receivers = dig(spec, "config").get("receivers")
    if receivers is not None and "prometheus" not in receivers:
        reason = f"{refused} a target allocator needs a receiver named just `prometheus`"
        yield Defect(reason, "Give the receiver that name.", ("spec", "config", "receivers"))


def _is_v1alpha1(body: Json) -> bool:
    return body["kind"] == COLLECTOR and str(body["apiVersion"]).endswith("/v1alpha1")


def _config_section(spec: Json, section: str) -> Json:
    return as_mapping(as_mapping(spec.get("config")).get(section))


def _is_prometheus_receiver(receiver: str) -> bool:
    return receiver.partition("/")[0] == "prometheus"
