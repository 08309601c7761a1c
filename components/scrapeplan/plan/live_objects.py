"""Our objects as a cluster has them."""

from collections.abc import Collection

from scrapeplan.intents import links
from scrapeplan.inventory import kinds, ownership, selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Resource

REPAIR_ANNOTATION = "scrapeplan/repaired"
MANAGER_ANNOTATION = "pulumi.com/patchFieldManager"

_SERVICE_FIELDS = ("clusterIP", "publishNotReadyAddresses", "selector", "ports")
# On a Service with no selector these are ours. On any other, the API server chooses them.
_FAMILY_FIELDS = ("ipFamilies", "ipFamilyPolicy")


def owned_by(owners: Collection[str | None], inventory: Inventory) -> list[Resource]:
    return [
        each
        for each in inventory.of_kind(*ownership.GENERATED_KINDS, *ownership.EXTERNAL_KINDS)
        if (owner := ownership.owner_of(each))
        and owner in owners
        and not _is_inherited(each, inventory)
    ]


def _is_inherited(resource: Resource, inventory: Inventory) -> bool:
    """The Endpoints that Kubernetes makes for a Service get its labels, but not its annotations."""
    if resource.ref.kind != "Endpoints" or ownership.marked_subject(resource):
        return False
    service = inventory.get(resource.ref._replace(kind="Service"))
    return service is None or not ownership.external_subject(service) or _follows_pods(service)


def _follows_pods(service: Resource) -> bool:
    """A selector alone is no proof: someone may have added it by hand."""
    return "selector" in service.spec and "publishNotReadyAddresses" in service.spec


def as_planned(live: Resource) -> Resource:
    """A live object without what the server and the provider added, so planning it is no change."""
    metadata = {
        "name": live.ref.name,
        "namespace": live.ref.namespace,
        "labels": dict(sorted(live.labels.items())),
        "annotations": {ownership.SUBJECT_ANNOTATION: ownership.marked_subject(live)},
    }
    identity = {"apiVersion": kinds.KINDS[live.ref.kind].api_version, "kind": live.ref.kind}
    content = {kinds.content_field(live.ref.kind): _content(live)}
    return Resource(live.ref, identity | {"metadata": metadata} | content, live.origin)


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
    field = kinds.content_field(live.ref.kind)
    is_edited = any(
        entry.get("manager") != ownership.FIELD_MANAGER
        and f"f:{field}" in entry.get("fieldsV1", ())
        for entry in live.metadata.get("managedFields", ())
    )
    if is_edited and _content(live) != planned.body[field]:
        return str(live.metadata.get("generation") or live.metadata.get("resourceVersion"))
    return live.annotations.get(REPAIR_ANNOTATION)


def _content(live: Resource) -> Json | list[Json]:
    if live.ref.kind == "Endpoints":
        return list(live.body.get("subsets", ()))
    if live.ref.kind != "Service":
        return live.spec
    has_family = ownership.external_subject(live) and not _follows_pods(live)
    fields = (*_SERVICE_FIELDS, *(_FAMILY_FIELDS if has_family else ()))
    return {field: live.spec[field] for field in fields if field in live.spec}
