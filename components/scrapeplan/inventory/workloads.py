"""What all workload kinds have in common: a pod template, a selector and perhaps a controller."""

from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Ref, Resource, dig


class ContainerPort(NamedTuple):
    number: int
    name: str
    container: str
    path: FieldPath


class Controller(NamedTuple):
    ref: Ref
    is_workload: bool


def template_path(kind: str) -> tuple[str, ...]:
    """Returns the path of a workload's pod template. A Pod is its own template."""
    if kind == "CronJob":
        return ("spec", "jobTemplate", "spec", "template")
    return () if kind == "Pod" else ("spec", "template")


def template(workload: Resource) -> Json:
    return dig(workload.body, *template_path(workload.ref.kind))


def pod_labels(workload: Resource) -> Labels:
    return dig(template(workload), "metadata", "labels")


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
    for owner in resource.metadata.get("ownerReferences", ()):
        # A static pod names its Node as controller, yet stands alone.
        if owner.get("controller") and owner["kind"] != "Node":
            kind = owner["kind"]
            api_version = owner.get("apiVersion", "")
            is_workload = kind in kinds.WORKLOADS and not kinds.is_custom(api_version)
            return Controller(Ref(kind, resource.ref.namespace, owner["name"]), is_workload)
    return None


def top_owner(resource: Resource, inventory: Inventory) -> Ref:
    """Returns the topmost controller: a pod's Deployment, CronJob or custom resource."""
    seen = {resource.ref}
    while (owner := controller(resource)) and owner.ref not in seen:
        parent = inventory.get(owner.ref) if owner.is_workload else None
        if parent is None:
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
