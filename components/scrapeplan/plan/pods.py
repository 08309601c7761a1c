"""Selecting a subject's pods and no others.

A Service selects by labels alone, and a canary or a migration Job often shares them. So every
monitor also keeps pods by their controller, whether or not such a twin exists today.
"""

import json

from scrapeplan.intents import rules
from scrapeplan.intents.records import Subject
from scrapeplan.intents.rules import META
from scrapeplan.inventory import selectors, workloads
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource

# Controllers set these anew for each revision, run or replica.
_REVISION_LABELS = frozenset(
    {
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/controller-uid",
        "batch.kubernetes.io/job-completion-index",
        "batch.kubernetes.io/job-name",
        "controller-revision-hash",
        "controller-uid",
        "deployment",
        "job-name",
        "pod-template-generation",
        "pod-template-hash",
        "rollouts-pod-template-hash",
        "statefulset.kubernetes.io/pod-name",
    }
)
# Charts change these with each release. A selector with them would go dark until the next run.
_RELEASE_LABELS = frozenset({"app.kubernetes.io/version", "chart", "helm.sh/chart", "version"})
# The Deployment controller cuts the name to leave room for a hyphen and a hash.
_REPLICA_SET_STEM = 242


def selector(subject: Subject) -> Json:
    """A label selector that takes in all of the subject's pods."""
    if subject.members[0].ref == subject.ref:
        return _own_selector(subject.members[0])
    first, *rest = (_lasting_labels(member) for member in subject.members)
    shared = {key: value for key, value in first.items() if all(e.get(key) == value for e in rest)}
    return {"matchLabels": shared} if shared else {}


def expression_rules(selector: Json) -> list[Json]:
    """Keep and drop rules for the part of a selector that a Service cannot express."""
    equal = selectors.equalities(selector)
    return [
        _expression_rule(each)
        for each in selectors.requirements(selector)
        if each["operator"] != "In" or each.get("values") != [equal.get(each["key"])]
    ]


def controller_rule(subject: Subject) -> Json:
    if subject.ref.kind == "Pod":
        return rules.keep([f"{META}pod_name"], rules.literal(subject.ref.name))
    patterns = sorted({_controller_pattern(subject.ref, member.ref) for member in subject.members})
    sources = ["controller_kind", "controller_name", "labelpresent_pod_template_hash"]
    return rules.keep([f"{META}pod_{source}" for source in sources], "|".join(patterns))


def _controller_pattern(subject: Ref, member: Ref) -> str:
    name = rules.literal(member.name)
    is_revision = member.name.rpartition("-")[0] == subject.name
    match member.kind:
        case "Deployment":
            # A hash has no hyphen, which tells `web` from `web-canary`. The label tells it from
            # a bare ReplicaSet and from an Argo Rollout of the same name.
            return f"ReplicaSet;{rules.literal(member.name[:_REPLICA_SET_STEM])}-[^-;]+;true"
        case "CronJob":
            return f"Job;{name}-[0-9]{{8,}};.*"
        case "Pod":
            return f"{rules.literal(subject.kind)};{rules.literal(subject.name)};.*"
        case "ReplicaSet" if is_revision:
            return f"ReplicaSet;{rules.literal(subject.name)}-[^-;]+;"
        case "ReplicationController" if is_revision:
            return f"ReplicationController;{rules.literal(subject.name)}-[^-;]+;.*"
        case kind:
            return f"{kind};{name};.*"


def _own_selector(workload: Resource) -> Json:
    kind, given = workload.ref.kind, workload.spec.get("selector")
    if kind == "ReplicationController":
        return {"matchLabels": dict(given or workloads.pod_labels(workload))}
    # A Job's own selector holds its UID, which changes when it is created again.
    if given and kind != "Pod" and (kind != "Job" or workload.spec.get("manualSelector")):
        # With sorted keys, so that their order in the file does not show.
        return dict(json.loads(json.dumps(given, sort_keys=True)))
    labels = _lasting(workloads.pod_labels(workload), _RELEASE_LABELS)
    if kind == "Job" and not labels:
        labels = {"job-name": workload.ref.name}
    return {"matchLabels": labels} if labels else {}


def _lasting_labels(member: Resource) -> dict[str, str]:
    labels = _lasting(selectors.equalities(_own_selector(member)))
    # A label that names one pod would leave out the next.
    is_pod = member.ref.kind == "Pod"
    return {key: value for key, value in labels.items() if not is_pod or value != member.ref.name}


def _lasting(labels: Labels, also: frozenset[str] = frozenset()) -> dict[str, str]:
    passing = _REVISION_LABELS | also
    return {key: labels[key] for key in sorted(labels) if key not in passing}


def _expression_rule(requirement: Json) -> Json:
    key, operator = rules.sanitised(requirement["key"]), requirement["operator"]
    present = f"{META}pod_labelpresent_{key}"
    rule = rules.keep if operator in ("In", "Exists") else rules.drop
    if operator in ("Exists", "DoesNotExist"):
        return rule([present], "true")
    values = "|".join(map(rules.literal, sorted(requirement.get("values", ()))))
    return rule([f"{META}pod_label_{key}", present], f"({values});true")
