"""The labels that Kubernetes discovery gives to each kind of object. None of them is empty."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory.resources import Json, Labels, Resource, as_text, dig

PREFIX = "__meta_kubernetes_"
NAMESPACE = f"{PREFIX}namespace"


class Container(NamedTuple):
    fields: Json
    is_init: bool

    @property
    def ports(self) -> list[Json]:
        ports: list[Json] = self.fields.get("ports", [])
        return ports


@cache
def names(role: str, group: str, key: str) -> tuple[str, str]:
    """Returns the two meta labels of a label or annotation: for its value, and its presence."""
    return (
        f"{PREFIX}{role}_{group}_{sanitised(key)}",
        f"{PREFIX}{role}_{group}present_{sanitised(key)}",
    )


def of_object(role: str, metadata: Json) -> dict[str, str]:
    """Returns the meta labels of a name, labels and annotations. See `addObjectMetaLabels`."""
    labels = {_field_names(role, "name")[0]: metadata["name"]} if metadata.get("name") else {}
    for group, field in (("label", "labels"), ("annotation", "annotations")):
        # Where two keys sanitise alike, Prometheus picks either. Sorting keeps our pick stable.
        for key, value in sorted(metadata.get(field, {}).items()):
            name, present = names(role, group, key)
            labels[present] = "true"
            if text := value if type(value) is str else as_text(value):
                labels[name] = text
    return labels


def of_fields(role: str, **fields: object) -> dict[str, str]:
    """Returns a meta label for each field that is neither None nor empty."""
    return {
        name: value if type(value) is str else str(value).lower()
        for name, value in zip(_field_names(role, *fields), fields.values(), strict=True)
        if value is not None and value != ""
    }


def of_service(service: Resource) -> Labels:
    """Returns a Service's meta labels, as Prometheus's `serviceLabels` does."""
    return {NAMESPACE: service.ref.namespace} | of_object("service", service.metadata)


def of_pod(pod: Resource) -> Labels:
    """Returns a pod's meta labels, as Prometheus's `podLabels` does."""
    status, metadata = dig(pod.body, "status"), pod.metadata
    owners = metadata.get("ownerReferences", ())
    controller: Json = next((owner for owner in owners if owner.get("controller")), {})
    facts = of_fields(
        "pod",
        ip=status.get("podIP"),
        ready=readiness(pod),
        phase=status.get("phase"),
        node_name=pod.spec.get("nodeName"),
        host_ip=status.get("hostIP"),
        uid=metadata.get("uid"),
        controller_kind=controller.get("kind"),
        controller_name=controller.get("name"),
    )
    return {NAMESPACE: pod.ref.namespace, **of_object("pod", metadata), **facts}


def of_container(container: Container, port: Json | None, protocol: str | None = None) -> Labels:
    """Returns the meta labels of a container and port. `protocol` overrides the port's."""
    name, image = container.fields.get("name"), container.fields.get("image")
    if port is None:
        return of_fields("pod_container", name=name, image=image, init=container.is_init)
    protocol = protocol or port.get("protocol", "TCP")
    number = port["containerPort"]
    return _of_port(name, image, container.is_init, port.get("name"), number, protocol)


def readiness(pod: Resource) -> str:
    """Returns "true", "false" or "unknown", as Prometheus's `podReady` does."""
    for condition in dig(pod.body, "status").get("conditions", ()):
        if condition["type"] == "Ready":
            return str(condition["status"]).lower()
    return "unknown"


def containers(pod: Resource, with_init: bool = True) -> Iterator[Container]:
    for fields in pod.spec.get("containers", ()):
        yield Container(fields, is_init=False)
    for fields in pod.spec.get("initContainers", ()) if with_init else ():
        yield Container(fields, is_init=True)


@cache
def _of_port(
    name: str | None, image: str | None, init: bool, port: str | None, number: int, protocol: str
) -> Labels:
    """Returns a container port's meta labels. They are cached, since replicas share them."""
    ports = {"port_name": port, "port_number": number, "port_protocol": protocol}
    return of_fields("pod_container", name=name, image=image, init=init, **ports)


@cache
def _field_names(role: str, *fields: str) -> list[str]:
    return [f"{PREFIX}{role}_{field}" for field in fields]
