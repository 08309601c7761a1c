"""The relabel rules that the operator writes for each endpoint of a monitor."""

from collections.abc import Iterable, Iterator
from functools import cache

from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory import selectors
from scrapeplan.inventory.resources import Json, Resource
from scrapeplan.targets.prometheus import jobs, meta_labels
from scrapeplan.targets.prometheus.meta_labels import PREFIX
from scrapeplan.targets.prometheus.relabel import Rule, Step

_JOB_NAME = Rule(source_labels=("job",), target_label="__tmp_prometheus_job_name", step="operator")
_RUNNING = Rule("drop", (f"{PREFIX}pod_phase",), "(Failed|Succeeded)", step="running")
_FIELDS = {
    "namespace": "namespace",
    "service": "service_name",
    "pod": "pod_name",
    "container": "pod_container_name",
    "job": "service_name",
}
_COPY = {
    label: Rule(source_labels=(PREFIX + field,), target_label=label, step="operator")
    for label, field in _FIELDS.items()
}


def for_service_monitor(
    monitor: Resource, endpoint: Json, role: str, server: Json
) -> Iterator[Rule]:
    spec, prefix = monitor.spec, "endpoint" if role == "endpoints" else role
    yield _JOB_NAME
    yield from _selector(spec, "service")
    if port := endpoint.get("port"):
        yield _keep_port(f"{prefix}_port_name", port)
    else:
        yield from _container_port(endpoint.get("targetPort"))
    yield from _identity(prefix)
    if endpoint.get("filterRunning", True):
        yield _RUNNING
    yield from _copied("service", spec.get("targetLabels", ()))
    yield from _copied(
        "pod", [*spec.get("podTargetLabels", ()), *server.get("podTargetLabels", ())]
    )
    yield _COPY["job"]
    yield from _naming(spec, endpoint, "service")


def for_pod_monitor(monitor: Resource, endpoint: Json, server: Json) -> Iterator[Rule]:
    spec = monitor.spec
    yield _JOB_NAME
    if endpoint.get("filterRunning", True):
        yield _RUNNING
    yield from _selector(spec, "pod")
    name = str(endpoint.get("port") or "")
    yield from _container_port(name or endpoint.get("portNumber") or endpoint.get("targetPort"))
    yield from (_COPY["namespace"], _COPY["container"], _COPY["pod"])
    yield from _copied(
        "pod", [*spec.get("podTargetLabels", ()), *server.get("podTargetLabels", ())]
    )
    yield fixed("job", monitor.ref.qualified)
    yield from _naming(spec, endpoint, "pod")


def for_scrape_config(monitor: Resource, class_rules: Iterable[Rule]) -> Iterator[Rule]:
    yield _JOB_NAME
    yield from class_rules
    if "jobName" in monitor.spec:
        yield fixed("job", monitor.spec["jobName"])


def written(relabelings: Iterable[Json], step: Step) -> list[Rule]:
    """An empty regex means the default, while an empty replacement or separator is kept."""
    return [
        Rule(
            action=each.get("action", "").lower() or "replace",
            source_labels=tuple(each.get("sourceLabels", ())),
            regex=each.get("regex") or "(.*)",
            target_label=each.get("targetLabel", ""),
            replacement=each.get("replacement", "$1"),
            separator=each.get("separator", ";"),
            modulus=each.get("modulus", 0),
            step=step,
            position=position,
        )
        for position, each in enumerate(relabelings)
    ]


def fixed(label: str, value: str) -> Rule:
    return Rule(target_label=label, replacement=value, step="operator")


@cache
def sharding(shards: int) -> tuple[Rule, ...]:
    """By address, unless a relabeling has set `__tmp_hash` or `__tmp_disable_sharding`."""
    key, everywhere = "__tmp_hash", "__tmp_disable_sharding"
    return (
        Rule("replace", ("__address__", key), "(.+);", key, step="sharding"),
        Rule("hashmod", (key,), target_label=key, modulus=shards, step="sharding"),
        Rule("keep", (key, everywhere), f"{jobs.SHARD};|.+;.+", step="sharding"),
    )


def _selector(spec: Json, role: str) -> Iterator[Rule]:
    """The operator does not escape the values, so a dot in one matches any character."""
    if spec.get("selectorMechanism") == "RoleSelector":
        return
    for each in selectors.requirements(spec["selector"]):
        value, present = meta_labels.names(role, "label", each["key"])
        action = "keep" if each["operator"] in ("In", "Exists") else "drop"
        if values := each.get("values"):
            yield Rule(action, (value, present), f"({'|'.join(values)});true", step="selector")
        else:
            yield Rule(action, (present,), "true", step="selector")


def _container_port(port: int | str | None) -> Iterator[Rule]:
    if port:
        yield _keep_port(
            f"pod_container_port_{'name' if isinstance(port, str) else 'number'}", port
        )


def _keep_port(field: str, port: int | str) -> Rule:
    return Rule("keep", (PREFIX + field,), str(port), step="port")


@cache
def _identity(prefix: str) -> tuple[Rule, ...]:
    target = (f"{PREFIX}{prefix}_address_target_kind", f"{PREFIX}{prefix}_address_target_name")
    return (
        Rule("replace", target, "Node;(.*)", "node", step="operator"),
        Rule("replace", target, "Pod;(.*)", "pod", step="operator"),
        *(_COPY[label] for label in ("namespace", "service", "pod", "container")),
    )


def _naming(spec: Json, endpoint: Json, role: str) -> Iterator[Rule]:
    if key := spec.get("jobLabel"):
        yield _copy_if_set(role, key, "job")
    if name := str(endpoint.get("port") or endpoint.get("targetPort", "")):
        yield fixed("endpoint", name)


def _copied(role: str, keys: Iterable[str]) -> list[Rule]:
    return [_copy_if_set(role, key, sanitised(key)) for key in keys]


def _copy_if_set(role: str, key: str, label: str) -> Rule:
    source, _ = meta_labels.names(role, "label", key)
    return Rule("replace", (source,), "(.+)", label, step="operator")
