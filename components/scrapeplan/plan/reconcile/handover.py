"""Moves a Service from a shared monitor to another monitor, with no gap in its series.

Prometheus sees a changed Service at once, and a changed monitor only after a reload. So a Service
that leaves keeps the old monitor's label and annotations, and the label now names the successor.
The old monitor's selector excludes that value, which takes effect in the reload that brings the
successor. Nothing tells us when that reload is over, so the marks stay until the next move.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from scrapeplan.inventory import ownership, sharing, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.settings import Settings


class Handover(NamedTuple):
    objects: dict[Ref, Resource]
    # The shared monitors that no request asks for, and that a Service still relies on.
    kept: set[Ref]
    # For a shared monitor, the new monitors that must exist before it drops their Services.
    prerequisites: dict[Ref, frozenset[Ref]]


def arrange(
    planned: Mapping[Ref, Resource],
    held: Collection[Ref],
    ours: Collection[Ref],
    cluster: Inventory,
    settings: Settings,
) -> Handover:
    """Returns the planned objects, changed so that a moving Service is selected throughout."""
    objects = dict(planned)
    for ref, resource in planned.items():
        if ref.kind == "Service" and ref not in held and (live := cluster.get(ref)):
            objects[ref] = _with_old_marks(resource, live, planned, ours, cluster, settings)
    needed, successors = set[Ref](), defaultdict[Ref, set[Ref]](set)
    for service in _services_after(objects, ours, cluster):
        for monitor, successor in sharing.memberships(service).items():
            # After a run that broke off, a held Service may name a successor that never came.
            if successor != monitor and (successor in planned or cluster.get(successor)):
                successors[monitor].add(successor)
            else:
                needed.add(monitor)
    kept = {
        ref
        for ref in needed - planned.keys()
        if ref in ours
        and ref.namespace not in settings.release
        and not stack_objects.is_terminating(ref.namespace, cluster)
    }
    objects |= {ref: live_objects.as_planned(cluster.objects[ref]) for ref in kept}
    prerequisites = {}
    for ref in [ref for ref in (*successors, *kept) if ref in objects]:
        selector = sharing.selector(ref.name, [successor.name for successor in successors[ref]])
        objects[ref] = drafts.with_spec(objects[ref], {"selector": selector})
        new = frozenset(successor for successor in successors[ref] if not cluster.get(successor))
        if new and cluster.get(ref):
            prerequisites[ref] = new
    return Handover(objects, kept, prerequisites)


def _services_after(
    planned: Mapping[Ref, Resource], ours: Collection[Ref], cluster: Inventory
) -> Iterable[Resource]:
    """Yields the generated Services that there will be: the plan's, and those of other owners."""
    yield from (resource for resource in planned.values() if resource.ref.kind == "Service")
    for live in cluster.of_kind("Service"):
        if ownership.owner_of(live) and live.ref not in ours and live.ref not in planned:
            yield live


def _with_old_marks(
    service: Resource,
    live: Resource,
    planned: Collection[Ref],
    ours: Collection[Ref],
    cluster: Inventory,
    settings: Settings,
) -> Resource:
    """Returns the planned Service with the marks of the shared monitors that it is leaving."""
    own = service.ref._replace(kind="ServiceMonitor")
    successor = next(iter(sharing.memberships(service)), own)
    for old, named in sharing.memberships(live).items():
        monitor = cluster.get(old)
        is_scraping = monitor is not None and sharing.selects(monitor, live)
        if monitor is None or old in ours or old in planned:
            stays = is_scraping or named == successor
        else:
            # We cannot make another stack's monitor exclude the Service,
            # so a later run removes the label.
            stays = is_scraping and bool(settings.owner) and not cluster.get(successor)
        if stays and old != successor:
            marks = {
                key: value
                for key, value in live.annotations.items()
                if sharing.monitor_in_key(key) == old.name
            }
            service = drafts.with_labels(service, {sharing.label(old.name): successor.name})
            service = drafts.with_annotations(service, marks)
    return service
