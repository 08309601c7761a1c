"""What `prune` removes: whatever is ours in the cluster, and not in the plan."""

from dataclasses import dataclass, replace

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Resource
from scrapeplan.plan import guard, live_objects
from scrapeplan.plan.records import Plan, StackState
from scrapeplan.settings import Settings


@dataclass(frozen=True, slots=True)
class Leftovers:
    objects: tuple[Resource, ...]
    # Other people's Services that still carry a label of ours.
    patched: tuple[Resource, ...]


def leftovers(plan: Plan, cluster: Inventory, settings: Settings) -> Leftovers:
    """Raises UnsafeRunError if the deletion guard objects."""
    found = _unwanted(plan, cluster, settings)
    plan = replace(
        plan, present=tuple(e for e in plan.present if settings.manages(e.ref.namespace))
    )
    going = {each.ref for each in found.objects}
    guard.enforce(guard.deleted(plan, going, cluster), plan, settings.deletion_guard)
    return found


def unrecorded(plan: Plan, cluster: Inventory, settings: Settings, state: StackState) -> list[str]:
    """The leftovers that `pulumi up` will not remove, because its state does not have them."""
    found = _unwanted(plan, cluster, settings)
    return [
        *(str(each.ref) for each in found.objects if each.ref not in state.objects),
        *(f"{each.ref} (our label)" for each in found.patched if each.ref not in state.patches),
    ]


def _unwanted(plan: Plan, cluster: Inventory, settings: Settings) -> Leftovers:
    planned = {each.ref for each in plan.objects}
    objects = [
        each
        for each in plan.present
        if each.ref not in planned and settings.manages(each.ref.namespace)
    ]
    going = {each.ref for each in objects}
    wanted = {patch.service for patch in plan.patches}
    patched = [
        service
        for service in cluster.of_kind("Service")
        if live_objects.patched_labels(service)
        and service.ref not in wanted
        and settings.manages(service.ref.namespace)
        and all(each.ref in going for each in live_objects.relying_on_patch(service, cluster))
    ]
    return Leftovers(tuple(objects), tuple(patched))
