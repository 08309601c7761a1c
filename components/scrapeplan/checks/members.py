"""Splits a shared monitor into one monitor for each of its member Services.

Checks and `explain` can then name the subject that is at fault, and not the shared monitor.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

from scrapeplan.intents.rules import META, literal
from scrapeplan.inventory import ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator.monitors import Monitor, MonitorEndpoint
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.engine import MonitorOutcome
from scrapeplan.targets.prometheus import pools
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import RelabelRule
from scrapeplan.targets.prometheus.scraping import Target

_PORT_NAME = (f"{META}endpoint_port_name", f"{META}endpointslice_port_name")


@dataclass(frozen=True, slots=True, kw_only=True)
class Member(Monitor):
    """A shared monitor with one member's subject, ports and place in the files."""

    service: Ref


def reported_object(monitor: Monitor) -> Ref:
    """Returns the object that findings on this monitor name: for a member, its Service."""
    return monitor.service if isinstance(monitor, Member) else monitor.ref


def split_all(outcomes: Iterable[MonitorOutcome], inventory: Inventory) -> Iterator[MonitorOutcome]:
    """Yields the outcomes, with that of each shared monitor split into its members' outcomes."""
    for outcome in outcomes:
        yield from split_by_member(outcome, inventory)


def split_by_member(outcome: MonitorOutcome, inventory: Inventory) -> Iterator[MonitorOutcome]:
    """Yields an outcome for each member of a shared monitor, and any other outcome as it is."""
    monitor = outcome.monitor
    if not sharing.is_shared(monitor):
        yield outcome
        return
    targets = defaultdict[tuple[str, Ref | None], list[Target]](list)
    for target in outcome.targets:
        targets[target.pool, target.service].append(target)
    for service in sharing.members(monitor, inventory):
        endpoints, member_pools = [], []
        for i, endpoint in enumerate(monitor.endpoints):
            ports = _port_names(service, monitor, int(endpoint.path[-1]))
            endpoints += [endpoint._replace(port=port) for port in ports]
            for pool in outcome.pools[i : i + 1]:
                # A target does not say which Service port it came from. With several ports, or
                # with no target, the job has to be run again for each port.
                known_targets = targets[endpoint.pool, service.ref] if len(ports) == 1 else []
                member_pools += [
                    _pool_for_port(pool, service.ref, port, known_targets) for port in ports
                ]
        yield replace(
            outcome, monitor=_member(monitor, service, endpoints), pools=tuple(member_pools)
        )


def _port_names(service: Resource, monitor: Monitor, endpoint: int) -> list[str]:
    """Returns the names of the Service's ports that the endpoint with this index scrapes."""
    named = service.annotations.get(sharing.endpoint_key(monitor.ref.name, endpoint, "port"))
    return [named] if named else [port.get("name", "") for port in service.spec.get("ports", ())]


def _member(monitor: Monitor, service: Resource, endpoints: Sequence[MonitorEndpoint]) -> Member:
    """Returns a copy of the shared monitor that has the Service's subject mark and origin."""
    mark = {ownership.SUBJECT_ANNOTATION: ownership.marked_subject(service)}
    body = monitor.body | {"metadata": monitor.metadata | {"annotations": mark}}
    shared = {field.name: getattr(monitor, field.name) for field in fields(Monitor) if field.init}
    shared |= {"body": body, "origin": service.origin, "endpoints": tuple(endpoints)}
    return Member(**shared, service=service.ref)


def _pool_for_port(pool: Pool, service: Ref, port: str, targets: Sequence[Target]) -> Pool:
    """Returns the part of the pool that scrapes one port of one Service.

    `targets` are that part's targets if they are known. Otherwise the job is run again.
    """
    if targets:
        sources = (pool.cluster.services[service],)
        return replace(pool, targets=tuple(targets), sources=sources, invalid=None)
    only = (
        RelabelRule("keep", (f"{META}service_name",), literal(service.name), step="selector"),
        RelabelRule("keep", _PORT_NAME, f";?{literal(port)};?", step="port"),
    )
    job = replace(pool.job, rules=(*only, *pool.job.rules))
    return replace(pools.run(job, pool.server, pool.monitor, pool.cluster), job=pool.job)
