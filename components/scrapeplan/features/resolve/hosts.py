"""The ready backends of the ServiceEntries that declare a host."""

from scrapeplan.features.resolve import records
from scrapeplan.features.resolve.lookup import AddressLookup
from scrapeplan.features.resolve.queries import Query
from scrapeplan.features.resolve.records import Address, Resolution
from scrapeplan.inventory.istio import service_entries
from scrapeplan.inventory.resources import Resource


def resolved(query: Query, lookup: AddressLookup) -> Resolution:
    """Returns the ready addresses behind a host, on the query's port."""
    entries = _entries_with_host(query, lookup)
    if not entries:
        where = f" in {query.namespace}" if query.namespace else ""
        message = (
            f"No ServiceEntry{where} has the host {query.name}. "
            f"For a Service, give kubernetes:///{query.name}."
        )
        return Resolution(status="not-found", message=message)
    named = [(entry, name) for entry in entries for name in _port_names(entry, query.port)]
    if not named:
        ports = {
            f"{port.get('name', '')} ({port['number']})"
            for entry in entries
            for port in entry.spec.get("ports", ())
        }
        listed = ", ".join(sorted(ports)) or "none"
        message = f'The host {query.name} has no port "{query.port}". It has {listed}.'
        return Resolution(status="no-port", message=message)
    # A client would give a double share of its calls to an address that came twice.
    addresses: dict[str, Address] = {}
    reasons = []
    for entry, name in named:
        backends, reason = _ready_backends(entry, query, lookup)
        for backend in backends:
            address = lookup.of_entry(backend, backend.ports.get(name), entry)
            addresses.setdefault(address.address, address)
        reasons.append(f"The ServiceEntry {entry.ref.qualified} has no backend: {reason}.")
    return records.resolution_of(addresses.values(), " ".join(reasons))


def _entries_with_host(query: Query, lookup: AddressLookup) -> list[Resource]:
    """Returns the ServiceEntries with the host, or else with the longest wildcard for it."""
    entries = lookup.inventory.of_kind("ServiceEntry", namespace=query.namespace)
    parts = query.name.split(".")
    for host in (query.name, *(".".join(["*", *parts[i:]]) for i in range(1, len(parts)))):
        declaring = [
            entry for entry in entries if host in map(str.lower, entry.spec.get("hosts", ()))
        ]
        if declaring:
            return declaring
    return []


def _port_names(entry: Resource, wanted: int | str | None) -> list[str]:
    """Returns the name of the wanted port as a list of one, or none if the entry lacks it."""
    ports = entry.spec.get("ports", ())
    if wanted is None:
        return [ports[0].get("name", "") if ports else ""]
    for port in ports:
        if wanted in (port.get("name", "").lower(), port["number"]):
            return [port.get("name", "")]
    return []


def _ready_backends(
    entry: Resource, query: Query, lookup: AddressLookup
) -> tuple[list[service_entries.EntryBackend], str]:
    """Returns the ready backends that match the query, and the reason to give if there are none."""
    backends, reason = service_entries.backends(entry, lookup.inventory)
    if not entry.spec.get("endpoints") and service_entries.selector_of(entry) is None:
        # With no endpoints and no selector, each host of the entry is its own backend.
        backends = tuple(backend for backend in backends if backend.address == query.name)
        reason = reason or "a wildcard host has no address"
    labelled = [backend for backend in backends if query.labels.items() <= backend.labels.items()]
    if backends:
        wanted = ",".join(f"{key}={value}" for key, value in sorted(query.labels.items()))
        reason = "none is ready" if labelled else f"none has the labels {wanted}"
    return [backend for backend in labelled if backend.is_ready], reason
