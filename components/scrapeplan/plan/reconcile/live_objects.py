"""Reads a live object back into the form that we plan, and detects edits made by hand."""

from typing import Any

from scrapeplan.inventory import kinds, ownership, sharing, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import injection
from scrapeplan.inventory.operator import hand_written
from scrapeplan.inventory.resources import Json, Resource, dig
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.records import StackState
from scrapeplan.settings import Settings

REPAIR_ANNOTATION = ownership.REPAIR_ANNOTATION
MANAGER_ANNOTATION = ownership.MANAGER_ANNOTATION

_SERVICE_FIELDS = ("clusterIP", "publishNotReadyAddresses", "selector", "ports")
# On a Service with no selector these are ours. On any other, the API server chooses them.
_FAMILY_FIELDS = ("ipFamilies", "ipFamilyPolicy")
# What the operator's CRDs fill in, by the name of the field that holds it.
_DEFAULTS = {
    "prober": {"path": "/probe"},
    "metricRelabelings": {"action": "replace"},
    "relabelingConfigs": {"action": "replace"},
    "relabelings": {"action": "replace"},
}


def implied_state(cluster: Inventory, sources: Inventory, settings: Settings) -> StackState:
    """Returns the Pulumi state that a stack has after a complete run: all its live objects."""
    ours = stack_objects.owned_by(cluster, settings.owner)
    patched = stack_objects.patched_by(cluster, sources, settings.owner, settings.manages)
    return StackState(
        frozenset(live.ref for live in ours), frozenset(service.ref for service in patched)
    )


def as_planned(live: Resource) -> Resource:
    """Returns a live object without what the API server and Pulumi's provider added.

    Planning the result changes nothing in the cluster.
    """
    if ownership.is_hand_written(live):
        source = ownership.managed_from(live)
        kept = hand_written.as_managed(live, source) if source else hand_written.as_written(live)
        return drafts.with_labels(kept, live.labels)
    known = (injection.EXPORT_TO, ownership.READ_FROM_ANNOTATION)
    marks = {
        key: value
        for key, value in live.annotations.items()
        if key in known or sharing.monitor_in_key(key)
    }
    marks[ownership.SUBJECT_ANNOTATION] = ownership.marked_subject(live)
    metadata = {
        "name": live.ref.name,
        "namespace": live.ref.namespace,
        "labels": dict(sorted(live.labels.items())),
        "annotations": dict(sorted(marks.items())),
    }
    identity = {"apiVersion": kinds.KINDS[live.ref.kind].api_version, "kind": live.ref.kind}
    content = {kinds.content_field(live.ref.kind): _content(live)}
    return Resource(live.ref, identity | {"metadata": metadata} | content, live.origin)


def as_stored(value: Any, field: str = "") -> Any:
    """Returns the value with the API server's defaults, and its ports in one order."""
    if isinstance(value, dict):
        # A reference to a key of a Secret or a ConfigMap.
        is_reference = "key" in value and value.keys() <= {"key", "name", "optional"}
        defaults = {"name": ""} if is_reference else _DEFAULTS.get(field, {})
        return defaults | {key: as_stored(child, key) for key, child in value.items()}
    if not isinstance(value, list):
        return value
    items = [as_stored(item, field) for item in value]
    is_ports = field == "ports" and all(isinstance(item, dict) for item in items)
    return sorted(items, key=lambda port: str(sorted(port.items()))) if is_ports else items


def repair_mark(planned: Resource, live: Resource) -> str | None:
    """Returns an annotation value that changes with each edit by someone else, or None.

    Pulumi's refresh sees only the fields that we declare, so a field that was added by hand would
    stay for good. A changed annotation makes Pulumi apply the whole object again.
    """
    if ownership.is_hand_written(planned):
        return _managed_repair_mark(planned, live)
    field = kinds.content_field(live.ref.kind)
    is_edited = any(
        entry.get("manager") != ownership.FIELD_MANAGER
        and f"f:{field}" in entry.get("fieldsV1", ())
        for entry in live.metadata.get("managedFields", ())
    )
    if (is_edited and _content(live) != planned.body[field]) or _has_added_marks(planned, live):
        return str(live.metadata.get("generation") or live.metadata.get("resourceVersion"))
    return live.annotations.get(REPAIR_ANNOTATION)


def _managed_repair_mark(planned: Resource, live: Resource) -> str | None:
    """Returns the `repair_mark` of a managed monitor.

    Here a label added by hand counts as an edit too, and so does a field that kubectl set before
    the monitor was managed.
    """
    current = as_planned(live)
    differs = (
        as_stored(current.spec) != as_stored(planned.spec)
        or not current.labels.keys() <= planned.labels.keys()
        or not current.annotations.keys() <= planned.annotations.keys()
    )
    # An update takes all of kubectl's fields over, so this does not repeat.
    if differs and any(map(hand_written.is_kubectl, live.metadata.get("managedFields", ()))):
        return str(live.metadata.get("resourceVersion"))
    others = (
        entry
        for entry in live.metadata.get("managedFields", ())
        if entry.get("manager") != ownership.FIELD_MANAGER and "f:spec" in entry.get("fieldsV1", ())
    )
    if any(others) and as_stored(current.spec) != as_stored(planned.spec):
        return str(live.metadata.get("generation"))
    return live.annotations.get(REPAIR_ANNOTATION)


def _has_added_marks(planned: Resource, live: Resource) -> bool:
    """Returns whether someone else has added an annotation that a shared monitor would read."""
    written = (
        key.removeprefix("f:")
        for entry in live.metadata.get("managedFields", ())
        if entry.get("manager") != ownership.FIELD_MANAGER
        for key in dig(entry, "fieldsV1", "f:metadata", "f:annotations")
    )
    return any(sharing.monitor_in_key(key) and key not in planned.annotations for key in written)


def _content(live: Resource) -> Json | list[Json]:
    """Returns the live object's spec or subsets. For a Service, only the fields that we write."""
    if live.ref.kind == "Endpoints":
        return list(live.body.get("subsets", ()))
    if live.ref.kind != "Service":
        return live.spec
    has_family = ownership.external_subject(live) and not stack_objects.was_generated_for_pods(live)
    fields = (*_SERVICE_FIELDS, *(_FAMILY_FIELDS if has_family else ()))
    return {field: live.spec[field] for field in fields if field in live.spec}
