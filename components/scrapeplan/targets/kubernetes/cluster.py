"""An inventory as Prometheus's discovery would see it, with what is missing filled in."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operated import making
from scrapeplan.inventory.operated.making import Operated
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource
from scrapeplan.targets.kubernetes import backends, pods
from scrapeplan.targets.kubernetes.backends import EndpointGroup
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus import meta_labels
from scrapeplan.targets.prometheus.ingresses import Ingress
from scrapeplan.targets.prometheus.label_index import MetaLabelIndex

_Item = TypeVar("_Item")
_Label = tuple[str, str]


@dataclass(frozen=True)
class Service:
    """A Service with its Endpoints and slices. Those are discovered even if it does not exist."""

    ref: Ref
    resource: Resource | None
    endpoints: Resource | None
    slices: Sequence[Resource]

    @property
    def selector(self) -> Labels:
        if self.resource is None or self.resource.spec.get("type") == "ExternalName":
            return {}
        selector: Labels = self.resource.spec.get("selector", {})
        return selector

    @cached_property
    def meta_labels(self) -> Labels:
        if self.resource is None:
            return {meta_labels.NAMESPACE: self.ref.namespace}
        return meta_labels.of_service(self.resource)


class ClusterView:
    """The pods, Services and Ingresses of an inventory, indexed for discovery.

    Each part is worked out on first use, so predicting a few monitors is cheap.
    """

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self._pod_indexes: dict[str | None, MetaLabelIndex[Pod]] = {}
        self._pod_labels: dict[str | None, Mapping[_Label, Sequence[Pod]]] = {}
        self._service_indexes: dict[str | None, MetaLabelIndex[Service]] = {}
        self._ingresses: dict[str | None, Sequence[Ingress]] = {}
        self._ingress_indexes: dict[str | None, MetaLabelIndex[Ingress]] = {}
        self._groups: dict[tuple[Ref, str], Sequence[EndpointGroup]] = {}
        self._selected: dict[Ref, Sequence[Pod]] = {}
        self._examples: dict[tuple[str, str], Ref | None] = {}

    @cached_property
    def pods(self) -> Mapping[Ref, Pod]:
        return pods.of(self.inventory, self.operated)

    @cached_property
    def stand_ins(self) -> Mapping[Ref, Pod]:
        """Returns the stand-ins by their owners."""
        return {pod.owner: pod for pod in self.pods.values() if pod.is_stand_in}

    @cached_property
    def operated(self) -> Sequence[Operated]:
        """Returns the custom resources whose pods, Services and monitors are predicted."""
        return making.of(self.inventory)

    @cached_property
    def operated_by_ref(self) -> Mapping[Ref, Operated]:
        """Returns each of `operated` by the resources that it reads, and by those that it makes."""
        return {
            ref: operated
            for operated in self.operated
            for ref in (
                *(resource.ref for resource in (*operated.inputs, *operated.objects)),
                *(owner for owner, _ in operated.workloads),
            )
        }

    def operated_workloads(self, namespace: str | None) -> list[Resource]:
        """Returns a workload for each set of pods that operators make in a namespace, or in all."""
        inside = (operated for operated in self.operated if namespace in (None, operated.namespace))
        return [workload for operated in inside for _, workload in operated.workloads]

    @cached_property
    def services(self) -> Mapping[Ref, Service]:
        slices = defaultdict[Ref, list[Resource]](list)
        for endpoint_slice in self.inventory.of_kind("EndpointSlice"):
            slices[service_of(endpoint_slice)].append(endpoint_slice)
        endpoints = {
            service_of(resource): resource for resource in self.inventory.of_kind("Endpoints")
        }
        named = (resource.ref for resource in self.inventory.of_kind("Service"))
        get = self.inventory.get
        return {
            ref: Service(ref, get(ref), endpoints.get(ref), slices.get(ref, ()))
            for ref in sorted(dict.fromkeys([*named, *endpoints, *slices]))
        }

    def pod_index(self, namespace: str | None) -> MetaLabelIndex[Pod]:
        if namespace not in self._pod_indexes:
            self._pod_indexes[namespace] = MetaLabelIndex(self.pods_matching({}, namespace))
        return self._pod_indexes[namespace]

    def service_index(self, namespace: str | None) -> MetaLabelIndex[Service]:
        if namespace not in self._service_indexes:
            self._service_indexes[namespace] = MetaLabelIndex(self._services_in.get(namespace, ()))
        return self._service_indexes[namespace]

    def ingresses(self, namespace: str | None) -> Sequence[Ingress]:
        if namespace not in self._ingresses:
            resources = self.inventory.of_kind("Ingress", namespace=namespace)
            self._ingresses[namespace] = [Ingress(ingress) for ingress in resources]
        return self._ingresses[namespace]

    def ingress_index(self, namespace: str | None) -> MetaLabelIndex[Ingress]:
        if namespace not in self._ingress_indexes:
            self._ingress_indexes[namespace] = MetaLabelIndex(self.ingresses(namespace))
        return self._ingress_indexes[namespace]

    def pods_matching(self, selector: Json, namespace: str | None) -> list[Pod]:
        equal = selectors.equalities(selector).items()
        narrowed = (self._pods_by_label(namespace).get(label, ()) for label in equal)
        fewest = min(narrowed, key=len, default=self._pods_in.get(namespace, ()))
        candidates = [pod for pod in fewest if equal <= pod.resource.labels.items()]
        if selector.get("matchExpressions"):
            return [pod for pod in candidates if selectors.matches(selector, pod.resource.labels)]
        return candidates

    def example(self, kind: str, selector: Json) -> Ref | None:
        """Returns one Service, or one Pod's owner, that the selector matches in any namespace."""
        key = kind, repr(selector)
        if key not in self._examples:
            if kind == "Pod":
                matches = [pod.owner for pod in self.pods_matching(selector, None)]
            else:
                matches = [service.ref for service in self.inventory.matching(kind, selector, None)]
            self._examples[key] = min(matches, default=None)
        return self._examples[key]

    def selected_by(self, service: Service) -> Sequence[Pod]:
        """Returns the pods that a Service's selector matches, whatever their state."""
        if service.ref not in self._selected:
            selector, namespace = {"matchLabels": service.selector}, service.ref.namespace
            selected = self.pods_matching(selector, namespace) if service.selector else []
            self._selected[service.ref] = selected
        return self._selected[service.ref]

    def subject_behind(self, ref: Ref) -> Ref:
        """Returns the object that owns the podless targets of a Service, ScrapeConfig or Probe."""
        if (resource := self.inventory.get(ref)) is None:
            return ref
        return ownership.external_subject(resource) or ownership.probed_service(resource) or ref

    def groups(self, service: Service, role: str) -> Sequence[EndpointGroup]:
        """Returns the Service's Endpoints or its slices, whichever the role reads."""
        if (service.ref, role) not in self._groups:
            self._groups[service.ref, role] = self._find_groups(service, role == "endpointslice")
        return self._groups[service.ref, role]

    def _find_groups(self, service: Service, as_slices: bool) -> Sequence[EndpointGroup]:
        """Returns a Service's slices or Endpoints: as read, converted, or derived from pods."""
        resource, endpoints = service.resource, [service.endpoints] if service.endpoints else []
        wanted, other = (service.slices, endpoints) if as_slices else (endpoints, service.slices)
        convert = backends.as_slices if as_slices else backends.as_endpoints
        if resource and service.selector and self._lacks_endpoints(service):
            selected = (pod.resource for pod in self.selected_by(service))
            return convert(resource, backends.derived(resource, selected, self._zones))
        if resource and service.selector and not wanted:
            return convert(
                resource,
                [
                    backend
                    for endpoints_object in other
                    for backend in backends.read(endpoints_object).backends
                ],
            )
        groups = [backends.read(endpoints_object) for endpoints_object in wanted]
        if resource and not service.selector:
            groups += _mirrored(service, resource, as_slices)
        return groups

    def _lacks_endpoints(self, service: Service) -> bool:
        """Returns whether endpoints must be derived: there are none, or a stand-in is selected."""
        if not service.endpoints and not service.slices:
            return True
        return self._has_stand_ins and any(pod.is_stand_in for pod in self.selected_by(service))

    @cached_property
    def _zones(self) -> Mapping[str, str]:
        """Returns each Node's zone, by the Node's name."""
        nodes = self.inventory.of_kind("Node")
        return {node.ref.name: node.labels.get("topology.kubernetes.io/zone", "") for node in nodes}

    @cached_property
    def _has_stand_ins(self) -> bool:
        return any(pod.is_stand_in for pod in self.pods.values())

    def _pods_by_label(self, namespace: str | None) -> Mapping[_Label, Sequence[Pod]]:
        if namespace not in self._pod_labels:
            index = self._pod_labels[namespace] = defaultdict[_Label, list[Pod]](list)
            for pod in self._pods_in.get(namespace, ()):
                for label in pod.resource.labels.items():
                    index[label].append(pod)
        return self._pod_labels[namespace]

    @cached_property
    def _pods_in(self) -> Mapping[str | None, Sequence[Pod]]:
        return _by_namespace(sorted(self.pods.items()))

    @cached_property
    def _services_in(self) -> Mapping[str | None, Sequence[Service]]:
        return _by_namespace(self.services.items())


def service_of(resource: Resource) -> Ref:
    """Returns the Service of Endpoints or of a slice, or the slice itself if it names none."""
    kind, namespace, name = resource.ref
    if kind != "EndpointSlice":
        return Ref("Service", namespace, name)
    service = resource.labels.get(backends.SERVICE_NAME_LABEL)
    return Ref("Service", namespace, service) if service else resource.ref


def _by_namespace(items: Iterable[tuple[Ref, _Item]]) -> Mapping[str | None, Sequence[_Item]]:
    """Returns the items of each namespace, and under None all of them."""
    index = defaultdict[str | None, list[_Item]](list)
    for ref, item in items:
        index[ref.namespace].append(item)
        index[None].append(item)
    return index


def _mirrored(service: Service, resource: Resource, as_slices: bool) -> list[EndpointGroup]:
    """Returns the slices mirrored from Endpoints, or the reverse, where the input has only one.

    A hand-written slice is never mirrored.
    """
    mirrors = [
        backends.read(endpoint_slice)
        for endpoint_slice in service.slices
        if backends.is_mirror(endpoint_slice)
    ]
    if as_slices and service.endpoints and not mirrors:
        return backends.mirrored(resource, service.endpoints)
    if not as_slices and mirrors and not service.endpoints:
        return backends.as_endpoints(
            resource, [backend for mirror in mirrors for backend in mirror.backends]
        )
    return []
