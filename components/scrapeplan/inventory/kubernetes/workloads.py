"""What all workload kinds have in common: a pod template, a selector and perhaps a controller."""

from collections.abc import Callable
from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Ref, Resource, dig, parsed_once

# The kinds that run interchangeable replicas. A team may convert one of these into another.
_REPLICATED = ("CloneSet", "Deployment", "DeploymentConfig", "Rollout")


class ContainerPort(NamedTuple):
    number: int
    name: str
    container: str
    path: FieldPath


class Controller(NamedTuple):
    ref: Ref
    # Whether the controller is a built-in workload, whose template the controlled object copies.
    is_workload: bool
    # The controller's key in `kinds.CUSTOM_WORKLOADS`, if it is a custom workload.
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


def account(workload: Resource) -> Ref:
    """Returns the service account of a workload's pods."""
    spec = dig(template(workload), "spec")
    name = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    return Ref("ServiceAccount", workload.ref.namespace, str(name))


def is_custom(workload: Resource) -> bool:
    """Returns whether the workload is a custom resource, such as an Argo Rollout."""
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
    """Returns the ref with the kind Deployment, if its kind can replace a Deployment."""
    return ref._replace(kind="Deployment") if ref.kind in _REPLICATED else ref


def template_source(workload: Resource) -> Ref | None:
    """Returns the object from which a Rollout takes its pod template, if there is one."""
    given = dig(workload.spec, "workloadRef") if workload.ref.kind == "Rollout" else {}
    if not given.get("name"):
        return None
    return Ref(given.get("kind", ""), workload.ref.namespace, given["name"])


def is_scaled_to_zero(resource: Resource) -> bool:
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
    # An object caches one parsed view, and the other kinds need that slot for their own.
    if resource.ref.kind in ("Pod", "ReplicaSet"):
        return _cached_controller(resource)
    return _find_controller(resource)


def _find_controller(resource: Resource) -> Controller | None:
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


_cached_controller = parsed_once(_find_controller)


def custom_owner(resource: Resource, inventory: Inventory) -> Resource | None:
    """Returns the custom workload that controls an object, if the inventory has it."""
    owner = controller(resource)
    if owner is None or owner.custom_kind is None:
        return None
    workload = inventory.get(owner.ref._replace(kind=owner.custom_kind)) or inventory.get(owner.ref)
    return workload if workload and is_custom(workload) else None


def with_own_templates(
    inventory: Inventory, prefer: Callable[[Resource], bool] = lambda _: False
) -> list[Resource]:
    """Returns the workloads that define a pod template, without the copies that controllers make.

    A running custom workload is represented by its ReplicaSets or pods, so the right to read its
    kind changes nothing. It represents itself if it is a manifest, has none of those, or `prefer`
    picks it.
    """
    originals = [
        workload
        for workload in inventory.of_kind(*kinds.WORKLOADS)
        if not ((owner := controller(workload)) and owner.is_workload)
    ]
    custom = list(filter(is_custom, originals))
    if not custom:
        return originals
    owners = {
        workload.ref: parent.ref
        for workload in originals
        if (parent := custom_owner(workload, inventory))
    }
    running = set(owners.values())
    counted = {
        workload.ref
        for workload in custom
        if has_template(workload)
        and (workload.ref not in running or is_manifest(workload) or prefer(workload))
    }
    return [
        workload
        for workload in originals
        if (
            workload.ref in counted
            if is_custom(workload)
            else owners.get(workload.ref) not in counted
        )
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
