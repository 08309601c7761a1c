"""Where each scrape of an external subject goes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import addresses
from scrapeplan.intents.addresses import Address
from scrapeplan.intents.records import Intent, Place, Scrape
from scrapeplan.inventory import selectors, service_entries
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Labels, Resource
from scrapeplan.inventory.service_entries import Backend
from scrapeplan.inventory.services import Backends
from scrapeplan.plan import endpoints

BAD_ADDRESS = Check("external/bad-address", "error")
NO_BACKEND = Check("external/no-backend", "warning")


class Pods(NamedTuple):
    """A ServiceEntry's pods. Their addresses change between runs, so a Service follows them."""

    selector: Labels
    port: int
    # The number again, or the name that the pods give to their port.
    target: int | str


class Reach(NamedTuple):
    scrape: Scrape
    # Sorted, and each with its port.
    addresses: tuple[Address, ...]
    pods: Pods | None


def reaches(
    intent: Intent, inventory: Inventory, templates: Backends
) -> tuple[list[Reach], list[Finding]]:
    """One for each scrape. What two of them ask for alike, the first alone gets."""
    member, findings, found = intent.subject.members[0], list[Finding](), []
    backends, reason = _backends(member, inventory)
    asked: dict[tuple[object, ...], Scrape] = {}
    for scrape in intent.scrapes:
        located = [*_listed(intent, scrape), *_behind(intent, scrape, backends, inventory)]
        pods = _pods(intent, scrape, backends, templates, inventory)
        if not located and not pods and member.ref.kind != "Monitor":
            findings.append(_no_backend(member, scrape, reason))
        usable = set[Address]()
        for address, place in sorted(located, key=lambda each: each[0]):
            # A name with a final dot is another spelling of the one without.
            machine = address._replace(host=address.host.removesuffix("."))
            if fault := _fault(intent, address.host, place):
                findings.append(fault)
            elif endpoints.is_first(intent, scrape, machine, asked):
                usable.add(address)
        if pods and not endpoints.is_first(intent, scrape, _key(pods), asked):
            pods = None
        found.append(Reach(scrape, tuple(sorted(usable)), pods))
    return found, findings


def _backends(member: Resource, inventory: Inventory) -> service_entries.Backends:
    if member.ref.kind == "ServiceEntry":
        return service_entries.backends(member, inventory)
    if member.ref.kind == "WorkloadEntry":
        return service_entries.alone(member)
    return service_entries.Backends(())


def _listed(intent: Intent, scrape: Scrape) -> Iterator[tuple[Address, Place]]:
    """An address with a port goes to the endpoints that name this port or, if none does, to all."""
    named = {each.port for each in intent.scrapes}
    for i, address in enumerate(intent.addresses):
        if address.port is None or address.port == scrape.port or address.port not in named:
            place = Place(intent.subject.members[0], ("spec", "addresses", i))
            yield Address(address.host, address.port or int(scrape.port)), place


def _behind(
    intent: Intent, scrape: Scrape, backends: tuple[Backend, ...], inventory: Inventory
) -> Iterator[tuple[Address, Place]]:
    member = intent.subject.members[0]
    for each in backends:
        if scrape.subset.items() <= each.labels.items() and not _is_pod(each):
            holder = inventory.get(each.behind) if each.behind else None
            field = "address" if holder else "endpoints"
            number = _number(intent, scrape, each.ports)
            yield Address(each.address, number), Place(holder or member, ("spec", field))


def _pods(
    intent: Intent,
    scrape: Scrape,
    backends: tuple[Backend, ...],
    templates: Backends,
    inventory: Inventory,
) -> Pods | None:
    """Pod templates count too, so that the objects stay as pods come and go."""
    entry = intent.subject.members[0]
    own = service_entries.selector_of(entry)
    if own is None or not service_entries.has_backends(entry):
        return None
    selector = {**scrape.subset, **own}
    if not scrape.subset.items() <= selector.items():
        return None
    selected = templates.of(replace(entry, body={"spec": {"selector": selector}})) or [
        inventory.objects[each.behind]
        for each in backends
        if each.behind and _is_pod(each) and selector.items() <= each.labels.items()
    ]
    if not selected:
        return None
    if not selector:
        problem = "its workloadSelector has no labels, and no Service can select every pod"
        raise endpoints.unsupported(intent, scrape, problem, "Give it labels, or ask for a subset.")
    usual = _number(intent, scrape, service_entries.ports_of(entry))
    # Istio prefers a container's port of the same name to the entry's numbers.
    named = {service_entries.named_ports(each).get(str(scrape.port)) for each in selected}
    numbers = {number or usual for number in named}
    if numbers == {usual}:
        return Pods(selector, usual, usual)
    if None in named:
        problem = (
            f'only some of its pods have a port named "{scrape.port}", and no Service can reach '
            f"the others on {usual} too"
        )
        fix = "Name the port in every pod, or ask for each subset apart."
        raise endpoints.unsupported(intent, scrape, problem, fix)
    return Pods(selector, min(numbers), scrape.port)


def _is_pod(backend: Backend) -> bool:
    return backend.behind is not None and backend.behind.kind == "Pod"


def _key(pods: Pods) -> tuple[object, ...]:
    return pods.port, *sorted(pods.selector.items())


def _number(intent: Intent, scrape: Scrape, ports: service_entries.Ports) -> int:
    if isinstance(scrape.port, int):
        return scrape.port
    if scrape.port not in ports:
        whose = f"the {intent.subject.ref.kind}"
        raise endpoints.unknown_port(intent, scrape, list(filter(None, ports)), whose)
    if not 1 <= (number := ports[scrape.port]) <= 65535:
        problem = f'the port "{scrape.port}" comes to {number}, which is not a port number'
        raise endpoints.unsupported(intent, scrape, problem, "Use a number from 1 to 65535.")
    return number


def _fault(intent: Intent, host: str, place: Place) -> Finding | None:
    if not addresses.is_host(host):
        problem, fix = f'"{host}" is neither an IP nor a host name', "Correct it."
    elif what := addresses.forbidden_as(host):
        problem = f"{host} is {what}, which Kubernetes forbids in Endpoints"
        fix = "Use an address at which Prometheus can reach the machine."
    else:
        return None
    message = f"{problem}, so it is not scraped"
    return BAD_ADDRESS.finding(intent.subject.ref, message, fix, place.locate())


def _no_backend(member: Resource, scrape: Scrape, reason: str) -> Finding:
    fix = "Give it backends among the sources, or list the machines under a spec's `addresses`."
    location = member.locate("spec")
    if not reason:
        wanted = map(selectors.describe, selectors.requirements({"matchLabels": scrape.subset}))
        reason = f"none of its backends has the labels of the subset ({','.join(wanted)})"
        fix, location = "Correct the subset, or the backends' labels.", scrape.place.locate()
    return NO_BACKEND.finding(member.ref, f"nothing to scrape: {reason}", fix, location)
