"""What a run may delete, and whether it must stop. Every command gets its answer from here."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from scrapeplan.errors import UnsafeRunError, listing
from scrapeplan.intents import links
from scrapeplan.inventory import kinds, ownership, selection, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import live_objects
from scrapeplan.plan.records import Plan


@dataclass(frozen=True, slots=True)
class Leftovers:
    """What is ours in the cluster, and is no longer wanted."""

    objects: tuple[Resource, ...]
    # Other people's Services that carry a label of ours, which no remaining monitor selects.
    patched: tuple[Resource, ...]


def reason_to_stop(plan: Plan, inputs: Inputs) -> str | None:
    """Returns the deletion guard's objection: losing many monitors at once is likely an accident.

    Each subject counts as one monitor, shared or not. With no cluster or no stack, nothing
    is written, so nothing stops.
    """
    settings, cluster = inputs.settings, inputs.cluster
    if cluster is None or settings.owner is None:
        return None
    lost, guard = lost_monitors(plan, cluster), settings.deletion_guard
    in_reach = (
        each
        for each in plan.present
        if each.ref in plan.state.objects or settings.manages(each.ref.namespace)
    )
    total = max(len(sharing.by_subject(in_reach)), len(lost))
    if len(lost) <= guard.max_count or 100 * len(lost) <= guard.max_percent * total:
        return None
    # The words in it keep `pulumi config set` from reading the digest as a number.
    exact = hashlib.sha256("\n".join(lost).encode()).hexdigest()[:12]
    digest = f"lose-{len(lost)}-{exact}"
    if guard.accept == digest:
        return None
    return (
        f"Stopped by the deletion guard: this run would lose {len(lost)} of {total} monitors.\n"
        f"{listing(lost)}\n"
        "If the sources are right and this is what you want, accept exactly this set:\n"
        f"  pulumi config set --path scrapeplan:deletionGuard.accept {digest}"
    )


def require_safe(plan: Plan) -> None:
    """Raises UnsafeRunError if the plan must not be applied. Whatever writes calls this first."""
    if plan.stop:
        raise UnsafeRunError(plan.stop)


def lost_monitors(plan: Plan, cluster: Inventory) -> list[str]:
    """Returns, in order, the monitors that the plan deletes, hides or detaches, each with which."""
    return sorted([*_deleted(plan, cluster), *_hidden(plan, cluster), *_detached(plan, cluster)])


def leftovers(plan: Plan, inputs: Inputs) -> Leftovers:
    """Returns what `prune` may remove. It keeps to the stack's namespaces."""
    assert inputs.cluster is not None
    settings, planned = inputs.settings, {each.ref for each in plan.objects}
    staying = planned | _awaiting_successors(plan)
    objects = [
        each
        for each in plan.present
        if each.ref not in staying and settings.manages(each.ref.namespace)
    ]
    going, wanted = {each.ref for each in objects}, {patch.service for patch in plan.patches}
    patched = [
        service
        for service in plan.patched
        if service.ref not in wanted
        and settings.manages(service.ref.namespace)
        and live_objects.patched_labels(service)
        and all(e.ref in going for e in live_objects.relying_on_patch(service, inputs.cluster))
    ]
    return Leftovers(tuple(objects), tuple(patched))


def _awaiting_successors(plan: Plan) -> set[Ref]:
    """Returns the objects of the subjects whose planned monitors do not serve them yet.

    That is so between a change of layout or group and the `up` that carries it out.
    """
    planned, waiting = sharing.by_subject(plan.objects), set[Ref]()
    for key, objects in sharing.by_subject(plan.present).items():
        now = {each.ref for each in objects}
        if any(each.ref not in now for each in _monitors(planned.get(key, []))):
            waiting |= now
    return waiting


def _deleted(plan: Plan, cluster: Inventory) -> Iterator[str]:
    """Pulumi deletes what its state has and the plan lacks."""
    planned = sharing.by_subject(plan.objects)
    going = plan.state.objects - {each.ref for each in plan.objects}
    for key, objects in sharing.by_subject(plan.present).items():
        after = planned.get(key, [])
        is_left_without = not after or (_monitors(objects) and not _monitors(after))
        is_deleted = is_left_without and any(each.ref in going for each in objects)
        if is_deleted and not live_objects.is_going(key[0], cluster):
            yield f"{_named(_monitor(objects), key)} (deleted)"


def _detached(plan: Plan, cluster: Inventory) -> set[str]:
    """Returns the hand-written monitors that lose a Service when its label is taken away."""
    planned = {patch.service: patch.labels for patch in plan.patches}
    return {
        f"{monitor.ref} (detached from its Services)"
        for service in plan.patched
        if service.ref in plan.state.patches
        and links.LABEL not in planned.get(service.ref, ())
        and not live_objects.is_going(service.ref.namespace, cluster)
        for monitor in live_objects.relying_on_patch(service, cluster)
        if not ownership.owner_of(monitor)
    }


def _hidden(plan: Plan, cluster: Inventory) -> Iterator[str]:
    """Yields the monitors that a server selects now, and would not once the plan is applied."""
    planned = sharing.by_subject(plan.objects)
    taken_over = (live for each in plan.objects if (live := cluster.get(each.ref)))
    for key, objects in sharing.by_subject((*plan.present, *taken_over)).items():
        if _monitors(planned.get(key, [])):
            yield from sorted(_deselected(key, objects, planned[key], cluster))[:1]


def _deselected(
    key: sharing.SubjectKey, now: list[Resource], planned: list[Resource], cluster: Inventory
) -> Iterator[str]:
    """An external subject may have several monitors, and servers select each kind apart."""
    successors = {each.ref: each for each in planned}
    for before in _monitors(now):
        after = successors.get(before.ref) or _monitor(planned)
        if server := _loses_sight(before, after, cluster):
            yield f"{_named(before, key)} (hidden from {server})"


def _named(monitor: Resource, key: sharing.SubjectKey) -> str:
    return f"{monitor.ref} for {key[1]}" if sharing.is_shared(monitor) else str(monitor.ref)


def _monitors(objects: list[Resource]) -> list[Resource]:
    return [each for each in objects if each.ref.kind in kinds.MONITORS]


def _monitor(objects: list[Resource]) -> Resource:
    return min(objects, key=lambda each: (each.ref.kind not in kinds.MONITORS, each.ref))


def _loses_sight(before: Resource, after: Resource, cluster: Inventory) -> str | None:
    if cluster.forbidden.intersection(kinds.SERVERS):
        # With the servers out of sight, any label that goes may be the one they select on.
        lost = dict(before.labels.items() - after.labels.items()).keys() - {ownership.OWNER_LABEL}
        return f"any server that selects on {min(lost)}" if lost else None
    servers = selection.servers_selecting(before, cluster)
    return next((str(e.ref) for e in servers if not selection.selects(e, after, cluster)), None)
