"""Runs a stand-in's twin through a job, to learn which labels derive from made-up values."""

from collections.abc import Iterable

from scrapeplan.inventory.resources import Labels, Resource
from scrapeplan.targets.prometheus import meta_labels, relabel
from scrapeplan.targets.prometheus.relabel import Rule

# Where the two endpoint roles repeat something that the pod has.
_ECHOES = {
    f"{meta_labels.PREFIX}{echo}": field
    for field, echoes in {
        "name": ("endpoint_address_target_name", "endpointslice_address_target_name"),
        "nodeName": ("endpoint_node_name", "endpointslice_endpoint_node_name"),
        "hostname": ("endpoint_hostname", "endpointslice_endpoint_hostname"),
    }.items()
    for echo in echoes
}


def labels(discovered: Labels, pod: Resource, twin: Resource) -> dict[str, str]:
    """The labels that discovery would have given, had it found the twin."""
    ip, other_ip = pod.body["status"]["podIP"], twin.body["status"]["podIP"]
    found = {**discovered, **meta_labels.of_pod(twin)}
    found["__address__"] = discovered.get("__address__", "").replace(ip, other_ip)
    for echo in _ECHOES.keys() & discovered.keys():
        field = _ECHOES[echo]
        found[echo] = twin.ref.name if field == "name" else twin.spec.get(field, "")
    return found


def rules(real: Iterable[Rule]) -> list[Rule]:
    """Nothing drops a twin. Two hashes could agree by chance, so it gets none."""
    return [
        Rule(target_label=rule.target_label, replacement="?") if rule.action == "hashmod" else rule
        for rule in real
        if rule.action not in relabel.FILTERS
    ]
