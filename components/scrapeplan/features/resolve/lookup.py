"""Looks up an address's owner, DNS name and mesh identity in the inventory."""

from collections.abc import Iterator, Mapping

from scrapeplan.features.resolve import identities
from scrapeplan.features.resolve.queries import Query
from scrapeplan.features.resolve.records import Address
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import service_entries
from scrapeplan.inventory.istio.service_entries import canonical
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.kubernetes.backends import Backend
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.kubernetes.pods import Pod


class AddressLookup:
    """Builds the `Address` records for one query."""

    def __init__(self, inventory: Inventory, query: Query) -> None:
        self.inventory, self.cluster, self._query = inventory, ClusterView(inventory), query
        self._dns_names: dict[Ref, Mapping[str, str]] = {}

    def backends(self, service: Ref) -> Iterator[Backend]:
        """Yields the Service's backends, ready or not.

        If the inventory has no EndpointSlices for it, they are derived from Endpoints or the
        selector.
        """
        if known := self.cluster.services.get(service):
            for group in self.cluster.groups(known, "endpointslice"):
                yield from group.backends

    def of_object(
        self, host: str, port: int | None, owner: Ref, identity: str | None = None
    ) -> Address:
        """Returns an address that belongs to an object other than a pod."""
        host = canonical(host)
        return Address(
            host=host,
            port=port,
            owner_kind=owner.kind,
            owner_name=owner.name,
            namespace=owner.namespace,
            dns_name=self._dns_name(host, owner) if owner.kind == "Service" else None,
            identity=identity,
        )

    def of_pod(self, host: str, port: int | None, pod: Pod) -> Address:
        """Returns a pod's address, with its owner, DNS name and mesh identity."""
        host, (_, namespace, name) = canonical(host), pod.ref
        governing = Ref("Service", namespace, pod.resource.spec.get("subdomain", ""))
        return Address(
            host=host,
            port=port,
            owner_kind=pod.owner.kind,
            owner_name=pod.owner.name,
            namespace=namespace,
            pod=name,
            dns_name=self._dns_name(host, governing),
            identity=identities.of_pod(pod.resource, self._query.trust_domain),
        )

    def of_entry(
        self, backend: service_entries.EntryBackend, port: int | None, entry: Resource
    ) -> Address:
        """Returns the address of a ServiceEntry's backend, which may be a pod."""
        pod = self.cluster.pods.get(backend.behind) if backend.behind else None
        if pod:
            return self.of_pod(backend.address, port, pod)
        identity = self.identity(entry.ref.namespace, backend.service_account)
        return self.of_object(backend.address, port, backend.behind or entry.ref, identity)

    def identity(self, namespace: str, account: str | None) -> str | None:
        """Returns the SPIFFE identity of a machine, or None if it has no service account."""
        return identities.spiffe(self._query.trust_domain, namespace, account) if account else None

    def _dns_name(self, host: str, service: Ref) -> str | None:
        """Returns the host's DNS name if it is a ready, named endpoint of a headless Service."""
        if service not in self._dns_names:
            resource = self.inventory.get(service)
            is_headless = resource and resource.spec.get("clusterIP") == "None"
            backends = self.backends(service) if is_headless else ()
            suffix = f"{service.name}.{service.namespace}.svc.{self._query.cluster_domain}"
            self._dns_names[service] = {
                canonical(backend.address): f"{backend.hostname}.{suffix}"
                for backend in backends
                if backend.hostname and backend.ready is not False
            }
        return self._dns_names[service].get(host)
