"""Relabel rules whose outcome depends on what only a running pod has."""

import re
from collections.abc import Iterator

from scrapeplan.inventory.resources import Ref
from scrapeplan.parsing import regexes
from scrapeplan.targets.kubernetes import synthetic_pods
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus import meta_labels, relabel, versions
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import RelabelRule

_META = meta_labels.PREFIX
NODE_LABELS = f"{_META}node_"
_NAMES = frozenset(
    f"{_META}{name}"
    for name in (
        "pod_name",
        "endpoint_address_target_name",
        "endpoint_hostname",
        "endpointslice_address_target_name",
        "endpointslice_endpoint_hostname",
    )
)
_OTHERS = frozenset(
    {
        *(f"{_META}pod_{name}" for name in ("ip", "host_ip", "node_name", "uid", "container_id")),
        *(meta_labels.names("pod", "label", key)[0] for key in synthetic_pods.PER_POD_LABELS),
        f"{_META}endpoint_node_name",
        f"{_META}endpointslice_endpoint_node_name",
        f"{_META}endpointslice_endpoint_topology_kubernetes_io_hostname",
        f"{_META}endpointslice_endpoint_zone",
        "__address__",
    }
)
_RUNTIME_LABELS = _NAMES | _OTHERS
_ALWAYS_SET = frozenset(
    {"__address__", *(f"{_META}pod_{name}" for name in ("name", "ip", "host_ip", "node_name"))}
)
_OF_METADATA = re.compile(rf"{_META}pod_(label|annotation|controller|container_image)")
# The prefix of a shared monitor's temporary labels. Its rules read a pod's name only for a Pod in
# the files, whose name is real.
_OURS = "__tmp_scrapeplan_"
# Regexes that match every synthetic value: any value at all, or any host with a given port.
_ANY_VALUE = re.compile(r"\^?\(?\.[*+]\)?\$?")
_ANY_HOST = re.compile(r"\^?\(?(\.|\[\^:\])[*+]\)?:([^|]*|\([\d|]+\)\$?)")


def rules_on_runtime_labels(pool: Pool) -> list[RelabelRule]:
    """Returns the rules that keep or drop a stand-in by its synthetic name, address or node."""
    if not any(_filters_reading(pool.job, _RUNTIME_LABELS)):
        return []
    pods = list(_stand_ins(pool))
    if not pods:
        return []
    # A Pod in the files has its real name, and no controller's pod will have it.
    named = {pod.ref.name for pod in pods if pod.owner.kind == "Pod"}
    runtime_labels = _OTHERS if all(pod.ref.name in named for pod in pods) else _RUNTIME_LABELS
    return [
        rule
        for rule in _filters_reading(pool.job, runtime_labels)
        if not _names_only_these_pods(rule, named)
    ]


def rules_on_unmodelled_labels(pool: Pool) -> Iterator[tuple[RelabelRule, Ref]]:
    """Yields the rules that keep or drop an operator's pods by what their stand-in lacks."""
    read = {
        name for rule in pool.job.rules if rule.step != "selector" for name in rule.source_labels
    }
    for pod in _stand_ins(pool) if pool.cluster.operated else ():
        if pod.operated:
            known = {name for name in pod.meta_labels if "_controller_" not in name}
            unknown = frozenset(filter(_OF_METADATA.match, read - known))
            yield from ((rule, pod.owner) for rule in _filters_reading(pool.job, unknown))


def _names_only_these_pods(rule: RelabelRule, names: set[str]) -> bool:
    """Returns whether the rule's regex lists pod names, all of which are in `names`."""
    wanted = regexes.literals(rule.regex) if rule.source_labels == (f"{_META}pod_name",) else None
    return wanted is not None and names.issuperset(wanted)


def _stand_ins(pool: Pool) -> Iterator[Pod]:
    """Yields the stand-ins that the job reaches. A rule on a pod's name may have hidden them."""
    pods = pool.pods or (target.pod for target in pool.discovered())
    return (pod for pod in pods if pod and pod.is_stand_in)


def _filters_reading(job: Job, runtime_labels: frozenset[str]) -> Iterator[RelabelRule]:
    """Yields the job's filters that read one of `runtime_labels`, or a label derived from one."""
    read = {name for rule in job.rules if _is_user_filter(rule) for name in _labels_read_by(rule)}
    # Most filters read only what discovery gives and manifests know.
    if all(
        name.startswith(_META)
        and name not in runtime_labels
        and not _is_attached_node_label(name, job)
        for name in read
    ):
        return
    unknown = set(runtime_labels)
    for rule in job.rules:
        is_unknown = any(
            name in unknown or _is_attached_node_label(name, job) for name in _labels_read_by(rule)
        )
        if _is_user_filter(rule):
            if is_unknown and not _matches_any_pod(rule):
                yield rule
        elif rule.action == "labelmap":
            unknown |= _labelmap_results(rule, unknown)
        elif rule.action in relabel.FILTERS or not rule.target_label:
            continue
        elif is_unknown and not rule.target_label.startswith(_OURS):
            unknown.add(rule.target_label)
        elif rule.regex == "(.*)":
            unknown.discard(rule.target_label)


def _labels_read_by(rule: RelabelRule) -> tuple[str, ...]:
    return (
        (*rule.source_labels, rule.target_label) if "equal" in rule.action else rule.source_labels
    )


def _is_attached_node_label(name: str, job: Job) -> bool:
    """Returns whether this is a Node's meta label, and the job has `attachMetadata`."""
    return name.startswith(NODE_LABELS) and any(
        isinstance(config, KubernetesDiscovery) and config.attach_node for config in job.discoveries
    )


def _is_user_filter(rule: RelabelRule) -> bool:
    """Returns whether the rule keeps or drops targets, and comes from a monitor or scrape class."""
    return rule.action in relabel.FILTERS and rule.step in ("relabeling", "scrape-class")


def _matches_any_pod(rule: RelabelRule) -> bool:
    """Returns whether the rule's regex matches whatever name or address a pod gets."""
    if "equal" in rule.action or len(rule.source_labels) != 1:
        return False
    (name,) = rule.source_labels
    if name == "__address__" and _ANY_HOST.fullmatch(rule.regex):
        return True
    return name in _ALWAYS_SET and bool(_ANY_VALUE.fullmatch(rule.regex))


def _labelmap_results(rule: RelabelRule, names: set[str]) -> set[str]:
    """Returns the labels that a `labelmap` rule writes from these."""
    labels = dict.fromkeys(names, "?")
    relabel.program([rule], versions.CURRENT)(labels)
    return set(labels)
