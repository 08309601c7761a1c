"""Our objects as a cluster has them."""

from typing import Any

from scrapeplan.intents import links
from scrapeplan.inventory import hand_written, istio, kinds, ownership, selectors, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, dig
from scrapeplan.plan import drafts, names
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
    **{f: {"action": "replace"} for f in ("metricRelabelings", "relabelingConfigs", "relabelings")},
}


def ours(cluster: Inventory, settings: Settings, state: StackState) -> list[Resource]:
    """Returns the stack's objects, with those that it wrote under an earlier owner."""
    current = settings.owner or ownership.UNCLAIMED
    earlier = {state.owner, *state.former_owners}
    return [
        each
        for each in cluster.of_kind(*ownership.WRITTEN_KINDS)
        if (owner := ownership.owner_of(each))
        and (owner == current or (owner in earlier and each.ref in state.objects))
        and not _is_inherited(each, cluster)
        and not ownership.is_copy(each)
        and (each.ref in state.objects or not _is_renamed_copy(each))
        # An imported monitor is nobody's yet, even to a command that has no stack.
        and (ownership.is_generated(each) or owner != ownership.UNCLAIMED)
    ]


def patched_by_us(
    cluster: Inventory, sources: Inventory, settings: Settings, state: StackState
) -> list[Resource]:
    """Returns the Services whose label patch is this stack's.

    A patch has no owner label. Unless the state has it, the monitors that rely on it tell whose it
    is: each must be ours, or hand-written and among our sources.
    """

    def is_ours(monitor: Resource) -> bool:
        owner = ownership.owner_of(monitor)
        is_nobodys = owner in (None, ownership.UNCLAIMED) and not ownership.is_generated(monitor)
        return monitor.ref in sources.objects if is_nobodys else owner == settings.owner

    return [
        service
        for service in cluster.of_kind("Service")
        if is_patched(service)
        and (
            service.ref in state.patches
            or (
                settings.owner
                and settings.manages(service.ref.namespace)
                and all(map(is_ours, relying_on_patch(service, cluster)))
            )
        )
    ]


def implied_state(cluster: Inventory, sources: Inventory, settings: Settings) -> StackState:
    """Returns the state of a stack whose last run was whole: all in the cluster that is ours."""
    unknown = StackState()
    return StackState(
        frozenset(each.ref for each in ours(cluster, settings, unknown)),
        frozenset(each.ref for each in patched_by_us(cluster, sources, settings, unknown)),
    )


def monitor_now(own: Ref, cluster: Inventory) -> Resource | None:
    """Returns the monitor that serves a subject now: the one of this name, or a shared one."""
    service = cluster.get(own._replace(kind="Service")) if own.kind == "ServiceMonitor" else None
    shared = sharing.monitors_of(service, cluster) if service else []
    return cluster.get(own) or next(iter(shared), None)


def is_going(namespace: str, cluster: Inventory) -> bool:
    found = cluster.get(Ref("Namespace", "", namespace))
    return found is not None and "deletionTimestamp" in found.metadata


def is_patched(service: Resource) -> bool:
    """Returns whether any stack has patched the Service, even if the labels are gone since."""
    manager = dig(service.metadata, "annotations").get(MANAGER_ANNOTATION)
    return manager == ownership.PATCH_FIELD_MANAGER


def _is_renamed_copy(live: Resource) -> bool:
    """Returns whether an object is marked as generated, under a name that we never give."""
    if not ownership.is_generated(live):
        return False
    return not names.is_generated_for(ownership.marked_subject(live), live.ref.name)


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
    if ownership.is_hand_written(live):
        source = ownership.managed_from(live)
        kept = hand_written.as_managed(live, source) if source else hand_written.as_written(live)
        return drafts.with_labels(kept, live.labels)
    known = (istio.EXPORT_TO, ownership.READ_FROM_ANNOTATION)
    marks = {k: v for k, v in live.annotations.items() if k in known or sharing.monitor_in(k)}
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
        return defaults | {key: as_stored(each, key) for key, each in value.items()}
    if not isinstance(value, list):
        return value
    items = [as_stored(each, field) for each in value]
    is_ports = field == "ports" and all(isinstance(each, dict) for each in items)
    return sorted(items, key=lambda each: str(sorted(each.items()))) if is_ports else items


def patched_labels(service: Resource) -> Labels:
    """The labels that a patch of ours has put on a Service."""
    if not is_patched(service):
        return {}
    keys = (links.LABEL, ownership.MONITOR_LABEL)
    return {key: service.labels[key] for key in keys if key in service.labels}


def relying_on_patch(service: Resource, inventory: Inventory) -> list[Resource]:
    """Returns the monitors that select a Service by a label that we put there."""
    labels = patched_labels(service).items()
    return [
        monitor
        for monitor in inventory.of_kind("ServiceMonitor", namespace=service.ref.namespace)
        if labels & selectors.equalities(monitor.spec.get("selector", {})).items()
    ]


def repair_mark(planned: Resource, live: Resource) -> str | None:
    """A value to annotate the object with, which changes with each edit by someone else.

    Pulumi's refresh sees only the fields that we declare, so a field that was added by hand
    would stay for good. A changed annotation makes Pulumi apply the whole object again.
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
    """A label added by hand counts too, and so does a field that kubectl had before we came."""
    now = as_planned(live)
    differs = (
        as_stored(now.spec) != as_stored(planned.spec)
        or not now.labels.keys() <= planned.labels.keys()
        or not now.annotations.keys() <= planned.annotations.keys()
    )
    # An update takes all of kubectl's fields over, so this does not repeat.
    if differs and any(map(hand_written.is_kubectl, live.metadata.get("managedFields", ()))):
        return str(live.metadata.get("resourceVersion"))
    others = (
        entry
        for entry in live.metadata.get("managedFields", ())
        if entry.get("manager") != ownership.FIELD_MANAGER and "f:spec" in entry.get("fieldsV1", ())
    )
    if any(others) and as_stored(now.spec) != as_stored(planned.spec):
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
    return any(sharing.monitor_in(key) and key not in planned.annotations for key in written)


def _content(live: Resource) -> Json | list[Json]:
    if live.ref.kind == "Endpoints":
        return list(live.body.get("subsets", ()))
    if live.ref.kind != "Service":
        return live.spec
    has_family = ownership.external_subject(live) and not _follows_pods(live)
    fields = (*_SERVICE_FIELDS, *(_FAMILY_FIELDS if has_family else ()))
    return {field: live.spec[field] for field in fields if field in live.spec}
