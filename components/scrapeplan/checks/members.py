"""A shared monitor as each of its members has it, so that checks and `explain` go by subject."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

from scrapeplan.intents.rules import META, literal
from scrapeplan.inventory import ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import Endpoint, Monitor
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.engine import Outcome
from scrapeplan.targets.prometheus import pools
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import Rule
from scrapeplan.targets.prometheus.scraping import Target

_PORT_NAME = (f"{META}endpoint_port_name", f"{META}endpointslice_port_name")


@dataclass(frozen=True, slots=True, kw_only=True)
class Member(Monitor):
    """A shared monitor with one member's subject, ports and place in the files."""

    service: Ref


def about(monitor: Monitor) -> Ref:
    """Returns the object that findings on this monitor name: for a member, its Service."""
    return monitor.service if isinstance(monitor, Member) else monitor.ref


def split(outcome: Outcome, inventory: Inventory) -> Iterator[Outcome]:
    """Yields an outcome for each member of a shared monitor, and any other outcome as it is."""
    monitor = outcome.monitor
    if not sharing.is_shared(monitor):
        yield outcome
        return
    targets = defaultdict[tuple[str, Ref | None], list[Target]](list)
    for target in outcome.targets:
        targets[target.pool, target.service].append(target)
    for service in sharing.members(monitor, inventory):
        endpoints, found = [], []
        for i, endpoint in enumerate(monitor.endpoints):
            ports = _ports(service, monitor, int(endpoint.path[-1]))
            endpoints += [endpoint._replace(port=port) for port in ports]
            for pool in outcome.pools[i : i + 1]:
                # With several ports, or none that works, only another run tells them apart.
                own = targets[endpoint.pool, service.ref] if len(ports) == 1 else []
                found += [_narrowed(pool, service.ref, port, own) for port in ports]
        yield replace(outcome, monitor=_member(monitor, service, endpoints), pools=tuple(found))


def _ports(service: Resource, monitor: Monitor, endpoint: int) -> list[str]:
    named = service.annotations.get(sharing.endpoint_key(monitor.ref.name, endpoint, "port"))
    return [named] if named else [each.get("name", "") for each in service.spec.get("ports", ())]


def _member(monitor: Monitor, service: Resource, endpoints: Sequence[Endpoint]) -> Member:
    mark = {ownership.SUBJECT_ANNOTATION: ownership.marked_subject(service)}
    body = monitor.body | {"metadata": monitor.metadata | {"annotations": mark}}
    shared = {each.name: getattr(monitor, each.name) for each in fields(Monitor) if each.init}
    shared |= {"body": body, "origin": service.origin, "endpoints": tuple(endpoints)}
    return Member(**shared, service=service.ref)


def _narrowed(pool: Pool, service: Ref, port: str, targets: Sequence[Target]) -> Pool:
    """Returns the pool's part for one port of one Service. `targets` are those, if known."""
    if targets:
        sources = (pool.cluster.services[service],)
        return replace(pool, targets=tuple(targets), sources=sources, invalid=None)
    only = (
        Rule("keep", (f"{META}service_name",), literal(service.name), step="selector"),
        Rule("keep", _PORT_NAME, f";?{literal(port)};?", step="port"),
    )
    job = replace(pool.job, rules=(*only, *pool.job.rules))
    return replace(pools.run(job, pool.server, pool.monitor, pool.cluster), job=pool.job)
