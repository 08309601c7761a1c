"""The labels that exist where a relabeling runs, and what was meant by one that does not."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from scrapeplan.intents.rules import sanitised
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.meta_labels import PREFIX

_OF_OBJECT = "name label_ labelpresent_ annotation_ annotationpresent_"
# The labels of `discovery/kubernetes`, by their first word. One that ends in `_` takes a key.
_FIELDS = {
    "namespace": "label_ labelpresent_ annotation_ annotationpresent_",
    "node": _OF_OBJECT,
    "pod": f"{_OF_OBJECT} ip ready phase node_name host_ip uid controller_kind controller_name"
    " container_name container_id container_image container_init container_port_name"
    " container_port_number container_port_protocol deployment_name job_name cronjob_name",
    "service": _OF_OBJECT,
    "endpoints": _OF_OBJECT,
    "endpoint": "port_name port_protocol ready node_name hostname address_target_kind"
    " address_target_name",
    "endpointslice": f"{_OF_OBJECT} address_type port port_name port_protocol port_app_protocol"
    " address_target_kind address_target_name endpoint_conditions_ready endpoint_hostname"
    " endpoint_conditions_serving endpoint_conditions_terminating endpoint_node_name endpoint_zone"
    " endpoint_topology_",
}
_KNOWN = ["namespace", *(f"{word}_{e}" for word, fields in _FIELDS.items() for e in fields.split())]
_KEYED = tuple(each for each in _KNOWN if each.endswith("_"))
_WORDS_OF_ROLE = {
    "pod": {"pod"},
    "endpoints": {"pod", "service", "endpoints", "endpoint"},
    "endpointslice": {"pod", "service", "endpointslice"},
}
# The same fact under the endpoints role and under the endpointslice role.
_COUNTERPARTS = (
    ("endpoint_node_name", "endpointslice_endpoint_node_name"),
    ("endpoint_hostname", "endpointslice_endpoint_hostname"),
    ("endpoint_ready", "endpointslice_endpoint_conditions_ready"),
    ("endpoints_", "endpointslice_"),
    ("endpoint_", "endpointslice_"),
)
# The operator copies these to target labels, which metricRelabelings can read.
_COPIED = {
    f"{PREFIX}namespace": "namespace",
    f"{PREFIX}pod_name": "pod",
    f"{PREFIX}pod_container_name": "container",
    "__address__": "instance",
}
_OF_SERIES = ("__name__", "__type__", "__unit__")
_ATTACH = "Add `attachMetadata: {node: true}` to the monitor's spec."


class Absence(NamedTuple):
    # A clause that can follow "which".
    reason: str
    # The label that was meant or, failing that, a sentence that says what to do.
    meant: str = ""
    fix: str = ""


def in_metric_relabelings(label: str, target_labels: set[str]) -> Absence | None:
    if label.startswith("__") and label not in _OF_SERIES:
        reason = "is gone by the time that metricRelabelings run"
        return Absence(reason, _COPIED.get(label, ""))
    if label != sanitised(label) and sanitised(label) in target_labels - {label}:
        return Absence("has underscores on the target", sanitised(label))
    return None


def in_relabelings(label: str, job: Job, is_role_known: bool) -> Absence | None:
    """With no server in the input, a ServiceMonitor may run under either of its two roles."""
    if label == "__name__":
        fix = "Move the item to metricRelabelings."
        return Absence("only series have; relabelings act on targets", fix=fix)
    config = job.discoveries[0] if len(job.discoveries) == 1 else None
    if not isinstance(config, KubernetesDiscovery) or config.role not in _WORDS_OF_ROLE:
        return None
    if label != sanitised(label):
        meant = sanitised(label)
        if not label.startswith("__"):
            meant = f"{PREFIX}{'pod' if config.role == 'pod' else 'service'}_label_{meant}"
        return Absence("cannot exist: Prometheus writes such characters as underscores", meant)
    if not label.startswith(PREFIX):
        return _of_other_discovery(label)
    field = label.removeprefix(PREFIX)
    word, words = field.partition("_")[0], _WORDS_OF_ROLE[config.role]
    if word == "node" and not config.attach_node:
        meant = f"{PREFIX}pod_node_name" if field == "node_name" else ""
        return Absence("exists only with attachMetadata.node", meant, _ATTACH)
    if word.startswith("endpoint") and config.role != "pod" and not is_role_known:
        words = words | _WORDS_OF_ROLE["endpointslice"]
    if word in (_FIELDS.keys() | {"ingress"}) - words - {"namespace", "node"}:
        return _of_other_role(field, config.role)
    if field in _KNOWN or field.startswith(_KEYED):
        return None
    if field in ("service_port_name", "service_port_number"):
        name = f"{'endpoint' if config.role == 'endpoints' else config.role}_port_name"
        meant = name if field.endswith("name") else "pod_container_port_number"
        return Absence("belongs to the service role, which monitors do not use", PREFIX + meant)
    usable = [each for each in _KNOWN if each.partition("_")[0] in {*words, "namespace"}]
    close = get_close_matches(field, [each for each in usable if each[-1] != "_"], 1, 0.8)
    if keyed := re.fullmatch(r"(pod|service|node)_(label|annotation)s_(.+)", field):
        close = ["_".join(keyed.groups())]
    if field in ("pod_namespace", "service_namespace", "namespace_name"):
        close = ["namespace"]
    return Absence("discovery does not give", PREFIX + close[0]) if close else None


def _of_other_discovery(label: str) -> Absence | None:
    if not (found := re.fullmatch(r"__meta_([a-z0-9]+)_(\w*)", label)):
        return None
    if found[1] == "k8s" or get_close_matches(found[1], ["kubernetes"], 1, 0.8):
        return Absence(f"does not start with {PREFIX}", PREFIX + found[2])
    fix = f"Use a label that starts with {PREFIX}, or remove the item."
    return Absence("Kubernetes does not give, and this job finds its targets there", fix=fix)


def _of_other_role(field: str, role: str) -> Absence:
    reason = f"belongs to another role; this job discovers by the {role} role"
    if role == "pod":
        meant = re.sub(r"^(service|endpoints|endpointslice|endpoint)_(endpoint_)?", "pod_", field)
        meant = meant.replace("pod_port_", "pod_container_port_")
        is_same = meant != "pod_name" and any(meant.startswith(each) for each in _KNOWN)
        fix = "Use a label of the pod, or a ServiceMonitor."
        return Absence(reason, PREFIX + meant if is_same else "", fix)
    for pair in _COUNTERPARTS:
        old, new = pair if role == "endpointslice" else pair[::-1]
        meant = new + field.removeprefix(old)
        if field.startswith(old) and any(meant.startswith(each) for each in _KNOWN):
            return Absence(reason, PREFIX + meant)
    return Absence(reason, fix="Use a label of that role, or set serviceDiscoveryRole.")
