"""Selecting a subject's pods and no others.

A Service selects by labels alone, and a canary or a migration Job often shares them. So every
monitor also keeps pods by their controller, whether or not such a workload exists today.
"""

import json

from scrapeplan.intents import rules
from scrapeplan.intents.records import Subject
from scrapeplan.intents.rules import META
from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource

# Controllers set these anew for each revision, run or replica.
_REVISION_LABELS = frozenset(
    {
        "apps.kruise.io/cloneset-instance-id",
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/controller-uid",
        "batch.kubernetes.io/job-completion-index",
        "batch.kubernetes.io/job-name",
        "controller-revision-hash",
        "controller-uid",
        "deployment",
        "job-name",
        "lifecycle.apps.kruise.io/state",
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

_POD_NAME = f"{META}pod_name"
_CONTROLLER_LABELS = [
    f"{META}pod_{name}"
    for name in ("controller_kind", "controller_name", "labelpresent_pod_template_hash")
]
# What those three labels are for a subject's pods. Clusters store the keys.
_CONTROLLERS = {
    # A hash has no hyphen, which tells `web` from `web-canary`. The label tells it from a bare
    # ReplicaSet and from an Argo Rollout of the same name.
    "deployment": "{kind};{name}-[^-;]+;true",
    "rollout": "{kind};{name}-[^-;]+;",
    "revision": "{kind};{name}-[^-;]+;.*",
    "cronjob": "{kind};{name}-[0-9]{{8,}};.*",
    "controller": "{kind};{name};.*",
}


def selector(subject: Subject) -> Json:
    """Returns a label selector that matches all of the subject's pods."""
    # A custom workload gets what its ReplicaSets or pods would, since a cluster is read by those.
    if subject.members[0].ref == subject.ref and not workloads.is_custom(subject.members[0]):
        return _own_selector(subject.members[0])
    first, *rest = (_stable_labels_of(member) for member in subject.members)
    shared = {
        key: value
        for key, value in first.items()
        if all(labels.get(key) == value for labels in rest)
    }
    return {"matchLabels": shared} if shared else {}


def expression_rules(selector: Json) -> list[Json]:
    """Returns keep and drop rules for the part of a selector that a Service cannot express."""
    equal = selectors.equalities(selector)
    return [
        _expression_rule(requirement)
        for requirement in selectors.requirements(selector)
        if requirement["operator"] != "In"
        or requirement.get("values") != [equal.get(requirement["key"])]
    ]


def controller_rule(subject: Subject) -> Json:
    """Returns a relabeling that keeps only the pods whose controller belongs to the subject."""
    if subject.ref.kind == "Pod":
        return rules.keep([_POD_NAME], rules.literal(subject.ref.name))
    patterns = (
        _CONTROLLERS[how].format(kind=rules.literal(kind), name=rules.literal(name))
        for how, kind, name in _controllers(subject)
    )
    return rules.keep(_CONTROLLER_LABELS, "|".join(sorted(patterns)))


def pod_key(subject: Subject) -> str | None:
    """Returns the text that `key_rules` gives the subject's pods. None if they need several."""
    if subject.ref.kind == "Pod":
        return f"pod:{subject.ref.name}"
    (how, kind, name), *others = _controllers(subject)
    return None if others else f"{how}:{kind}/{name}"


def key_rules(wanted: str, label: str) -> list[Json]:
    """Returns rules that give a pod's key to a label, in the form that the key in `wanted` has.

    The two are equal for exactly the pods that `controller_rule` keeps.
    """
    return [
        rules.rewrite([wanted, _POD_NAME], "pod:[^;]*;(.+)", label, "pod:${1}"),
        *(
            rules.rewrite(
                [wanted, *_CONTROLLER_LABELS],
                f"{how}:[^;]*;{pattern.format(kind='([^;]+)', name='([^;]+)')}",
                label,
                f"{how}:${{1}}/${{2}}",
            )
            for how, pattern in _CONTROLLERS.items()
        ),
    ]


def _controllers(subject: Subject) -> set[tuple[str, str, str]]:
    return {_controller(subject.ref, member.ref) for member in subject.members}


def _controller(subject: Ref, member: Ref) -> tuple[str, str, str]:
    """Returns a key of `_CONTROLLERS`, and the kind and name to fill its pattern with."""
    if (custom := kinds.CUSTOM_WORKLOADS.get(member.kind)) and custom.revisions:
        member = Ref(custom.revisions, member.namespace, f"{member.name}-1")
    is_revision = member.name.rpartition("-")[0] == subject.name
    match workloads.as_written(member).kind:
        case "Deployment":
            return "deployment", "ReplicaSet", member.name[:_REPLICA_SET_STEM]
        case "CronJob":
            return "cronjob", "Job", member.name
        case "Pod":
            return "controller", workloads.as_written(subject).kind, subject.name
        case "ReplicaSet" if is_revision:
            return "rollout", member.kind, subject.name
        case "ReplicationController" if is_revision:
            return "revision", member.kind, subject.name
        case kind:
            return "controller", kind, member.name


def _own_selector(workload: Resource) -> Json:
    """Returns the workload's own selector or, for a Pod or a Job, one from its stable labels."""
    kind, given = workload.ref.kind, workloads.selector(workload)
    # A Job's own selector holds its UID, which changes when it is created again.
    if given and kind != "Pod" and (kind != "Job" or workload.spec.get("manualSelector")):
        # With sorted keys, so that their order in the file does not show.
        return dict(json.loads(json.dumps(given, sort_keys=True)))
    labels = _stable(workloads.pod_labels(workload), _RELEASE_LABELS)
    if kind == "Job" and not labels:
        labels = {"job-name": workload.ref.name}
    return {"matchLabels": labels} if labels else {}


def _stable_labels_of(member: Resource) -> dict[str, str]:
    """Returns the labels that select a member's pods, and will select those that replace them."""
    labels = _stable(selectors.equalities(_own_selector(member)))
    custom = kinds.CUSTOM_WORKLOADS.get(member.body.get("kind", ""))
    if custom and not custom.revisions and not labels:
        labels = _stable(workloads.pod_labels(member), _RELEASE_LABELS)
    # A label that names one pod would leave out the next.
    is_pod = member.ref.kind == "Pod"
    return {key: value for key, value in labels.items() if not is_pod or value != member.ref.name}


def _stable(labels: Labels, also: frozenset[str] = frozenset()) -> dict[str, str]:
    """Returns the labels without those that change with each revision, or are in `also`."""
    changing = _REVISION_LABELS | also
    return {key: labels[key] for key in sorted(labels) if key not in changing}


def _expression_rule(requirement: Json) -> Json:
    """Returns a keep or drop rule on pod labels that does what a selector's requirement does."""
    key, operator = rules.sanitised(requirement["key"]), requirement["operator"]
    present = f"{META}pod_labelpresent_{key}"
    rule = rules.keep if operator in ("In", "Exists") else rules.drop
    if operator in ("Exists", "DoesNotExist"):
        return rule([present], "true")
    values = "|".join(map(rules.literal, sorted(requirement.get("values", ()))))
    return rule([f"{META}pod_label_{key}", present], f"({values});true")
