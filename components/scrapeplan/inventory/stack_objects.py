"""Tells from their labels and annotations which of a cluster's objects belong to a stack."""

from collections.abc import Callable, Collection

from scrapeplan.inventory import ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Labels, Ref, Resource, dig


def owned_by(
    cluster: Inventory,
    owner: str | None,
    earlier_owners: Collection[str | None] = (),
    in_state: Collection[Ref] = (),
) -> list[Resource]:
    """Returns the objects that belong to the stack with this owner label.

    An object labelled with one of the stack's earlier owners counts if Pulumi's state has it.
    """
    current_owner = owner or ownership.UNCLAIMED

    def is_ours(live: Resource) -> bool:
        label = ownership.owner_of(live)
        if not label:
            return False
        if label != current_owner and not (label in earlier_owners and live.ref in in_state):
            return False
        if _is_made_by_kubernetes(live, cluster) or ownership.is_copy(live):
            return False
        if live.ref not in in_state and _is_renamed_copy(live):
            return False
        # An imported monitor is nobody's yet, even to a command that has no stack.
        return ownership.is_generated(live) or label != ownership.UNCLAIMED

    return [live for live in cluster.of_kind(*ownership.WRITTEN_KINDS) if is_ours(live)]


def patched_by(
    cluster: Inventory,
    sources: Inventory,
    owner: str | None,
    manages_namespace: Callable[[str], bool],
    in_state: Collection[Ref] = (),
) -> list[Resource]:
    """Returns the Services whose label patch belongs to the stack with this owner label.

    A patch has no owner label. Unless Pulumi's state has the patch, the monitors that use it tell
    whose it is: all of them must be ours, or hand-written and among our sources.
    """

    def is_our_monitor(monitor: Resource) -> bool:
        label = ownership.owner_of(monitor)
        is_nobodys = label in (None, ownership.UNCLAIMED) and not ownership.is_generated(monitor)
        return monitor.ref in sources.objects if is_nobodys else label == owner

    def is_our_patch(service: Resource) -> bool:
        if service.ref in in_state:
            return True
        if not owner or not manages_namespace(service.ref.namespace):
            return False
        return all(map(is_our_monitor, monitors_using_patch(service, cluster)))

    services = cluster.of_kind("Service")
    return [service for service in services if is_patched(service) and is_our_patch(service)]


def is_patched(service: Resource) -> bool:
    """Returns whether any stack has patched the Service, even if the labels are gone since."""
    manager = dig(service.metadata, "annotations").get(ownership.MANAGER_ANNOTATION)
    return manager == ownership.PATCH_FIELD_MANAGER


def patched_labels(service: Resource) -> Labels:
    """Returns the labels that a patch of ours has put on a Service."""
    if not is_patched(service):
        return {}
    keys = (ownership.RANCHER_LABEL, ownership.MONITOR_LABEL)
    return {key: service.labels[key] for key in keys if key in service.labels}


def monitors_using_patch(service: Resource, inventory: Inventory) -> list[Resource]:
    """Returns the monitors that select a Service by a label that we put there."""
    labels = patched_labels(service).items()
    return [
        monitor
        for monitor in inventory.of_kind("ServiceMonitor", namespace=service.ref.namespace)
        if labels & selectors.equalities(monitor.spec.get("selector", {})).items()
    ]


def serving_monitor(own: Ref, cluster: Inventory) -> Resource | None:
    """Returns the monitor that serves a subject now: its `own`, or else a shared monitor."""
    service = cluster.get(own._replace(kind="Service")) if own.kind == "ServiceMonitor" else None
    shared = sharing.monitors_of(service, cluster) if service else []
    return cluster.get(own) or next(iter(shared), None)


def is_terminating(namespace: str, cluster: Inventory) -> bool:
    """Returns whether the namespace is being deleted, and all our objects in it with it."""
    live = cluster.get(Ref("Namespace", "", namespace))
    return live is not None and "deletionTimestamp" in live.metadata


def was_generated_for_pods(service: Resource) -> bool:
    """Returns whether we wrote a generated Service to select pods, and not for fixed addresses.

    A selector alone is no proof, since someone may have added it by hand.
    """
    return "selector" in service.spec and "publishNotReadyAddresses" in service.spec


def _is_made_by_kubernetes(resource: Resource, inventory: Inventory) -> bool:
    """Returns whether this is the Endpoints object that Kubernetes keeps for a Service.

    Such an object inherits the Service's owner label, but not its subject annotation.
    """
    if resource.ref.kind != "Endpoints" or ownership.marked_subject(resource):
        return False
    service = inventory.get(resource.ref._replace(kind="Service"))
    if service is None or not ownership.external_subject(service):
        return True
    return was_generated_for_pods(service)


def _is_renamed_copy(live: Resource) -> bool:
    """Returns whether an object is marked as generated, under a name that we never give."""
    if not ownership.is_generated(live):
        return False
    return not _may_be_named(live.ref.name, ownership.marked_subject(live))


def _may_be_named(name: str, mark: str) -> bool:
    """Returns whether we may give this name to an object whose subject annotation is `mark`."""
    if not ownership.GENERATED_NAME.fullmatch(name):
        return False
    kind, _, subject_name = mark.partition("/")
    if kind == sharing.GROUP.lower():
        return name == subject_name
    # A linked Service is named after its workload, and marked with the monitor that asked for it.
    if not mark or kind == "servicemonitor":
        return True
    return name.rpartition("-")[0] == ownership.name_prefix(subject_name)
