"""The addresses behind an Istio ServiceEntry.

Istio makes an instance for each host, endpoint and port. The hosts are only names for the same
backends, so here each backend comes once. One machine that is listed with two sets of labels
comes twice, since a subset may ask for either.
"""

import ipaddress
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource

_BY_NAME = ("DNS", "DNS_ROUND_ROBIN")
_UNIX = "unix://"

Ports = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class EntryBackend:
    # An IP in its shortest spelling and without brackets, or a host name in lower case.
    address: str
    # For each of the entry's ports, by name: the number that this backend listens on.
    ports: Ports
    labels: Labels
    # The WorkloadEntry or Pod. None for an inline endpoint, and for a host that stands for itself.
    behind: Ref | None = None
    service_account: str = ""
    # Istio sends traffic to ready backends alone.
    is_ready: bool = True


class EntryBackends(NamedTuple):
    # Sorted by address.
    found: tuple[EntryBackend, ...]
    # Why none was found, as a clause that starts in lower case. Empty if some were.
    reason: str = ""


def backends(entry: Resource, inventory: Inventory) -> EntryBackends:
    """Returns the addresses behind a ServiceEntry, or the reason why it has none."""
    resolution = entry.spec.get("resolution", "NONE")
    if not has_backends(entry):
        return EntryBackends(
            (), f"its resolution is {resolution}, so each caller picks the address"
        )
    if entry.spec.get("endpoints"):
        listed = [
            _backend(entry, endpoint, endpoint.get("labels", {}))
            for endpoint in entry.spec["endpoints"]
        ]
        why_empty = "it lists no endpoint"
    elif (labels := selector_of(entry)) is not None:
        listed = list(_selected_backends(entry, labels, inventory))
        wanted = ",".join(map(selectors.describe, selectors.requirements({"matchLabels": labels})))
        why_empty = (
            f"its workloadSelector ({wanted or 'empty'}) matches no WorkloadEntry and no running "
            f"Pod in {entry.ref.namespace}"
        )
    elif resolution in _BY_NAME:
        hosts = [host for host in entry.spec.get("hosts", ()) if not host.startswith("*")]
        listed = [_backend(entry, {"address": host}, {}) for host in hosts]
        why_empty = "it has no endpoints, and no host but wildcards"
    else:
        listed, why_empty = [], "it has neither endpoints nor a workloadSelector"
    return _usable_backends(listed, resolution) if listed else EntryBackends((), why_empty)


def workload_entry_backends(workload_entry: Resource) -> EntryBackends:
    """Returns a WorkloadEntry as its own backend, with the ports that it names itself."""
    spec, labels = workload_entry.spec, _workload_entry_labels(workload_entry)
    address, account = canonical(spec.get("address", "")), spec.get("serviceAccount", "")
    if not address or address.startswith(_UNIX):
        return EntryBackends((), "it is a Unix socket or has no address")
    return EntryBackends(
        (EntryBackend(address, spec.get("ports", {}), labels, workload_entry.ref, account),)
    )


def has_backends(entry: Resource) -> bool:
    """Returns whether the entry's resolution lets it have backends."""
    return entry.spec.get("resolution") in ("STATIC", *_BY_NAME)


def ports_of(entry: Resource) -> Ports:
    """Returns each port's number by name, for a backend that overrides none of them."""
    ports = entry.spec.get("ports", ())
    return {port.get("name", ""): port.get("targetPort") or port["number"] for port in ports}


def named_ports(workload: Resource) -> Ports:
    """Returns a pod's or a template's ports by name, as `getPortMap`: the first of a name wins."""
    return {port.name: port.number for port in workloads.tcp_ports(workload)[::-1] if port.name}


def selector_of(entry: Resource) -> Labels | None:
    """Returns the labels of the entry's workloadSelector, or None if it has none."""
    selector = entry.spec.get("workloadSelector")
    return None if selector is None else selector.get("labels", {})


def ip_version(address: str) -> int | None:
    """Returns 4 or 6, or None for a host name."""
    try:
        return ipaddress.ip_address(address).version
    except ValueError:
        return None


def canonical(address: str) -> str:
    """Returns an IP in its shortest spelling, or a host name in lower case."""
    if not ip_version(address):
        return address.lower()
    ip = ipaddress.ip_address(address)
    return str(getattr(ip, "ipv4_mapped", None) or ip)


def _usable_backends(listed: list[EntryBackend], resolution: str) -> EntryBackends:
    """Returns the backends that Istio can reach under this resolution, without duplicates."""
    reachable = [
        backend for backend in listed if backend.address and not backend.address.startswith(_UNIX)
    ]
    if not reachable:
        return EntryBackends((), "its endpoints are Unix sockets or have no address")
    usable = [
        backend for backend in reachable if resolution in _BY_NAME or ip_version(backend.address)
    ]
    if not usable:
        return EntryBackends(
            (), "its endpoints are host names, which the resolution STATIC ignores"
        )
    unique: dict[tuple[str, tuple[int, ...], tuple[tuple[str, str], ...]], EntryBackend] = {}
    for backend in sorted(usable, key=lambda backend: not backend.is_ready):
        labels = tuple(sorted(backend.labels.items()))
        unique.setdefault((backend.address, tuple(backend.ports.values()), labels), backend)
    return EntryBackends(tuple(unique[key] for key in sorted(unique)))


def _selected_backends(
    entry: Resource, wanted: Labels, inventory: Inventory
) -> Iterator[EntryBackend]:
    """Yields the WorkloadEntries and running pods that a ServiceEntry's selector matches."""
    namespace = entry.ref.namespace
    for workload_entry in inventory.of_kind("WorkloadEntry", namespace=namespace):
        labels = _workload_entry_labels(workload_entry)
        if wanted.items() <= labels.items():
            is_ready = _condition_status(workload_entry, "Healthy") != "False"
            yield _backend(entry, workload_entry.spec, labels, workload_entry.ref, is_ready)
    for pod in inventory.matching("Pod", {"matchLabels": wanted}, namespace):
        status = pod.body.get("status", {})
        if status.get("podIP") and status.get("phase") not in ("Succeeded", "Failed"):
            account = pod.spec.get("serviceAccountName", "default")
            is_ready = _condition_status(pod, "Ready") == "True"
            is_terminating = "deletionTimestamp" in pod.metadata
            endpoint = {"address": status["podIP"], "serviceAccount": account}
            endpoint["ports"] = named_ports(pod)
            yield _backend(entry, endpoint, pod.labels, pod.ref, is_ready and not is_terminating)


def _workload_entry_labels(workload_entry: Resource) -> Labels:
    return {**workload_entry.spec.get("labels", {}), **workload_entry.labels}


def _condition_status(resource: Resource, name: str) -> str | None:
    conditions = resource.body.get("status", {}).get("conditions", ())
    return next(
        (condition.get("status") for condition in conditions if condition.get("type") == name), None
    )


def _backend(
    entry: Resource,
    endpoint: Json,
    labels: Labels,
    behind: Ref | None = None,
    is_ready: bool = True,
) -> EntryBackend:
    """Returns an endpoint of a ServiceEntry as a backend. Its own ports override the entry's."""
    own = endpoint.get("ports", {})
    ports = {name: own.get(name) or usual for name, usual in ports_of(entry).items()}
    address = canonical(endpoint.get("address", ""))
    return EntryBackend(
        address, ports, labels, behind, endpoint.get("serviceAccount", ""), is_ready
    )
