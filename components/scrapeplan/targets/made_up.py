"""Relabel rules whose outcome depends on what only a running pod has."""

import re
from collections.abc import Iterator

from scrapeplan.parsing import regexes
from scrapeplan.targets.kubernetes import stand_ins
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus import meta_labels, relabel, versions
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import Rule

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
        *(meta_labels.names("pod", "label", key)[0] for key in stand_ins.PER_POD_LABELS),
        f"{_META}endpoint_node_name",
        f"{_META}endpointslice_endpoint_node_name",
        f"{_META}endpointslice_endpoint_topology_kubernetes_io_hostname",
        f"{_META}endpointslice_endpoint_zone",
        "__address__",
    }
)
_MADE_UP = _NAMES | _OTHERS
_ALWAYS_SET = frozenset(
    {"__address__", *(f"{_META}pod_{name}" for name in ("name", "ip", "host_ip", "node_name"))}
)
# A shared monitor's own labels. Its rules read a pod's name only where that is a Pod's real one.
_OURS = "__tmp_scrapeplan_"
# Regexes that match whatever is made up: any value at all, or any host with a given port.
_ANY_VALUE = re.compile(r"\^?\(?\.[*+]\)?\$?")
_ANY_HOST = re.compile(r"\^?\(?(\.|\[\^:\])[*+]\)?:([^|]*|\([\d|]+\)\$?)")


def deciding_rules(pool: Pool) -> list[Rule]:
    """Returns the rules that keep or drop a stand-in by a made-up name, address or node."""
    if not any(_deciding(pool.job, _MADE_UP)):
        return []
    pods = list(_stand_ins(pool))
    if not pods:
        return []
    # A Pod in the files has its real name, and no controller's pod will have it.
    named = {pod.ref.name for pod in pods if pod.owner.kind == "Pod"}
    made_up = _OTHERS if all(pod.ref.name in named for pod in pods) else _MADE_UP
    return [rule for rule in _deciding(pool.job, made_up) if not _picks_among(rule, named)]


def _picks_among(rule: Rule, names: set[str]) -> bool:
    wanted = regexes.literals(rule.regex) if rule.source_labels == (f"{_META}pod_name",) else None
    return wanted is not None and names.issuperset(wanted)


def _stand_ins(pool: Pool) -> Iterator[Pod]:
    """Yields the stand-ins that the job reaches. A rule on a pod's name may have hidden them."""
    pods = pool.pods or (each.pod for each in pool.discovered())
    return (pod for pod in pods if pod and pod.is_stand_in)


def _deciding(job: Job, made_up: frozenset[str]) -> Iterator[Rule]:
    """Yields the filters that read a made-up label, or one that a rule has derived from it."""
    read = {name for rule in job.rules if _is_written_filter(rule) for name in _read_by(rule)}
    # Most filters read only what discovery gives and manifests know.
    if all(e.startswith(_META) and e not in made_up and not _is_of_a_node(e, job) for e in read):
        return
    unknown = set(made_up)
    for rule in job.rules:
        is_unknown = any(name in unknown or _is_of_a_node(name, job) for name in _read_by(rule))
        if _is_written_filter(rule):
            if is_unknown and not _holds_for_any(rule):
                yield rule
        elif rule.action == "labelmap":
            unknown |= _mapped(rule, unknown)
        elif rule.action in relabel.FILTERS or not rule.target_label:
            continue
        elif is_unknown and not rule.target_label.startswith(_OURS):
            unknown.add(rule.target_label)
        elif rule.regex == "(.*)":
            unknown.discard(rule.target_label)


def _read_by(rule: Rule) -> tuple[str, ...]:
    return (
        (*rule.source_labels, rule.target_label) if "equal" in rule.action else rule.source_labels
    )


def _is_of_a_node(name: str, job: Job) -> bool:
    """Without `attachMetadata` no target has such a label, wherever its pod runs."""
    return name.startswith(NODE_LABELS) and any(
        isinstance(each, KubernetesDiscovery) and each.attach_node for each in job.discoveries
    )


def _is_written_filter(rule: Rule) -> bool:
    return rule.action in relabel.FILTERS and rule.step in ("relabeling", "scrape-class")


def _holds_for_any(rule: Rule) -> bool:
    if "equal" in rule.action or len(rule.source_labels) != 1:
        return False
    (name,) = rule.source_labels
    if name == "__address__" and _ANY_HOST.fullmatch(rule.regex):
        return True
    return name in _ALWAYS_SET and bool(_ANY_VALUE.fullmatch(rule.regex))


def _mapped(rule: Rule, names: set[str]) -> set[str]:
    """Returns the labels that a `labelmap` rule writes from these."""
    labels = dict.fromkeys(names, "?")
    relabel.program([rule], versions.CURRENT)(labels)
    return set(labels)
