"""What a run may delete, and whether it must stop. Every command gets its answer from here."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from scrapeplan.errors import UnsafeRunError, listing
from scrapeplan.intents import links
from scrapeplan.inventory import kinds, ownership, scrapers, selection, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.parsing import durations
from scrapeplan.pipeline import unrendered
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import live_objects
from scrapeplan.plan.records import Plan
from scrapeplan.settings import DeletionGuard

_DELETED = " (deleted)"


@dataclass(frozen=True, slots=True)
class Leftovers:
    """What is ours in the cluster, and is no longer wanted."""

    objects: tuple[Resource, ...]
    # Other people's Services that carry a label of ours, which no remaining monitor selects.
    patched: tuple[Resource, ...]


def reason_to_stop(plan: Plan, inputs: Inputs) -> str | None:
    """Returns the deletion guard's objection: losing many monitors at once is likely an accident.

    Each subject counts as one monitor, shared or not. With no cluster or no stack, nothing
    is written, so nothing stops. A watcher's run also counts the losses of the runs before it,
    or many small ones would slip past.
    """
    cluster = inputs.cluster
    if cluster is None or inputs.settings.owner is None:
        return None
    lost, guard = lost_monitors(plan, cluster), inputs.settings.deletion_guard
    earlier = _earlier_losses(plan, inputs).keys() - lost
    in_reach = (
        each
        for each in plan.present
        if each.ref in plan.state.objects or inputs.settings.manages(each.ref.namespace)
    )
    gone, count = sum(each.endswith(_DELETED) for each in earlier), len(lost) + len(earlier)
    total = max(len(_counted(in_reach)) + gone, count)
    if not lost or are_few(count, total, guard) or guard.accept == digest(lost):
        return None
    also = f", after {len(earlier)} that were lost in the last {guard.window}" if earlier else ""
    return (
        f"Stopped by the deletion guard: this run would lose {len(lost)} of {total} monitors"
        f"{also}.\n{listing(lost)}\n"
        "If the sources are right and this is what you want, accept exactly this set:\n"
        f"  pulumi config set --path scrapeplan:deletionGuard.accept {digest(lost)}"
    )


def losses_to_keep(plan: Plan, inputs: Inputs) -> Mapping[str, float]:
    """Returns the losses that a watcher's next run must count. Other runs add none."""
    if inputs.cluster is None or inputs.watched_at is None:
        return plan.state.losses
    lost = lost_monitors(plan, inputs.cluster)
    if lost and inputs.settings.deletion_guard.accept == digest(lost):
        return {}
    return _earlier_losses(plan, inputs) | dict.fromkeys(lost, inputs.watched_at)


def require_safe(plan: Plan) -> None:
    """Raises UnsafeRunError if the plan must not be applied. Whatever writes calls this first."""
    if plan.stop:
        raise UnsafeRunError(plan.stop)


def require_rendered(inputs: Inputs) -> None:
    """Raises UnsafeRunError if a part of a source is unknown, for a run that only deletes."""
    if parts := unrendered.holding(inputs):
        raise UnsafeRunError(
            "Nothing is removed while a part of a source is not rendered:\n"
            f"{listing(each.reason for each in parts)}\n{unrendered.FIX}"
        )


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


def are_few(count: int, total: int, guard: DeletionGuard) -> bool:
    """Returns whether the guard lets this many of the monitors go without being asked."""
    return count <= guard.max_count or 100 * count <= guard.max_percent * total


def digest(lost: list[str]) -> str:
    """Returns the word that accepts exactly these losses."""
    # The words in it keep `pulumi config set` from reading it as a number.
    exact = hashlib.sha256("\n".join(lost).encode()).hexdigest()[:12]
    return f"lose-{len(lost)}-{exact}"


def _earlier_losses(plan: Plan, inputs: Inputs) -> dict[str, float]:
    """Returns a watcher's losses within the window, less the monitors that have come back."""
    if inputs.watched_at is None or not plan.state.losses:
        return {}
    window = (durations.milliseconds(inputs.settings.deletion_guard.window) or 0) / 1000
    back = {
        _named(_monitor(objects), key) + _DELETED for key, objects in _counted(plan.present).items()
    }
    return {
        loss: when
        for loss, when in plan.state.losses.items()
        if inputs.watched_at - when < window and loss not in back
    }


def _awaiting_successors(plan: Plan) -> set[Ref]:
    """Returns the objects of the subjects whose planned monitors do not serve them yet.

    That is so between a change of layout or group and the `up` that carries it out.
    """
    planned, waiting = _counted(plan.objects), set[Ref]()
    for key, objects in _counted(plan.present).items():
        now = {each.ref for each in objects}
        if any(each.ref not in now for each in _monitors(planned.get(key, []))):
            waiting |= now
    return waiting


def _deleted(plan: Plan, cluster: Inventory) -> Iterator[str]:
    """Pulumi deletes what its state has and the plan lacks."""
    planned = _counted(plan.objects)
    going = plan.state.objects - {each.ref for each in plan.objects}
    for key, objects in _counted(plan.present).items():
        after = planned.get(key, [])
        is_left_without = not after or (_monitors(objects) and not _monitors(after))
        is_deleted = is_left_without and any(each.ref in going for each in objects)
        if is_deleted and not live_objects.is_going(key[0], cluster):
            yield _named(_monitor(objects), key) + _DELETED


def _detached(plan: Plan, cluster: Inventory) -> set[str]:
    """Returns the hand-written monitors that lose a Service when its label is taken away."""
    planned = {patch.service: patch.labels for patch in plan.patches}
    going = plan.state.objects - {each.ref for each in plan.objects}
    return {
        f"{monitor.ref} (detached from its Services)"
        for service in plan.patched
        if service.ref in plan.state.patches
        and links.LABEL not in planned.get(service.ref, ())
        and not live_objects.is_going(service.ref.namespace, cluster)
        for monitor in live_objects.relying_on_patch(service, cluster)
        # A managed monitor that is deleted has been counted.
        if not ownership.is_generated(monitor) and monitor.ref not in going
    }


def _hidden(plan: Plan, cluster: Inventory) -> Iterator[str]:
    """Yields the monitors that a server selects now, and would not once the plan is applied."""
    planned = _counted(plan.objects)
    taken_over = (live for each in plan.objects if (live := cluster.get(each.ref)))
    for key, objects in _counted((*plan.present, *taken_over)).items():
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


def _counted(objects: Iterable[Resource]) -> dict[sharing.SubjectKey, list[Resource]]:
    """Returns the objects by subject, with each Probe apart: it and a scrape are two monitors."""
    every = list(objects)
    probes = sharing.by_subject(each for each in every if each.ref.kind == "Probe")
    others = sharing.by_subject(each for each in every if each.ref.kind != "Probe")
    return others | {(ns, f"{mark} probed"): found for (ns, mark), found in probes.items()}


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
    others = (e for e in scrapers.servers_in(cluster) if selection.selects(e, before, cluster))
    servers = [*selection.servers_selecting(before, cluster), *others]
    return next((str(e.ref) for e in servers if not selection.selects(e, after, cluster)), None)
