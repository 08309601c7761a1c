"""The ready backends of the ServiceEntries that declare a host."""

from scrapeplan.features.resolve import records
from scrapeplan.features.resolve.lookup import AddressLookup
from scrapeplan.features.resolve.queries import Query
from scrapeplan.features.resolve.records import Address, Resolution
from scrapeplan.inventory import service_entries
from scrapeplan.inventory.resources import Resource


def resolved(query: Query, lookup: AddressLookup) -> Resolution:
    entries = _declaring(query, lookup)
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
        backends, reason = _chosen(entry, query, lookup)
        for each in backends:
            address = lookup.of_entry(each, each.ports.get(name), entry)
            addresses.setdefault(address.address, address)
        reasons.append(f"The ServiceEntry {entry.ref.qualified} has no backend: {reason}.")
    return records.found(addresses.values(), " ".join(reasons))


def _declaring(query: Query, lookup: AddressLookup) -> list[Resource]:
    """Returns the ServiceEntries with the host, or else with the longest wildcard for it."""
    entries = lookup.inventory.of_kind("ServiceEntry", namespace=query.namespace)
    parts = query.name.split(".")
    for host in (query.name, *(".".join(["*", *parts[i:]]) for i in range(1, len(parts)))):
        if found := [e for e in entries if host in map(str.lower, e.spec.get("hosts", ()))]:
            return found
    return []


def _port_names(entry: Resource, wanted: int | str | None) -> list[str]:
    """Returns the name of the wanted port as a list of one, or none if the entry lacks it."""
    ports = entry.spec.get("ports", ())
    if wanted is None:
        return [ports[0].get("name", "") if ports else ""]
    meant = (each for each in ports if wanted in (each.get("name", "").lower(), each["number"]))
    return [each.get("name", "") for each in meant][:1]


def _chosen(
    entry: Resource, query: Query, lookup: AddressLookup
) -> tuple[list[service_entries.Backend], str]:
    """Returns the ready backends that match the query, and the reason to give if there are none."""
    backends, reason = service_entries.backends(entry, lookup.inventory)
    if not entry.spec.get("endpoints") and service_entries.selector_of(entry) is None:
        # Each host stands for itself alone.
        backends = tuple(each for each in backends if each.address == query.name)
        reason = reason or "a wildcard host has no address"
    labelled = [each for each in backends if query.labels.items() <= each.labels.items()]
    if backends:
        wanted = ",".join(f"{key}={value}" for key, value in sorted(query.labels.items()))
        reason = "none is ready" if labelled else f"none has the labels {wanted}"
    return [each for each in labelled if each.is_ready], reason
