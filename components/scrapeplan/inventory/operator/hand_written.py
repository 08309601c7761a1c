"""A hand-written monitor as its author has it, without what servers and tools have added."""

from typing import Any

from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import Json, Resource

_ADDED_ANNOTATIONS = frozenset(
    {
        "kubectl.kubernetes.io/last-applied-configuration",
        ownership.APPLIED_AS_ANNOTATION,
        ownership.REPAIR_ANNOTATION,
        ownership.SOURCE_ANNOTATION,
        ownership.SUBJECT_ANNOTATION,
    }
)
# Annotations with this prefix steer Pulumi's provider, so one team's could stall the run for all.
_PULUMI = "pulumi.com/"


def as_written(monitor: Resource) -> Resource:
    """Returns the monitor's name, labels, annotations and spec, with none of our marks."""
    labels = {k: v for k, v in monitor.labels.items() if k != ownership.OWNER_LABEL}
    annotations = {
        key: value
        for key, value in monitor.annotations.items()
        if key not in _ADDED_ANNOTATIONS and not key.startswith(_PULUMI)
    }
    kind, namespace, name = monitor.ref
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    identity = {"apiVersion": kinds.KINDS[kind].api_version, "kind": kind}
    body = identity | {"metadata": metadata, "spec": _without_nulls(monitor.spec)}
    return Resource(monitor.ref, body, monitor.origin)


def as_managed(monitor: Resource, source: str) -> Resource:
    """Returns the monitor as written, with the annotations that say which source applies it."""
    body = as_written(monitor).body
    marks = {
        ownership.APPLIED_AS_ANNOTATION: monitor.ref.qualified,
        ownership.SOURCE_ANNOTATION: source,
    }
    annotations = dict(sorted((body["metadata"]["annotations"] | marks).items()))
    metadata = body["metadata"] | {"annotations": annotations}
    return Resource(monitor.ref, body | {"metadata": metadata}, monitor.origin)


def is_kubectl(entry: Json) -> bool:
    """Returns whether Pulumi's provider takes over this entry of `managedFields` in an update.

    Models `fixCSAFieldManagers`. A create takes over nothing.
    """
    is_named = entry.get("manager", "").startswith(("kubectl", "before-first-apply"))
    return is_named and not entry.get("subresource")


def _without_nulls(value: Any) -> Any:
    """Returns the value without null fields, which the API server drops too."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
