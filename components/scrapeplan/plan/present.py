"""Our objects as a cluster has them."""

from collections.abc import Collection

from scrapeplan.intents import links
from scrapeplan.inventory import kinds, ownership, selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Resource

REPAIR_ANNOTATION = "scrapeplan/repaired"
MANAGER_ANNOTATION = "pulumi.com/patchFieldManager"

_SERVICE_FIELDS = ("clusterIP", "publishNotReadyAddresses", "selector", "ports")


def owned_by(owners: Collection[str | None], inventory: Inventory) -> list[Resource]:
    generated = inventory.of_kind(*ownership.GENERATED_KINDS)
    return [each for each in generated if (owner := ownership.owner_of(each)) and owner in owners]


def as_planned(live: Resource) -> Resource:
    """A live object without what the server and the provider added, so planning it is no change."""
    metadata = {
        "name": live.ref.name,
        "namespace": live.ref.namespace,
        "labels": dict(sorted(live.labels.items())),
        "annotations": {ownership.SUBJECT_ANNOTATION: ownership.marked_subject(live)},
    }
    identity = {"apiVersion": kinds.KINDS[live.ref.kind].api_version, "kind": live.ref.kind}
    return Resource(live.ref, identity | {"metadata": metadata, "spec": _spec(live)}, live.origin)


def patched_labels(service: Resource) -> Labels:
    """The labels that a patch of ours has put on a Service."""
    if service.annotations.get(MANAGER_ANNOTATION) != ownership.PATCH_FIELD_MANAGER:
        return {}
    keys = (links.LABEL, ownership.MONITOR_LABEL)
    return {key: service.labels[key] for key in keys if key in service.labels}


def relying_on_patch(service: Resource, inventory: Inventory) -> list[Resource]:
    """The monitors that select a Service by a label that we put there.

    A patch has no owner of its own, so these are the only sign of whose it is.
    """
    labels = patched_labels(service).items()
    return [
        monitor
        for monitor in inventory.of_kind("ServiceMonitor", namespace=service.ref.namespace)
        if labels & selectors.equalities(monitor.spec.get("selector", {})).items()
    ]


def repair_mark(planned: Resource, live: Resource) -> str | None:
    """A value to annotate the object with, which changes when someone else edits its spec.

    Pulumi's refresh sees only the fields that we declare, so a field that was added by hand
    would stay for good. A changed annotation makes Pulumi apply the whole object again.
    """
    is_edited = any(
        entry.get("manager") != ownership.FIELD_MANAGER and "f:spec" in entry.get("fieldsV1", ())
        for entry in live.metadata.get("managedFields", ())
    )
    if is_edited and _spec(live) != planned.spec:
        return str(live.metadata.get("generation") or live.metadata.get("resourceVersion"))
    return live.annotations.get(REPAIR_ANNOTATION)


def _spec(live: Resource) -> Json:
    if live.ref.kind != "Service":
        return live.spec
    return {field: live.spec[field] for field in _SERVICE_FIELDS if field in live.spec}
