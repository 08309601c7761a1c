"""The targets that each discovery role finds for one pod or one Service."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Labels, Ref, Resource, dig
from scrapeplan.targets.kubernetes.backends import Backend, EndpointGroup, EndpointPort
from scrapeplan.targets.kubernetes.cluster import ClusterView, Service
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus import meta_labels, versions
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.meta_labels import Container, of_container, of_fields
from scrapeplan.targets.prometheus.versions import Version


class DiscoveredTarget(NamedTuple):
    """An address that discovery found. Its labels come in layers, which its siblings share."""

    address: str
    layers: Sequence[Labels]
    object: Ref
    pod: Pod | None = None
    service: Ref | None = None


class DiscoveryContext(NamedTuple):
    """One discovery config of one server, looking at a cluster."""

    cluster: ClusterView
    discovery: KubernetesDiscovery
    version: Version


def discovered(source: Pod | Service, discoverer: DiscoveryContext) -> Iterator[DiscoveredTarget]:
    """Yields the targets that the role finds for a pod or Service, before relabelling."""
    if isinstance(source, Pod):
        return _pod_targets(source, discoverer)
    if discoverer.discovery.role == "service":
        return _service_targets(source)
    return _endpoints_targets(source, discoverer)


def _pod_targets(pod: Pod, discoverer: DiscoveryContext) -> Iterator[DiscoveredTarget]:
    """Yields a target for each container port, as Prometheus's `buildPod` does."""
    if not pod.ip:
        return
    shared = (pod.meta_labels, _node_labels(pod.resource.spec.get("nodeName"), discoverer))
    for container in meta_labels.containers(pod.resource):
        identity = _container_id(pod.resource, container)
        if not container.ports:
            layers = (*shared, identity, of_container(container, None))
            yield DiscoveredTarget(pod.ip, layers, pod.owner, pod)
        for port in container.ports:
            layers = (*shared, identity, of_container(container, port))
            yield DiscoveredTarget(
                _host_and_port(pod.ip, port["containerPort"]), layers, pod.owner, pod
            )


def _service_targets(service: Service) -> Iterator[DiscoveredTarget]:
    """Yields a target for each port, as Prometheus's `buildService` does."""
    if service.resource is None:
        return
    spec, (_, namespace, name) = service.resource.spec, service.ref
    kind = spec.get("type", "ClusterIP")
    ingress = dig(service.resource.body, "status", "loadBalancer").get("ingress", ())
    balancers = ",".join(entry["ip"] for entry in ingress if entry.get("ip")) or spec.get(
        "loadBalancerIP"
    )
    for port in spec.get("ports", ()):
        port_labels = of_fields(
            "service",
            port_name=port.get("name"),
            port_number=port["port"],
            port_protocol=port.get("protocol", "TCP"),
            type=kind,
            external_name=spec.get("externalName") if kind == "ExternalName" else None,
            cluster_ip=spec.get("clusterIP") if kind != "ExternalName" else None,
            loadbalancer_ip=balancers if kind == "LoadBalancer" else None,
        )
        address = f"{name}.{namespace}.svc:{port['port']}"
        yield DiscoveredTarget(
            address, (service.meta_labels, port_labels), service.ref, service=service.ref
        )


def _endpoints_targets(
    service: Service, discoverer: DiscoveryContext
) -> Iterator[DiscoveredTarget]:
    """Yields the targets that Prometheus's `buildEndpoints` or `buildEndpointSlice` gives."""
    role, _, selector, _ = discoverer.discovery
    if selector and service.resource and not selectors.matches(selector, service.resource.labels):
        seen = Service(service.ref, None, None, ())  # The API server withholds it.
    else:
        seen = service
    for group in discoverer.cluster.groups(service, role):
        if selector and not selectors.matches(selector, group.metadata.get("labels", {})):
            continue
        shared = {**seen.meta_labels, **meta_labels.of_object(role, group.metadata)}
        if role == "endpointslice":
            if discoverer.version >= versions.PRIMARY_FAMILY_ONLY and _is_secondary_family(
                group, seen
            ):
                continue
            shared |= of_fields(role, address_type=group.address_type)
        yield from _group_targets(group, shared, service.ref, discoverer)


def _group_targets(
    group: EndpointGroup, shared: Labels, service: Ref, discoverer: DiscoveryContext
) -> Iterator[DiscoveredTarget]:
    """Yields the targets of one Endpoints object or slice. `shared` has their common labels."""
    role, with_init = discoverer.discovery.role, discoverer.version >= versions.THREE
    served: dict[Ref, set[int | None]] = {}
    owner = discoverer.cluster.subject_behind(service)
    for backend in group.backends:
        pod = discoverer.cluster.pods.get(backend.target) if backend.target else None
        layers = (shared, _backend_labels(backend, discoverer), pod.meta_labels if pod else {})
        for port in backend.ports:
            address, port_labels = (
                _host_and_port(backend.address, port.number),
                _port_labels(port, role),
            )
            if pod is None:
                yield DiscoveredTarget(address, (*layers, port_labels), owner, None, service)
                continue
            served.setdefault(pod.ref, set()).add(port.number)
            declared = _container_labels_for_port(pod, port, role, with_init)
            yield DiscoveredTarget(
                address, (*layers, port_labels, declared), pod.owner, pod, service
            )
    # Declared ports that the Service leaves out are discovered too, without the endpoint's labels.
    for ref, numbers in served.items():
        pod = discoverer.cluster.pods[ref]
        for container in meta_labels.containers(pod.resource, with_init) if pod.ip else ():
            for extra in container.ports:
                if (number := extra["containerPort"]) not in numbers:
                    layers = (shared, pod.meta_labels, of_container(container, extra))
                    yield DiscoveredTarget(
                        _host_and_port(pod.ip, number), layers, pod.owner, pod, service
                    )


def _container_labels_for_port(pod: Pod, port: EndpointPort, role: str, with_init: bool) -> Labels:
    """Returns the labels of the last container that declares this port number, in any protocol."""
    # The two roles differ in whose protocol they report: the Service's or the container's.
    protocol = port.protocol if role == "endpoints" else None
    labels: Labels = {}
    for container in meta_labels.containers(pod.resource, with_init):
        for declared in container.ports:
            if declared["containerPort"] == port.number:
                labels = of_container(container, declared, protocol)
                break
    return labels


def _backend_labels(backend: Backend, discoverer: DiscoveryContext) -> Labels:
    """Returns the meta labels of one address of Endpoints or of a slice, with its Node's."""
    kind, _, name = backend.target or (None, None, None)
    own_node = name if kind == "Node" else None
    if discoverer.discovery.role == "endpoints":
        node = backend.node or own_node
        labels = of_fields(
            "endpoint",
            address_target_kind=kind,
            address_target_name=name,
            ready=backend.ready,
            node_name=backend.node,
            hostname=backend.hostname,
        )
    else:
        node = own_node or backend.node
        labels = of_fields(
            "endpointslice",
            address_target_kind=kind,
            address_target_name=name,
            endpoint_conditions_ready=backend.ready,
            endpoint_conditions_serving=backend.serving,
            endpoint_conditions_terminating=backend.terminating,
            endpoint_node_name=backend.node,
            endpoint_hostname=backend.hostname,
            endpoint_zone=backend.zone,
        )
    labels.update(_node_labels(node, discoverer))
    return labels


@cache
def _port_labels(port: EndpointPort, role: str) -> Labels:
    if role == "endpoints":
        return of_fields("endpoint", port_name=port.name, port_protocol=port.protocol)
    return of_fields(
        role,
        port=port.number,
        port_name=port.name,
        port_protocol=port.protocol,
        port_app_protocol=port.app_protocol,
    )


def _node_labels(name: str | None, discoverer: DiscoveryContext) -> Labels:
    """Returns the Node's meta labels if they are asked for, as `addNodeLabels` does."""
    if not (name and discoverer.discovery.attach_node):
        return {}
    node = discoverer.cluster.inventory.get(Ref("Node", "", name))
    return meta_labels.of_object("node", node.metadata) if node else {}


def _container_id(pod: Resource, container: Container) -> Labels:
    """Returns the label with the container's ID, as `findPodContainerID` finds it."""
    field = "initContainerStatuses" if container.is_init else "containerStatuses"
    for status in dig(pod.body, "status").get(field, ()):
        if status["name"] == container.fields.get("name"):
            return of_fields("pod_container", id=status.get("containerID"))
    return {}


def _is_secondary_family(group: EndpointGroup, service: Service) -> bool:
    """Returns whether Prometheus's `nonPrimaryIPFamilySlice` skips this slice."""
    spec = service.resource.spec if service.resource else {}
    # The API server makes a headless Service without a selector dual-stack, on any cluster.
    is_unbound = spec.get("clusterIP") == "None" and not spec.get("selector")
    policy = spec.get("ipFamilyPolicy", "RequireDualStack" if is_unbound else "SingleStack")
    # Where a manifest leaves the order to the cluster, it is taken to be the usual one.
    primary = next(iter(spec.get("ipFamilies", ())), "IPv4")
    return bool(policy != "SingleStack" and primary != group.address_type)


def _host_and_port(host: str, port: int | None) -> str:
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
