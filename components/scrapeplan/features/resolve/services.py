"""The ready addresses of a Service."""

from scrapeplan.errors import suggestion
from scrapeplan.features.resolve import records
from scrapeplan.features.resolve.lookup import AddressLookup
from scrapeplan.features.resolve.queries import Query
from scrapeplan.features.resolve.records import Resolution
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.targets.kubernetes.backends import Backend


def resolved(query: Query, lookup: AddressLookup) -> Resolution:
    """Returns the ready addresses of the query's Service, on the query's port or its first."""
    ref = Ref("Service", query.namespace or "", query.name)
    service = lookup.inventory.get(ref)
    if service is None:
        return Resolution(status="not-found", message=f"There is no Service {ref.qualified}.")
    ports: dict[str, Json] = {
        declared.get("name", ""): declared for declared in service.spec.get("ports", ())
    }
    wanted = next(iter(ports), None) if query.port is None else query.port
    if isinstance(wanted, str) and wanted not in ports:
        fix = suggestion(wanted, filter(None, ports))
        message = f'The Service {ref.qualified} has no port "{wanted}". {fix}'
        return Resolution(status="no-port", message=message)
    if service.spec.get("type") == "ExternalName":
        number = ports[wanted]["port"] if isinstance(wanted, str) else wanted
        hosts = filter(None, [service.spec.get("externalName")])
        aliases = (lookup.of_object(host, number, ref) for host in hosts)
        return records.resolution_of(aliases, f"The Service {ref.qualified} has no externalName.")
    return _ready_addresses(service, wanted, lookup)


def _ready_addresses(
    service: Resource, port: int | str | None, lookup: AddressLookup
) -> Resolution:
    addresses, unready, stand_ins = [], set(), set()
    for backend in lookup.backends(service.ref):
        pod = lookup.cluster.pods.get(backend.target) if backend.target else None
        if pod and pod.is_stand_in:
            stand_ins.add(str(pod.owner))
        elif backend.ready is False:
            unready.add(backend.target or backend.address)
        elif pod:
            addresses += [
                lookup.of_pod(backend.address, number, pod)
                for number in _port_numbers(backend, port)
            ]
        elif not _lacks_its_pod(backend, service, lookup):
            numbers = _port_numbers(backend, port)
            addresses += [
                lookup.of_object(backend.address, number, service.ref) for number in numbers
            ]
    unknown = ""
    if stand_ins:
        unknown = f"Only the cluster knows the addresses of {', '.join(sorted(stand_ins))}."
    none_ready = f"The Service {service.ref.qualified} has no ready endpoint"
    none_ready += f" ({len(unready)} not ready)." if unready else "."
    return records.resolution_of(
        addresses, unknown or none_ready, unknown or _service_port_hint(service, port)
    )


def _port_numbers(backend: Backend, port: int | str | None) -> list[int | None]:
    """Returns the backend's numbers for a named port. A number or None is returned as it is."""
    if not isinstance(port, str):
        return [port]
    return [declared.number for declared in backend.ports if declared.name == port]


def _lacks_its_pod(backend: Backend, service: Resource, lookup: AddressLookup) -> bool:
    """Returns whether a backend with no known pod should have one.

    That happens when the pod has just been deleted, or its watch event has not arrived yet.
    """
    is_pod = backend.target is not None and backend.target.kind == "Pod"
    is_managed = is_pod and bool(service.spec.get("selector"))
    return is_managed and lookup.inventory.lists("Pod", service.ref.namespace)


def _service_port_hint(service: Resource, port: int | str | None) -> str:
    """Returns a hint if the number is a port of the Service and not of its pods, else "".

    A number means the pod's port, as it does for gRPC clients.
    """
    ports = service.spec.get("ports", ())
    targets = {
        declared["port"]: declared.get("targetPort") or declared["port"] for declared in ports
    }
    if port not in targets or port in targets.values():
        return ""
    return (
        f"A number is used as it is, but the Service sends its port {port} to {targets[port]}. "
        "Give the pod's port, or the name of the Service's."
    )
