"""Finds a stand-in's labels that derive from synthetic values, by relabelling a second pod."""

from collections.abc import Iterable

from scrapeplan.inventory.resources import Labels, Resource
from scrapeplan.targets.prometheus import meta_labels, relabel
from scrapeplan.targets.prometheus.relabel import RelabelRule

# Where the two endpoint roles repeat something that the pod has.
_POD_FIELDS = {
    f"{meta_labels.PREFIX}{label}": field
    for field, names in {
        "name": ("endpoint_address_target_name", "endpointslice_address_target_name"),
        "nodeName": ("endpoint_node_name", "endpointslice_endpoint_node_name"),
        "hostname": ("endpoint_hostname", "endpointslice_endpoint_hostname"),
    }.items()
    for label in names
}


def labels(discovered: Labels, pod: Resource, twin: Resource) -> dict[str, str]:
    """Returns the discovered labels as they would be for `twin` in place of `pod`."""
    ip, other_ip = pod.body["status"]["podIP"], twin.body["status"]["podIP"]
    result = {**discovered, **meta_labels.of_pod(twin)}
    result["__address__"] = discovered.get("__address__", "").replace(ip, other_ip)
    for label in _POD_FIELDS.keys() & discovered.keys():
        field = _POD_FIELDS[label]
        result[label] = twin.ref.name if field == "name" else twin.spec.get(field, "")
    return result


def rules(real: Iterable[RelabelRule]) -> list[RelabelRule]:
    """Returns the rules for the second pod: no filter, and no hash, which could agree by chance."""
    return [
        RelabelRule(target_label=rule.target_label, replacement="?")
        if rule.action == "hashmod"
        else rule
        for rule in real
        if rule.action not in relabel.FILTERS
    ]
