"""What `prune` removes: whatever is ours in the cluster, and not in the plan."""

from dataclasses import dataclass, replace

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Resource
from scrapeplan.plan import guard, present
from scrapeplan.plan.records import Plan
from scrapeplan.settings import Settings


@dataclass(frozen=True, slots=True)
class Leftovers:
    objects: tuple[Resource, ...]
    # Other people's Services that still carry a label of ours.
    patched: tuple[Resource, ...]


def leftovers(plan: Plan, cluster: Inventory, settings: Settings) -> Leftovers:
    """Raises UnsafeRunError if the deletion guard objects."""
    planned = {each.ref for each in plan.objects}
    plan = replace(
        plan, present=tuple(e for e in plan.present if settings.manages(e.ref.namespace))
    )
    objects = [each for each in plan.present if each.ref not in planned]
    going = {each.ref for each in objects}
    guard.enforce(guard.deleted(plan, going, cluster), plan, settings.deletion_guard)
    wanted = {patch.service for patch in plan.patches}
    patched = [
        service
        for service in cluster.of_kind("Service")
        if present.patched_labels(service)
        and service.ref not in wanted
        and settings.manages(service.ref.namespace)
        and all(each.ref in going for each in present.relying_on_patch(service, cluster))
    ]
    return Leftovers(tuple(objects), tuple(patched))
