"""The relabel rules that the operator writes for each endpoint of a monitor."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator.monitors import Monitor, MonitorEndpoint, RelabelConfig
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.targets.prometheus import jobs, meta_labels
from scrapeplan.targets.prometheus.meta_labels import PREFIX
from scrapeplan.targets.prometheus.relabel import RelabelRule, Step

_JOB_NAME = RelabelRule(
    source_labels=("job",), target_label="__tmp_prometheus_job_name", step="operator"
)
_RUNNING = RelabelRule("drop", (f"{PREFIX}pod_phase",), "(Failed|Succeeded)", step="running")
_FIELDS = {
    "namespace": "namespace",
    "service": "service_name",
    "pod": "pod_name",
    "container": "pod_container_name",
    "job": "service_name",
}
_COPY = {
    label: RelabelRule(source_labels=(PREFIX + field,), target_label=label, step="operator")
    for label, field in _FIELDS.items()
}
_FROM_INGRESS = (
    RelabelRule(
        source_labels=(f"{PREFIX}ingress_scheme", "__address__", f"{PREFIX}ingress_path"),
        regex="(.+);(.+);(.+)",
        target_label="__param_target",
        replacement="${1}://${2}${3}",
        step="operator",
    ),
    _COPY["namespace"],
    RelabelRule(source_labels=(f"{PREFIX}ingress_name",), target_label="ingress", step="operator"),
    RelabelRule(
        source_labels=("__address__",), target_label="__tmp_ingress_address", step="operator"
    ),
)


def for_service_monitor(
    monitor: Monitor, endpoint: MonitorEndpoint, role: str, server: Server
) -> Iterator[RelabelRule]:
    """Yields the rules that `generateServiceMonitorConfig` puts before the user's own."""
    prefix = "endpoint" if role == "endpoints" else role
    yield _JOB_NAME
    yield from _selector_rules(monitor, "service")
    if endpoint.port:
        yield _keep_port(f"{prefix}_port_name", endpoint.port)
    else:
        yield from _container_port_rules(endpoint.target_port)
    yield from _identity_rules(prefix)
    if endpoint.filter_running:
        yield _RUNNING
    yield from _label_copy_rules("service", monitor.target_labels)
    yield from _label_copy_rules("pod", monitor.pod_target_labels + server.pod_target_labels)
    yield _COPY["job"]
    yield from _job_and_endpoint_rules(monitor, endpoint, "service")


def for_pod_monitor(
    monitor: Monitor, endpoint: MonitorEndpoint, server: Server
) -> Iterator[RelabelRule]:
    """Yields the rules that `generatePodMonitorConfig` puts before the user's own."""
    yield _JOB_NAME
    if endpoint.filter_running:
        yield _RUNNING
    yield from _selector_rules(monitor, "pod")
    yield from _container_port_rules(endpoint.port or endpoint.port_number or endpoint.target_port)
    yield from (_COPY["namespace"], _COPY["container"], _COPY["pod"])
    yield from _label_copy_rules("pod", monitor.pod_target_labels + server.pod_target_labels)
    yield set_label("job", monitor.ref.qualified)
    yield from _job_and_endpoint_rules(monitor, endpoint, "pod")


def for_scrape_config(
    monitor: Monitor, class_rules: Iterable[RelabelRule]
) -> Iterator[RelabelRule]:
    """Yields the rules that `generateScrapeConfig` puts before the user's own."""
    yield _JOB_NAME
    yield from class_rules
    if monitor.job_name is not None:
        yield set_label("job", monitor.job_name)


def for_probe(monitor: Monitor) -> Iterator[RelabelRule]:
    """Yields the rules that `generateProbeConfig` puts before the user's own."""
    yield from for_scrape_config(monitor, ())
    if monitor.probes_ingresses:
        yield from _selector_rules(monitor, "ingress")
        yield from _FROM_INGRESS
    else:
        yield RelabelRule(
            source_labels=("__address__",), target_label="__param_target", step="operator"
        )
    yield RelabelRule(source_labels=("__param_target",), target_label="instance", step="operator")
    yield set_label("__address__", monitor.prober)


def from_relabelings(relabelings: Iterable[RelabelConfig], step: Step) -> list[RelabelRule]:
    """Returns the user's relabelings as Prometheus's rules, as `generateRelabelConfig` does."""
    return [_rule(relabeling, step, position) for position, relabeling in enumerate(relabelings)]


# Most monitors of a cluster share most of their rules.
@lru_cache(maxsize=1024)
def _rule(relabeling: RelabelConfig, step: Step, position: int) -> RelabelRule:
    return RelabelRule(
        action=relabeling.action.lower(),
        source_labels=relabeling.source_labels,
        regex=relabeling.regex,
        target_label=relabeling.target_label,
        replacement=relabeling.replacement,
        separator=relabeling.separator,
        modulus=relabeling.modulus,
        step=step,
        position=position,
    )


def set_label(label: str, value: str) -> RelabelRule:
    """Returns a rule that sets a label to a constant."""
    return RelabelRule(target_label=label, replacement=value, step="operator")


@cache
def sharding(shards: int, label: str = "__address__") -> tuple[RelabelRule, ...]:
    """Returns the rules of `appendShardingRelabelingWithLabel`.

    They shard by that label, unless a relabeling has set `__tmp_hash` or `__tmp_disable_sharding`.
    """
    key, everywhere = "__tmp_hash", "__tmp_disable_sharding"
    return (
        RelabelRule("replace", (label, key), "(.+);", key, step="sharding"),
        RelabelRule("hashmod", (key,), target_label=key, modulus=shards, step="sharding"),
        RelabelRule("keep", (key, everywhere), f"{jobs.SHARD};|.+;.+", step="sharding"),
    )


def _selector_rules(monitor: Monitor, role: str) -> Iterator[RelabelRule]:
    """Yields a rule for each requirement. Values are not escaped, so a dot matches anything."""
    if monitor.uses_role_selector:
        return
    for requirement in selectors.requirements(monitor.selector):
        value, present = meta_labels.names(role, "label", requirement["key"])
        action = "keep" if requirement["operator"] in ("In", "Exists") else "drop"
        # A Probe's selector is not validated, and prometheus-operator skips an unknown operator.
        if requirement["operator"] in ("In", "NotIn"):
            regex = f"({'|'.join(requirement.get('values', ()))});true"
            yield RelabelRule(action, (value, present), regex, step="selector")
        elif requirement["operator"] in ("Exists", "DoesNotExist"):
            yield RelabelRule(action, (present,), "true", step="selector")


def _container_port_rules(port: int | str) -> Iterator[RelabelRule]:
    """Yields the rule that keeps one container port, by name or number, if a port is given."""
    if port:
        yield _keep_port(
            f"pod_container_port_{'name' if isinstance(port, str) else 'number'}", port
        )


def _keep_port(field: str, port: int | str) -> RelabelRule:
    return RelabelRule("keep", (PREFIX + field,), str(port), step="port")


@cache
def _identity_rules(prefix: str) -> tuple[RelabelRule, ...]:
    """Returns the rules that set the labels node, pod, namespace, service and container."""
    target = (f"{PREFIX}{prefix}_address_target_kind", f"{PREFIX}{prefix}_address_target_name")
    return (
        RelabelRule("replace", target, "Node;(.*)", "node", step="operator"),
        RelabelRule("replace", target, "Pod;(.*)", "pod", step="operator"),
        *(_COPY[label] for label in ("namespace", "service", "pod", "container")),
    )


def _job_and_endpoint_rules(
    monitor: Monitor, endpoint: MonitorEndpoint, role: str
) -> Iterator[RelabelRule]:
    if key := monitor.job_label:
        yield _copy_if_set(role, key, "job")
    if name := endpoint.port or str(endpoint.target_port):
        yield set_label("endpoint", name)


def _label_copy_rules(role: str, keys: Iterable[str]) -> list[RelabelRule]:
    return [_copy_if_set(role, key, sanitised(key)) for key in keys]


def _copy_if_set(role: str, key: str, label: str) -> RelabelRule:
    """Returns a rule that copies a pod's or Service's label `key` to the target's `label`."""
    source, _ = meta_labels.names(role, "label", key)
    return RelabelRule("replace", (source,), "(.+)", label, step="operator")
