"""A relabeling that reads a label which does not exist where it runs, and what was meant."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from scrapeplan.checks.faults import Route
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.checks.relabeling import relabelings
from scrapeplan.checks.relabeling.relabelings import (
    METRICS,
    TARGETS,
    as_yaml,
    may_write,
    yaml_scalar,
)
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory.operator import monitors
from scrapeplan.rules.series import partial_regexes
from scrapeplan.rules.series.relabeling import PartialLabels
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.meta_labels import PREFIX
from scrapeplan.targets.prometheus.relabel import RelabelRule

NO_SOURCE_LABEL = Check("relabeling/no-source-label", "warning")

_OF_OBJECT = "name label_ labelpresent_ annotation_ annotationpresent_"
# The meta labels of Prometheus's `discovery/kubernetes`, by their first word. A name that ends in
# `_` is followed by the key of a label or an annotation.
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
_KNOWN = ["namespace"]
_KNOWN += [f"{word}_{name}" for word, names in _FIELDS.items() for name in names.split()]
_KEYED = tuple(name for name in _KNOWN if name.endswith("_"))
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
    """Why a source label does not exist, and how to correct it."""

    # A clause that can follow "which".
    reason: str
    # The label that was meant or, failing that, a sentence that says what to do.
    meant: str = ""
    fix: str = ""


@checker(WholeInput, is_slow=True)
def absent_source_labels(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each label that a relabeling reads and that is always empty there."""
    for route in relabelings.relabelled_routes(whole, context):
        for field, rules in relabelings.rules_by_field(route):
            yield from _absent_in_field(route, field, rules)


def _absent_in_field(route: Route, field: str, rules: Sequence[RelabelRule]) -> Iterator[Finding]:
    for index, rule in enumerate(rules):
        # A scrape class serves monitors of every kind, so some of its labels are always absent.
        if rule.step != "relabeling":
            continue
        for label in _labels_read(rule):
            absence = _absence(route, field, label)
            if not absence or any(may_write(earlier, label) for earlier in rules[:index]):
                continue
            # A labelmap reads a prefix, which can be judged only if it ends at a whole word.
            is_whole_word = label == label.rstrip("_") + "_"
            if rule.action == "labelmap" and (not is_whole_word or "discovery" in absence.reason):
                continue
            # A monitor that is written for both discovery roles reads the label of each role.
            own_rules = (other for other in rules if other.step == "relabeling")
            if field == TARGETS and any(absence.meant in r.source_labels for r in own_rules):
                continue
            message = (
                f'{field}[{rule.position}] reads "{label}", which {absence.reason}, {_effect(rule)}'
            )
            fix = _fix(rule, label, absence)
            yield relabelings.finding_on(NO_SOURCE_LABEL, route, field, rule, message, fix)


def _labels_read(rule: RelabelRule) -> Sequence[str]:
    """Returns the rule's source labels or, for a labelmap of meta labels, its regex's prefix."""
    if rule.action != "labelmap":
        return rule.source_labels
    prefix = partial_regexes.prefix(rule.regex)
    return [prefix] if prefix.startswith("__meta_") else []


def _absence(route: Route, field: str, label: str) -> Absence | None:
    """Returns why the label does not exist where this field runs, or None if it may exist."""
    if field == METRICS:
        written = {rule.target_label for rule in route.pool.job.rules}
        written.update(*(target.labels for target in route.pool.targets[:1]))
        return _absence_on_series(label, written)
    is_role_known = bool(route.server or monitors.of(route.monitor).discovery_role)
    return _absence_on_target(label, route.pool.job, is_role_known)


def _effect(rule: RelabelRule) -> str:
    """Returns a clause that says what the relabeling does when its source label is empty."""
    if rule.action == "labelmap":
        return "so it copies nothing"
    if len(rule.source_labels) > 1:
        return "so that part is always empty"
    if rule.action in ("keep", "drop"):
        is_dropped = PartialLabels({}, lambda _: "").run([rule])
        return f"so it drops {'everything' if is_dropped else 'nothing'}"
    return f"so it never gives {rule.target_label} a value of its own"


def _fix(rule: RelabelRule, label: str, absence: Absence) -> str:
    """Returns the corrected line of the relabeling, or else a sentence that says what to do."""
    if absence.meant and rule.action == "labelmap":
        return f"Write `regex: {yaml_scalar(rule.regex.replace(label, absence.meant))}`."
    if absence.meant:
        names = (absence.meant if name == label else name for name in rule.source_labels)
        return f"Write `sourceLabels: [{', '.join(names)}]`."
    if absence.fix:
        return absence.fix
    if all(name.startswith("__") and name != "__name__" for name in rule.source_labels):
        return f"Move it to relabelings: `relabelings: [{as_yaml(rule)}]`."
    name = label.removeprefix(PREFIX).strip("_")
    copy = as_yaml(RelabelRule(source_labels=(label,), target_label=name))
    return f"Add `{copy}` to relabelings, and read {name} here."


def _absence_on_series(label: str, target_labels: set[str]) -> Absence | None:
    """Returns why `metricRelabelings` cannot read the label, or None if they may."""
    if label.startswith("__") and label not in _OF_SERIES:
        reason = "is gone by the time that metricRelabelings run"
        return Absence(reason, _COPIED.get(label, ""))
    if label != sanitised(label) and sanitised(label) in target_labels - {label}:
        return Absence("has underscores on the target", sanitised(label))
    return None


def _absence_on_target(label: str, job: Job, is_role_known: bool) -> Absence | None:
    """Returns why `relabelings` cannot read the label, or None if they may.

    With no server in the input the role is not known, and a ServiceMonitor may have either one.
    """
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
        return _absence_of_other_discovery(label)
    field = label.removeprefix(PREFIX)
    word, words = field.partition("_")[0], _WORDS_OF_ROLE[config.role]
    if word == "node" and not config.attach_node:
        meant = f"{PREFIX}pod_node_name" if field == "node_name" else ""
        return Absence("exists only with attachMetadata.node", meant, _ATTACH)
    if word.startswith("endpoint") and config.role != "pod" and not is_role_known:
        words = words | _WORDS_OF_ROLE["endpointslice"]
    if word in (_FIELDS.keys() | {"ingress"}) - words - {"namespace", "node"}:
        return _absence_in_role(field, config.role)
    if field in _KNOWN or field.startswith(_KEYED):
        return None
    if field in ("service_port_name", "service_port_number"):
        name = f"{'endpoint' if config.role == 'endpoints' else config.role}_port_name"
        meant = name if field.endswith("name") else "pod_container_port_number"
        return Absence("belongs to the service role, which monitors do not use", PREFIX + meant)
    usable = [name for name in _KNOWN if name.partition("_")[0] in {*words, "namespace"}]
    close = get_close_matches(field, [name for name in usable if name[-1] != "_"], 1, 0.8)
    if keyed := re.fullmatch(r"(pod|service|node)_(label|annotation)s_(.+)", field):
        close = ["_".join(keyed.groups())]
    if field in ("pod_namespace", "service_namespace", "namespace_name"):
        close = ["namespace"]
    return Absence("discovery does not give", PREFIX + close[0]) if close else None


def _absence_of_other_discovery(label: str) -> Absence | None:
    """Explains a meta label that is not Kubernetes's. Returns None for any other label."""
    if not (match := re.fullmatch(r"__meta_([a-z0-9]+)_(\w*)", label)):
        return None
    if match[1] == "k8s" or get_close_matches(match[1], ["kubernetes"], 1, 0.8):
        return Absence(f"does not start with {PREFIX}", PREFIX + match[2])
    fix = f"Use a label that starts with {PREFIX}, or remove the item."
    return Absence("Kubernetes does not give, and this job finds its targets there", fix=fix)


def _absence_in_role(field: str, role: str) -> Absence:
    """Explains a meta label of another role, and names this role's counterpart if it has one."""
    reason = f"belongs to another role; this job discovers by the {role} role"
    if role == "pod":
        meant = re.sub(r"^(service|endpoints|endpointslice|endpoint)_(endpoint_)?", "pod_", field)
        meant = meant.replace("pod_port_", "pod_container_port_")
        is_same = meant != "pod_name" and any(meant.startswith(name) for name in _KNOWN)
        fix = "Use a label of the pod, or a ServiceMonitor."
        return Absence(reason, PREFIX + meant if is_same else "", fix)
    for pair in _COUNTERPARTS:
        old, new = pair if role == "endpointslice" else pair[::-1]
        meant = new + field.removeprefix(old)
        if field.startswith(old) and any(meant.startswith(name) for name in _KNOWN):
            return Absence(reason, PREFIX + meant)
    return Absence(reason, fix="Use a label of that role, or set serviceDiscoveryRole.")
