"""Resolves each scrape of an external subject to addresses, or to a ServiceEntry's pods."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import addresses
from scrapeplan.intents.addresses import SpecAddress
from scrapeplan.intents.records import Intent, RequestedScrape, RequestPlace
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import service_entries
from scrapeplan.inventory.istio.service_entries import EntryBackend
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.kubernetes.services import WorkloadsByService
from scrapeplan.inventory.resources import Labels, Resource
from scrapeplan.plan.desired import endpoints

BAD_ADDRESS = Check("external/bad-address", "error")
NO_BACKEND = Check("external/no-backend", "warning")


class EntryPods(NamedTuple):
    """A ServiceEntry's pods. Their addresses change between runs, so a Service follows them."""

    selector: Labels
    port: int
    # The number again, or the name that the pods give to their port.
    target: int | str


class Destinations(NamedTuple):
    """Where one scrape goes."""

    scrape: RequestedScrape
    # Sorted, and each with its port.
    addresses: tuple[SpecAddress, ...]
    pods: EntryPods | None


def destinations(
    intent: Intent, inventory: Inventory, templates: WorkloadsByService
) -> tuple[list[Destinations], list[Finding]]:
    """Returns where each of the intent's scrapes goes, and findings on unusable addresses.

    If two scrapes ask for the same URL, only the first gets it.
    """
    member, findings, resolved = intent.subject.members[0], list[Finding](), []
    backends, reason = _backends(member, inventory)
    asked: dict[tuple[object, ...], RequestedScrape] = {}
    for scrape in intent.scrapes:
        located = [
            *_listed_addresses(intent, scrape),
            *_backend_addresses(intent, scrape, backends, inventory),
        ]
        pods = _entry_pods(intent, scrape, backends, templates, inventory)
        if not located and not pods and member.ref.kind != "Monitor":
            findings.append(_no_backend_finding(member, scrape, reason))
        usable = set[SpecAddress]()
        for address, place in sorted(located, key=lambda pair: pair[0]):
            # A name with a final dot is another spelling of the one without.
            machine = address._replace(host=address.host.removesuffix("."))
            if fault := _bad_address_finding(intent, address.host, place):
                findings.append(fault)
            elif endpoints.record_if_new(intent, scrape, machine, asked):
                usable.add(address)
        if pods and not endpoints.record_if_new(intent, scrape, _pods_key(pods), asked):
            pods = None
        resolved.append(Destinations(scrape, tuple(sorted(usable)), pods))
    return resolved, findings


def _backends(member: Resource, inventory: Inventory) -> service_entries.EntryBackends:
    """Returns the backends of a ServiceEntry or WorkloadEntry. Other subjects have none."""
    if member.ref.kind == "ServiceEntry":
        return service_entries.backends(member, inventory)
    if member.ref.kind == "WorkloadEntry":
        return service_entries.workload_entry_backends(member)
    return service_entries.EntryBackends(())


def _listed_addresses(
    intent: Intent, scrape: RequestedScrape
) -> Iterator[tuple[SpecAddress, RequestPlace]]:
    """Yields the addresses from a spec's `addresses` that this scrape goes to.

    An address with a port goes to the endpoints that name this port or, if none does, to all.
    """
    named = {other.port for other in intent.scrapes}
    for i, address in enumerate(intent.addresses):
        if address.port is None or address.port == scrape.port or address.port not in named:
            place = RequestPlace(intent.subject.members[0], ("spec", "addresses", i))
            yield SpecAddress(address.host, address.port or int(scrape.port)), place


def _backend_addresses(
    intent: Intent,
    scrape: RequestedScrape,
    backends: tuple[EntryBackend, ...],
    inventory: Inventory,
) -> Iterator[tuple[SpecAddress, RequestPlace]]:
    """Yields the addresses of the backends in the scrape's subset, other than pods."""
    member = intent.subject.members[0]
    for backend in backends:
        if scrape.subset.items() <= backend.labels.items() and not _is_pod(backend):
            holder = inventory.get(backend.behind) if backend.behind else None
            field = "address" if holder else "endpoints"
            number = _port_number(intent, scrape, backend.ports)
            yield (
                SpecAddress(backend.address, number),
                RequestPlace(holder or member, ("spec", field)),
            )


def _entry_pods(
    intent: Intent,
    scrape: RequestedScrape,
    backends: tuple[EntryBackend, ...],
    templates: WorkloadsByService,
    inventory: Inventory,
) -> EntryPods | None:
    """Returns the selector and port for a ServiceEntry's pods, or None if it selects no pod.

    Pod templates count too, so that the generated objects stay as pods come and go.
    """
    entry = intent.subject.members[0]
    own = service_entries.selector_of(entry)
    if own is None or not service_entries.has_backends(entry):
        return None
    selector = {**scrape.subset, **own}
    if not scrape.subset.items() <= selector.items():
        return None
    selected = templates.of(replace(entry, body={"spec": {"selector": selector}})) or [
        inventory.objects[backend.behind]
        for backend in backends
        if backend.behind and _is_pod(backend) and selector.items() <= backend.labels.items()
    ]
    if not selected:
        return None
    if not selector:
        problem = "its workloadSelector has no labels, and no Service can select every pod"
        raise endpoints.unsupported(intent, scrape, problem, "Give it labels, or ask for a subset.")
    usual = _port_number(intent, scrape, service_entries.ports_of(entry))
    # Istio prefers a container's port of the same name to the entry's numbers.
    named = {service_entries.named_ports(workload).get(str(scrape.port)) for workload in selected}
    numbers = {number or usual for number in named}
    if numbers == {usual}:
        return EntryPods(selector, usual, usual)
    if None in named:
        problem = (
            f'only some of its pods have a port named "{scrape.port}", and no Service can reach '
            f"the others on {usual} too"
        )
        fix = "Name the port in every pod, or ask for each subset apart."
        raise endpoints.unsupported(intent, scrape, problem, fix)
    return EntryPods(selector, min(numbers), scrape.port)


def _is_pod(backend: EntryBackend) -> bool:
    return backend.behind is not None and backend.behind.kind == "Pod"


def _pods_key(pods: EntryPods) -> tuple[object, ...]:
    return pods.port, *sorted(pods.selector.items())


def _port_number(intent: Intent, scrape: RequestedScrape, ports: service_entries.Ports) -> int:
    """Returns the scrape's port as a number. Raises UnbuildableError for an unknown name."""
    if isinstance(scrape.port, int):
        return scrape.port
    if scrape.port not in ports:
        whose = f"the {intent.subject.ref.kind}"
        raise endpoints.unknown_port(intent, scrape, list(filter(None, ports)), whose)
    if not 1 <= (number := ports[scrape.port]) <= 65535:
        problem = f'the port "{scrape.port}" comes to {number}, which is not a port number'
        raise endpoints.unsupported(intent, scrape, problem, "Use a number from 1 to 65535.")
    return number


def _bad_address_finding(intent: Intent, host: str, place: RequestPlace) -> Finding | None:
    if not addresses.is_host(host):
        problem, fix = f'"{host}" is neither an IP nor a host name', "Correct it."
    elif what := addresses.forbidden_ip_class(host):
        problem = f"{host} is {what}, which Kubernetes forbids in Endpoints"
        fix = "Use an address at which Prometheus can reach the machine."
    else:
        return None
    message = f"{problem}, so it is not scraped"
    return BAD_ADDRESS.finding(intent.subject.ref, message, fix, place.locate())


def _no_backend_finding(member: Resource, scrape: RequestedScrape, reason: str) -> Finding:
    fix = "Give it backends among the sources, or list the machines under a spec's `addresses`."
    location = member.locate("spec")
    if not reason:
        wanted = map(selectors.describe, selectors.requirements({"matchLabels": scrape.subset}))
        reason = f"none of its backends has the labels of the subset ({','.join(wanted)})"
        fix, location = "Correct the subset, or the backends' labels.", scrape.place.locate()
    return NO_BACKEND.finding(member.ref, f"nothing to scrape: {reason}", fix, location)
