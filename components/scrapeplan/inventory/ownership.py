"""The marks on generated objects. They are stored in clusters, so they never change."""

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping

OWNER_LABEL = "scrapeplan/owner"
SUBJECT_ANNOTATION = "scrapeplan/subject"
# On the Service that a monitor selects. Its value is the monitor's name.
MONITOR_LABEL = "scrapeplan/monitor"
# The owner of objects that any stack may take: released ones, and those rendered with no stack.
UNCLAIMED = "unclaimed"

# Fixed field managers let a stack that has lost its state take its own fields back.
FIELD_MANAGER = "scrapeplan"
PATCH_FIELD_MANAGER = "scrapeplan-labels"
MANAGER_ANNOTATION = "pulumi.com/patchFieldManager"

# These steer Pulumi's provider. Forcing is what repairs a hand edit; the owner label has already
# said that we may write. Without skipAwait, a patch would wait for the Service's pods and a
# refresh would list them.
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


def owner_of(resource: Resource) -> str | None:
    return resource.labels.get(OWNER_LABEL)


def trimmed(body: Json) -> Json:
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
    return resource.annotations.get(SUBJECT_ANNOTATION, "")


def external_subject(resource: Resource) -> Ref | None:
    """Returns the spec or Istio entry that this object was generated for, if any."""
    spelling, _, name = marked_subject(resource).partition("/")
    kind = kinds.spelled(spelling)
    return Ref(kind, resource.ref.namespace, name) if kind in kinds.EXTERNAL else None
