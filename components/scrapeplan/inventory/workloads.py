"""What all workload kinds have in common: a pod template, a selector and perhaps a controller."""

from collections.abc import Callable
from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Ref, Resource, dig, parsed_once

# The kinds that run a number of like pods. A team may change one of these into another.
_REPLICATED = ("CloneSet", "Deployment", "DeploymentConfig", "Rollout")


class ContainerPort(NamedTuple):
    number: int
    name: str
    container: str
    path: FieldPath


class Controller(NamedTuple):
    ref: Ref
    # Whether it is a built-in workload, of whose template this object is a copy.
    is_workload: bool
    # Its key in `kinds.CUSTOM_WORKLOADS`, if it has one.
    custom_kind: str | None = None


def template_path(kind: str) -> tuple[str, ...]:
    """Returns the path of a workload's pod template. A Pod is its own template."""
    if kind == "CronJob":
        return ("spec", "jobTemplate", "spec", "template")
    return () if kind == "Pod" else ("spec", "template")


def template(workload: Resource) -> Json:
    return dig(workload.body, *template_path(workload.ref.kind))


def pod_labels(workload: Resource) -> Labels:
    return dig(template(workload), "metadata", "labels")


def selector(workload: Resource) -> Json:
    """Returns a workload's selector as a label selector, or {} if it has none."""
    given: Json = workload.spec.get("selector", {})
    if workload.ref.kind in ("DeploymentConfig", "ReplicationController"):
        return {"matchLabels": dict(given or pod_labels(workload))}
    return given


def is_custom(workload: Resource) -> bool:
    return workload.body.get("kind") in kinds.CUSTOM_WORKLOADS


def has_template(workload: Resource) -> bool:
    """Returns False for a custom workload whose template is elsewhere, and was not found."""
    return not is_custom(workload) or bool(pod_labels(workload))


def is_manifest(resource: Resource) -> bool:
    """Returns whether an object is from a file, and not from a cluster or an export of one."""
    return resource.origin is not None and "uid" not in resource.metadata


def as_written(ref: Ref) -> Ref:
    """Returns a workload's ref with the kind that its manifest and its pods give it."""
    custom = kinds.CUSTOM_WORKLOADS.get(ref.kind)
    return ref._replace(kind=custom.written) if custom and custom.written else ref


def as_deployment(ref: Ref) -> Ref:
    """Returns the same ref for a Deployment and for a namesake that it may be converted to."""
    return ref._replace(kind="Deployment") if ref.kind in _REPLICATED else ref


def referenced_by(workload: Resource) -> Ref | None:
    """Returns the object from which a Rollout takes its pod template, if there is one."""
    given = dig(workload.spec, "workloadRef") if workload.ref.kind == "Rollout" else {}
    if not given.get("name"):
        return None
    return Ref(given.get("kind", ""), workload.ref.namespace, given["name"])


def is_off(resource: Resource) -> bool:
    """Returns whether a workload or a server is scaled to zero."""
    replicas: object = resource.spec.get("replicas")
    return replicas == 0


def tcp_ports(workload: Resource) -> list[ContainerPort]:
    """Returns the TCP ports that containers and native sidecars declare."""
    base = (*template_path(workload.ref.kind), "spec")
    return [
        ContainerPort(
            port["containerPort"],
            port.get("name", ""),
            container.get("name", ""),
            (*base, group, i, "ports", j),
        )
        for group in ("containers", "initContainers")
        for i, container in enumerate(dig(template(workload), "spec").get(group, ()))
        if group == "containers" or container.get("restartPolicy") == "Always"
        for j, port in enumerate(container.get("ports", ()))
        if port.get("protocol", "TCP") == "TCP"
    ]


def controller(resource: Resource) -> Controller | None:
    """Returns an object's controller. A custom workload has none: objects are named after it."""
    if "ownerReferences" not in resource.body["metadata"]:
        return None
    # Other kinds keep a view of their own on the object.
    return (_kept_controller if resource.ref.kind in ("Pod", "ReplicaSet") else _controller)(
        resource
    )


def _controller(resource: Resource) -> Controller | None:
    if is_custom(resource):
        return None
    for owner in resource.metadata.get("ownerReferences", ()):
        # A static pod names its Node as controller, yet stands alone.
        if owner.get("controller") and owner["kind"] != "Node":
            kind = owner["kind"]
            api_version = owner.get("apiVersion", "")
            ref = Ref(kind, resource.ref.namespace, owner["name"])
            if kind in kinds.BUILT_IN_WORKLOADS and not kinds.is_custom(api_version):
                return Controller(ref, True)
            name = kinds.name_of(api_version, kind)
            return Controller(ref, False, name if name in kinds.CUSTOM_WORKLOADS else None)
    return None


_kept_controller = parsed_once(_controller)


def custom_owner(resource: Resource, inventory: Inventory) -> Resource | None:
    """Returns the custom workload that controls an object, if the inventory has it."""
    owner = controller(resource)
    if owner is None or owner.custom_kind is None:
        return None
    found = inventory.get(owner.ref._replace(kind=owner.custom_kind)) or inventory.get(owner.ref)
    return found if found and is_custom(found) else None


def with_own_templates(
    inventory: Inventory, prefer: Callable[[Resource], bool] = lambda _: False
) -> list[Resource]:
    """Returns the workloads whose pod templates count, which leaves out their copies.

    For a custom workload that runs, those are its ReplicaSets or pods, so the right to read its
    kind changes nothing. It counts itself if it is a manifest, has none of those or is preferred.
    """
    every = [
        each
        for each in inventory.of_kind(*kinds.WORKLOADS)
        if not ((owner := controller(each)) and owner.is_workload)
    ]
    if not (custom := list(filter(is_custom, every))):
        return every
    owners = {each.ref: found.ref for each in every if (found := custom_owner(each, inventory))}
    running = set(owners.values())
    counted = {
        each.ref
        for each in custom
        if has_template(each) and (each.ref not in running or is_manifest(each) or prefer(each))
    }
    return [
        each
        for each in every
        if (each.ref in counted if is_custom(each) else owners.get(each.ref) not in counted)
    ]


def top_owner(resource: Resource, inventory: Inventory) -> Ref:
    """Returns the topmost controller: a pod's Deployment, CronJob or custom resource."""
    seen = {resource.ref}
    while (owner := controller(resource)) and owner.ref not in seen:
        parent = inventory.get(owner.ref) if owner.is_workload else None
        if parent is None:
            if custom := custom_owner(resource, inventory):
                return custom.ref
            return _deployment_named_by(resource, owner.ref) or owner.ref
        seen.add(owner.ref)
        resource = parent
    return resource.ref


def _deployment_named_by(pod: Resource, owner: Ref) -> Ref | None:
    """Returns the Deployment that a ReplicaSet is named after, for inputs that lack ReplicaSets."""
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return Ref("Deployment", owner.namespace, owner.name.removesuffix(suffix))
    return None
