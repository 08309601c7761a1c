"""What hand-written monitors already scrape, judged from pod templates alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from scrapeplan.inventory import kinds, scrapers, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets import engine
from scrapeplan.targets.kubernetes import stand_ins
from scrapeplan.targets.kubernetes.cluster import service_of
from scrapeplan.targets.prometheus.scraping import Target


def covered(
    inventory: Inventory, ignore: Callable[[Monitor], bool]
) -> Mapping[tuple[Ref, int, str], Ref]:
    """Returns the first monitor that scrapes each (object, port, path), of those not ignored."""
    return {(t.object, t.port, t.path): t.monitor for t in reversed(scraped(inventory, ignore))}


def scraped(inventory: Inventory, ignore: Callable[[Monitor], bool]) -> Sequence[Target]:
    """Returns the targets of the monitors that are not ignored.

    Every workload counts with one stand-in pod, so the answer stays as pods come and go.
    """
    if all(ignore(scrapers.monitor_of(each)) for each in inventory.of_kind(*kinds.ALL_MONITORS)):
        return ()
    return engine.predict(_templates_only(inventory), only=lambda each: not ignore(each)).targets


def _templates_only(inventory: Inventory) -> Inventory:
    objects = dict(inventory.objects)
    for each in inventory.of_kind("Endpoints", "EndpointSlice"):
        service = inventory.get(service_of(each))
        if service and service.spec.get("selector"):
            del objects[each.ref]
    counted = {each.ref for each in workloads.with_own_templates(inventory)}
    for each in inventory.of_kind(*kinds.WORKLOADS):
        if each.ref not in counted and _is_stood_for(each, inventory):
            del objects[each.ref]
        elif each.ref.kind == "Pod" or stand_ins.IDLE in each.body or workloads.is_off(each):
            body = {k: v for k, v in each.body.items() if k not in ("status", stand_ins.IDLE)}
            spec = {key: value for key, value in each.spec.items() if key != "replicas"}
            objects[each.ref] = replace(each, body=body | {"spec": spec})
    # Listed kinds would say that a workload without pods has none.
    return replace(inventory, objects=objects, listed=inventory.listed - set(kinds.WORKLOADS))


def _is_stood_for(workload: Resource, inventory: Inventory) -> bool:
    """Returns False for a copy of a template that the inventory lacks."""
    parent = workloads.controller(workload)
    if parent is None or parent.ref in inventory.objects:
        return True
    return workloads.top_owner(workload, inventory) in inventory.objects
