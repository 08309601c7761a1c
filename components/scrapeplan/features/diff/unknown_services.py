"""A Service that stops answering, while scrapes still go to it by name, as to a prober."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scrapeplan.features.diff import edits
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory import workloads
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.targets import service_hosts
from scrapeplan.targets.prometheus.scraping import Target


def between(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields each such Service. Prometheus keeps the targets, and their scrapes may all fail."""
    reaching = defaultdict[tuple[Ref, int], list[Target]](list)
    for each in after.targets:
        if service := service_hosts.service_of(each):
            reaching[service, each.port].append(each)
    for (ref, port), targets in reaching.items():
        was, now = before.inventory.get(ref), after.inventory.get(ref)
        if was is None or not service_hosts.forwards(was, port):
            continue
        use = _use(targets)
        if after.inventory.was_deleted(ref):
            yield Unknown(f"{ref} was deleted, and {use}", was.locate(), ref, True)
        elif now and not service_hosts.forwards(now, port):
            yield Unknown(f"{ref} no longer has the port {port}, and {use}", now.locate(), ref)
        elif now and (owners := _left(ref, port, before, after)):
            reason = f"{ref} no longer reaches {some(owners)} on port {port}, and {use}"
            place, is_in_base = next(_edits((*owners, ref), before, after), (now.locate(), False))
            yield Unknown(reason, place, ref, is_in_base)


def _left(service: Ref, port: int, before: Side, after: Side) -> list[Ref]:
    """Returns the workloads that were behind the port, if none is there now."""
    was, now = (
        service_hosts.listeners(service, port, side.analysis.prediction.cluster)
        for side in (before, after)
    )
    return [] if now else sorted({each.pod.owner for each in was})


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
