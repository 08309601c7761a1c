"""What hand-written monitors already scrape, judged from pod templates alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from scrapeplan.inventory import kinds, scrapers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets import engine
from scrapeplan.targets.kubernetes import synthetic_pods
from scrapeplan.targets.kubernetes.cluster import service_of
from scrapeplan.targets.prometheus.scraping import Target


def monitors_by_endpoint(
    inventory: Inventory, ignore: Callable[[Monitor], bool]
) -> Mapping[tuple[Ref, int, str], Ref]:
    """Returns the first monitor that scrapes each (object, port, path), of those not ignored."""
    return {
        (target.object, target.port, target.path): target.monitor
        for target in reversed(scraped(inventory, ignore))
    }


def scraped(inventory: Inventory, ignore: Callable[[Monitor], bool]) -> Sequence[Target]:
    """Returns the targets of the monitors that are not ignored.

    Every workload counts with one stand-in pod, so the answer stays as pods come and go.
    """
    if all(
        ignore(scrapers.monitor_of(monitor)) for monitor in inventory.of_kind(*kinds.ALL_MONITORS)
    ):
        return ()
    return engine.predict(
        _templates_only(inventory), only=lambda monitor: not ignore(monitor)
    ).targets


def _templates_only(inventory: Inventory) -> Inventory:
    """Returns the inventory without running pods and their endpoints, so that templates decide."""
    objects = dict(inventory.objects)
    for endpoints in inventory.of_kind("Endpoints", "EndpointSlice"):
        service = inventory.get(service_of(endpoints))
        if service and service.spec.get("selector"):
            del objects[endpoints.ref]
    counted = {workload.ref for workload in workloads.with_own_templates(inventory)}
    for workload in inventory.of_kind(*kinds.WORKLOADS):
        if workload.ref not in counted and _has_owner_in(workload, inventory):
            del objects[workload.ref]
        elif (
            workload.ref.kind == "Pod"
            or synthetic_pods.IDLE in workload.body
            or workloads.is_scaled_to_zero(workload)
        ):
            body = {
                key: value
                for key, value in workload.body.items()
                if key not in ("status", synthetic_pods.IDLE)
            }
            spec = {key: value for key, value in workload.spec.items() if key != "replicas"}
            objects[workload.ref] = replace(workload, body=body | {"spec": spec})
    # Listed kinds would say that a workload without pods has none.
    return replace(inventory, objects=objects, listed=inventory.listed - set(kinds.WORKLOADS))


def _has_owner_in(workload: Resource, inventory: Inventory) -> bool:
    """Returns False for a pod or ReplicaSet whose controllers are all absent from the inventory."""
    parent = workloads.controller(workload)
    if parent is None or parent.ref in inventory.objects:
        return True
    return workloads.top_owner(workload, inventory) in inventory.objects
