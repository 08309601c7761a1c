"""A Service that stops answering, while scrapes still go to it by name, as to a prober."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scrapeplan.features.diff import edits
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory import workloads
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.targets import service_hosts
from scrapeplan.targets.changes import TargetChange
from scrapeplan.targets.prometheus.scraping import Target
from scrapeplan.targets.service_hosts import Address


def between(before: Side, after: Side, changes: Sequence[TargetChange]) -> Iterator[Unknown]:
    """Yields each such Service. Prometheus keeps the targets, and their scrapes may all fail."""
    earlier = {id(now): was for was, now, _ in changes if was and now}
    reaching = defaultdict[tuple[Address, Address], list[Target]](list)
    for each in after.targets:
        new = service_hosts.address_of(each, after.inventory)
        if new and (old := service_hosts.address_of(earlier.get(id(each), each), before.inventory)):
            reaching[old, new].append(each)
    for (old, new), targets in reaching.items():
        was = before.inventory.get(old.service)
        if was is None or not service_hosts.forwards(was, old.port):
            continue
        if fault := _fault(old, new, before, after):
            monitors = sorted({each.monitor for each in targets})
            edited = _edits([*fault.suspects, new.service, *monitors], before, after)
            place, is_in_base = next(edited, (was.locate(), True))
            reason = f"{new.service} {fault.predicate}, and {_use(targets)}"
            yield Unknown(reason, place, new.service, is_in_base)


class _Fault(NamedTuple):
    predicate: str
    # The workloads whose edits may have led to it.
    suspects: Sequence[Ref] = ()


def _fault(old: Address, new: Address, before: Side, after: Side) -> _Fault | None:
    """Returns why the new address may not answer, where the old one seemed to."""
    if after.inventory.was_deleted(new.service):
        return _Fault("was deleted")
    if (service := after.inventory.get(new.service)) is None:
        is_beside = new.service != old.service and new.service.namespace == old.service.namespace
        return _Fault(f"is not in the input, unlike {old.service}") if is_beside else None
    if not service_hosts.forwards(service, new.port):
        return _Fault(f"{'no longer has the' if old == new else 'has no'} port {new.port}")
    was = service_hosts.listeners(old, before.analysis.prediction.cluster)
    now = service_hosts.listeners(new, after.analysis.prediction.cluster)
    owners = sorted({each.pod.owner for each in was})
    if was and not now:
        return _Fault(f"no longer reaches {some(owners)} on port {new.port}", owners)
    if was and was[0].is_declared and not now[0].is_declared:
        leads = f"leads to port {now[0].port} of {some(each.pod.owner for each in now)}"
        return _Fault(f"{leads}, which is not declared there", owners)
    return None


def _edits(refs: Sequence[Ref], before: Side, after: Side) -> Iterator[tuple[Location, bool]]:
    """Yields where these objects were edited, and whether that place is in the base."""
    for ref in refs:
        was, now = before.inventory.get(ref), after.inventory.get(ref)
        if now and workloads.is_off(now):
            yield now.locate("spec", "replicas"), False
        yield from ((e.cause.location, e.cause.is_in_base) for e in edits.between(was, now))


def _use(targets: Sequence[Target]) -> str:
    if probed := some(filter(None, (each.probed for each in targets))):
        return f"it is the prober for {probed}"
    return f"it is the address of a target of {some(each.monitor for each in targets)}"
