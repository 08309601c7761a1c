"""The marks on the objects that we write. They are stored in clusters, so they never change."""

import re

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping, as_text, dig

OWNER_LABEL = "scrapeplan/owner"
SUBJECT_ANNOTATION = "scrapeplan/subject"
# On the Service that a monitor selects. Its value is the monitor's name.
MONITOR_LABEL = "scrapeplan/monitor"
# On a Service that is linked to a hand-written monitor by Rancher's annotations.
RANCHER_LABEL = "cattle.io/metrics"
# On a hand-written monitor that a stack applies: the path of its source, and its `namespace/name`.
SOURCE_ANNOTATION = "scrapeplan/source"
APPLIED_AS_ANNOTATION = "scrapeplan/applied-as"
# The optional kind without which a subject's request is not seen, as `rollouts.argoproj.io`.
READ_FROM_ANNOTATION = "scrapeplan/read-from"
REPAIR_ANNOTATION = "scrapeplan/repaired"
# On the monitor of a WorkloadMonitor that has no `endpoints`.
FROM_ANNOTATIONS = {"scrapeplan/requested-by": "annotations"}
# The owner of objects that any stack may take: those released, imported or rendered with no stack.
UNCLAIMED = "unclaimed"

# Fixed field managers let a stack that has lost its state take its own fields back.
FIELD_MANAGER = "scrapeplan"
PATCH_FIELD_MANAGER = "scrapeplan-labels"
MANAGER_ANNOTATION = "pulumi.com/patchFieldManager"

# These annotations steer Pulumi's provider. Forcing repairs a hand edit, and the owner label has
# already shown that we may write. Without skipAwait, a patch would wait for the Service's pods and
# a refresh would list them.
_FOR_ALL = {"pulumi.com/patchForce": "true", "pulumi.com/skipAwait": "true"}
PATCH_ANNOTATIONS = _FOR_ALL | {MANAGER_ANNOTATION: PATCH_FIELD_MANAGER}
OBJECT_ANNOTATIONS = _FOR_ALL | {
    MANAGER_ANNOTATION: FIELD_MANAGER,
    # Nothing depends on our objects, so there is nothing to wait for.
    "pulumi.com/deletionPropagationPolicy": "background",
}

GENERATED_KINDS = ("PodMonitor", "Service", "ServiceMonitor")
# Generated for external subjects alone, so other stacks need no right to them.
EXTERNAL_KINDS = ("Endpoints", "ScrapeConfig")
# What a source with `manage: true` has applied as written.
MANAGED_KINDS = ("PodMonitor", "Probe", "ScrapeConfig", "ServiceMonitor")
WRITTEN_KINDS = tuple(sorted({*GENERATED_KINDS, *EXTERNAL_KINDS, *MANAGED_KINDS}))
# What `plan.names` calls a subject's monitor, and a shared one.
GENERATED_NAME = re.compile(r".+-metrics-[0-9a-f]{6}|shared-[0-9a-f]{10}")
# A name has at most 63 characters, and ends in `-metrics-` and a digest of six.
_MAX_NAME_STEM = 48


def name_prefix(subject_name: str) -> str:
    """Returns what precedes the digest in the names of a subject's objects, as `web-metrics`."""
    stem = re.sub("[^a-z0-9]", "-", subject_name.lower()).strip("-")
    # Before Kubernetes 1.36 a Service's name must start with a letter.
    stem = stem if stem[:1].isalpha() else f"m{stem}"
    return stem[:_MAX_NAME_STEM].rstrip("-") + "-metrics"


def owner_of(resource: Resource) -> str | None:
    """Returns the stack named in the object's owner label, if it has the label."""
    return resource.labels.get(OWNER_LABEL)


def is_generated(resource: Resource) -> bool:
    """Returns whether scrapeplan generated the object.

    The owner label alone does not tell, since an imported or managed monitor has it too.
    """
    owner = owner_of(resource)
    if not owner or resource.ref.kind not in MANAGED_KINDS or marked_subject(resource):
        return bool(owner)
    if owner == UNCLAIMED or SOURCE_ANNOTATION in resource.annotations:
        return False
    # The subject annotation was removed by hand, and a refresh takes it out of Pulumi's state too.
    # Only the name is left to go by.
    return bool(GENERATED_NAME.fullmatch(resource.ref.name))


def is_hand_written(resource: Resource) -> bool:
    return resource.ref.kind in MANAGED_KINDS and not is_generated(resource)


def is_from_annotations(monitor: Resource, workload: Ref | None = None) -> bool:
    """Returns whether a WorkloadMonitor has made the monitor from this workload's annotations.

    With no `workload`, any counts. Anyone can copy the mark, so the monitor must also be in the
    workload's namespace, and name it as its subject.
    """
    is_marked = FROM_ANNOTATIONS.items() <= monitor.annotations.items()
    return is_marked and (workload is None or subject_key(monitor) == key_of(workload))


def managed_from(resource: Resource) -> str | None:
    """Returns the path of the source that this hand-written monitor was applied from, if any."""
    return resource.annotations.get(SOURCE_ANNOTATION) if is_hand_written(resource) else None


def is_copy(resource: Resource) -> bool:
    """Returns whether someone has copied a managed monitor, marks and all, under another name."""
    own = resource.ref.qualified
    return resource.annotations.get(APPLIED_AS_ANNOTATION, own) != own


def without_managed_fields(body: Json) -> Json:
    """Returns the body without `managedFields`, unless it has the owner label.

    They are a third of an export, and are needed only to tell who has edited an object of ours.
    """
    metadata = as_mapping(body.get("metadata"))
    if "managedFields" not in metadata or OWNER_LABEL in as_mapping(metadata.get("labels")):
        return body
    return body | {"metadata": {k: v for k, v in metadata.items() if k != "managedFields"}}


def subject_mark(subject: Ref) -> str:
    """Returns the subject annotation's value: `kind/name`, without the namespace."""
    return f"{subject.kind.lower()}/{subject.name}"


def marked_subject(resource: Resource) -> str:
    """Returns the object's subject annotation, as `kind/name`, or "" if it has none."""
    return as_text(dig(resource.body, "metadata", "annotations").get(SUBJECT_ANNOTATION))


def subject_key(resource: Resource) -> tuple[str, str]:
    """Returns the namespace and `kind/name` of the subject that an object was generated for.

    A hand-written monitor is its own subject.
    """
    own = subject_mark(resource.ref) if resource.ref.kind in MANAGED_KINDS else ""
    return resource.ref.namespace, marked_subject(resource) or own


def key_of(subject: Ref) -> tuple[str, str]:
    """Returns the `subject_key` that the objects of this subject have."""
    return subject.namespace, subject_mark(subject)


def subject_from_mark(namespace: str, mark: str) -> Ref:
    """Returns the subject that an annotation's `kind/name` refers to in this namespace."""
    spelling, _, name = mark.partition("/")
    return Ref(kinds.from_kubectl_spelling(spelling), namespace, name)


def external_subject(resource: Resource) -> Ref | None:
    """Returns the spec or Istio entry that this object was generated for, if any."""
    spelling, _, name = marked_subject(resource).partition("/")
    kind = kinds.from_kubectl_spelling(spelling)
    return Ref(kind, resource.ref.namespace, name) if kind in kinds.EXTERNAL else None


def probed_service(resource: Resource) -> Ref | None:
    """Returns the Service that this Probe was generated for, if it is such a Probe."""
    spelling, _, name = marked_subject(resource).partition("/")
    is_service_probe = resource.ref.kind == "Probe" and spelling == "service"
    return Ref("Service", resource.ref.namespace, name) if is_service_probe else None
