"""What is behind a Service, in one form: read from Endpoints or slices, or derived from pods."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from scrapeplan.inventory.resources import Json, Ref, Resource, dig
from scrapeplan.targets.prometheus import meta_labels

SERVICE_NAME_LABEL = "kubernetes.io/service-name"
MANAGED_BY_LABEL = "endpointslice.kubernetes.io/managed-by"
_SLICE_CONTROLLER = "endpointslice-controller.k8s.io"
_MIRRORING_CONTROLLER = "endpointslicemirroring-controller.k8s.io"
_SKIP_MIRROR_LABEL = "endpointslice.kubernetes.io/skip-mirror"


class EndpointPort(NamedTuple):
    name: str
    number: int | None
    protocol: str
    app_protocol: str | None


class Backend(NamedTuple):
    address: str
    ports: Sequence[EndpointPort]
    target: Ref | None
    node: str | None
    hostname: str | None
    ready: bool | None
    serving: bool | None = None
    terminating: bool | None = None
    zone: str | None = None


class EndpointGroup(NamedTuple):
    """One Endpoints or EndpointSlice object. A slice that we derive has no name."""

    metadata: Json
    backends: Sequence[Backend]
    address_type: str = ""


def read(resource: Resource) -> EndpointGroup:
    """Returns the addresses and ports in an Endpoints or EndpointSlice object."""
    if resource.ref.kind == "Endpoints":
        return EndpointGroup(resource.metadata, list(_endpoints_backends(resource)))
    address_type = resource.body.get("addressType", "")
    return EndpointGroup(resource.metadata, list(_slice_backends(resource)), address_type)


def families(service: Resource) -> Sequence[str | None]:
    """Returns a Service's IP families, the primary first. None stands for the cluster's own."""
    given = service.spec.get("ipFamilies", ())
    if service.spec.get("ipFamilyPolicy") == "RequireDualStack":
        return list(dict.fromkeys([*given, "IPv4", "IPv6"]))
    return given or [None]


def derived(service: Resource, pods: Iterable[Resource], zones: Mapping[str, str]) -> list[Backend]:
    """Returns what the EndpointSlice controller would list, in each of the Service's families."""
    always_ready = service.spec.get("publishNotReadyAddresses", False)
    served = families(service)
    wanted = service.spec.get("ports", ())
    backends = []
    for pod in pods:
        status = dig(pod.body, "status")
        addresses = dict.fromkeys(filter(None, (_pod_ip(status, family) for family in served)))
        if not addresses or status.get("phase") in ("Succeeded", "Failed"):
            continue
        ports = [
            port for service_port in wanted if (port := _resolve_target_port(service_port, pod))
        ]
        serving = meta_labels.readiness(pod) == "true"
        terminating = "deletionTimestamp" in pod.metadata
        ready = always_ready or (serving and not terminating)
        named = pod.spec.get("subdomain") == service.ref.name
        hostname = pod.spec.get("hostname") if named else None
        node = pod.spec.get("nodeName")
        state = ready, serving, terminating
        zone = zones.get(node or "")
        backends += [Backend(ip, ports, pod.ref, node, hostname, *state, zone) for ip in addresses]
    return backends


def as_endpoints(service: Resource, backends: Iterable[Backend]) -> list[EndpointGroup]:
    """Returns the Endpoints that go with a Service's slices: one family, no terminating pods."""
    keeps_all = service.spec.get("publishNotReadyAddresses", False)
    family = families(service)[0]
    kept = [
        backend._replace(ready=True) if backend.ready is None else backend
        for backend in backends
        if (keeps_all or not backend.terminating) and family in (None, _family(backend.address))
    ]
    labels = _inherited_labels(service) | {
        "endpoints.kubernetes.io/managed-by": "endpoint-controller"
    }
    return [EndpointGroup({"name": service.ref.name, "labels": labels}, kept)]


def as_slices(service: Resource, backends: Sequence[Backend]) -> list[EndpointGroup]:
    """Returns the EndpointSlices that Kubernetes would make for a Service with these backends."""
    return _slices_by_family(
        service, _inherited_labels(service) | {MANAGED_BY_LABEL: _SLICE_CONTROLLER}, backends
    )


def mirrored(service: Resource, endpoints: Resource) -> list[EndpointGroup]:
    """Returns the slices that Kubernetes mirrors from hand-written Endpoints."""
    if endpoints.labels.get(_SKIP_MIRROR_LABEL) == "true":
        return []
    labels = {**endpoints.labels, MANAGED_BY_LABEL: _MIRRORING_CONTROLLER}
    return _slices_by_family(service, labels, read(endpoints).backends)


def is_mirror(endpoint_slice: Resource) -> bool:
    """Returns whether Kubernetes has mirrored this slice from hand-written Endpoints."""
    return endpoint_slice.labels.get(MANAGED_BY_LABEL) == _MIRRORING_CONTROLLER


def _slices_by_family(
    service: Resource, labels: Json, backends: Sequence[Backend]
) -> list[EndpointGroup]:
    metadata = {"labels": labels | {SERVICE_NAME_LABEL: service.ref.name}}
    return [
        EndpointGroup(metadata, members, family)
        for family in ("IPv4", "IPv6")
        if (members := [backend for backend in backends if _family(backend.address) == family])
    ]


def _inherited_labels(service: Resource) -> Json:
    """Returns the labels that a Service passes on to its Endpoints and slices."""
    headless = service.spec.get("clusterIP") == "None"
    return {**service.labels, **({"service.kubernetes.io/headless": ""} if headless else {})}


def _family(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def _pod_ip(status: Json, family: str | None) -> str | None:
    if family and (ips := status.get("podIPs")):
        return next((entry["ip"] for entry in ips if _family(entry["ip"]) == family), None)
    return status.get("podIP")


def _resolve_target_port(port: Json, pod: Resource) -> EndpointPort | None:
    """Returns a Service's port with its number on the pod, or None if the pod lacks that name."""
    protocol, target = port.get("protocol", "TCP"), port.get("targetPort") or port["port"]
    if isinstance(target, str):
        declared = (
            container_port["containerPort"]
            for container in meta_labels.containers(pod)
            if not container.is_init or container.fields.get("restartPolicy") == "Always"
            for container_port in container.ports
            if (container_port.get("name"), container_port.get("protocol", "TCP"))
            == (target, protocol)
        )
        target = next(declared, None)
    return (
        EndpointPort(port.get("name", ""), target, protocol, port.get("appProtocol"))
        if target
        else None
    )


def _endpoints_backends(endpoints: Resource) -> Iterator[Backend]:
    for subset in endpoints.body.get("subsets", ()):
        ports = _ports(subset)
        for field, ready in (("addresses", True), ("notReadyAddresses", False)):
            for address in subset.get(field, ()):
                yield Backend(address["ip"], ports, *_target_node_and_hostname(address), ready)


def _slice_backends(endpoint_slice: Resource) -> Iterator[Backend]:
    ports = _ports(endpoint_slice.body)
    for endpoint in endpoint_slice.body.get("endpoints", ()):
        state = endpoint.get("conditions", {}).get
        ready, serving, terminating = state("ready"), state("serving"), state("terminating")
        zone = endpoint.get("zone")
        for address in endpoint["addresses"]:
            yield Backend(
                address,
                ports,
                *_target_node_and_hostname(endpoint),
                ready,
                serving,
                terminating,
                zone,
            )


def _ports(holder: Json) -> list[EndpointPort]:
    return [
        EndpointPort(
            port.get("name", ""),
            port.get("port"),
            port.get("protocol", "TCP"),
            port.get("appProtocol"),
        )
        for port in holder.get("ports", ())
    ]


def _target_node_and_hostname(entry: Json) -> tuple[Ref | None, str | None, str | None]:
    named = entry.get("targetRef")
    target = named and Ref(named.get("kind", ""), named.get("namespace", ""), named.get("name", ""))
    return target or None, entry.get("nodeName"), entry.get("hostname")
