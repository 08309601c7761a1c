"""Whether a run must stop, and what `prune` may remove. Every command gets its answer from here."""

from dataclasses import dataclass

from scrapeplan.errors import UnsafeRunError, listing
from scrapeplan.inventory import ownership, stack_objects
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.pipeline import guard, unrendered
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.records import Plan, StackState


@dataclass(frozen=True, slots=True)
class Leftovers:
    """Our unrequested objects that Pulumi cannot delete, because its state lacks them."""

    objects: tuple[Resource, ...]
    # Other people's Services that carry a label of ours, which no remaining monitor selects.
    patched: tuple[Resource, ...]


def require_safe(plan: Plan) -> None:
    """Raises UnsafeRunError if the plan must not be applied. Whatever writes calls this first."""
    if plan.stop:
        raise UnsafeRunError(plan.stop)


def require_rendered(inputs: Inputs) -> None:
    """Raises UnsafeRunError if a part of a source is unknown, for a run that only deletes."""
    if parts := unrendered.parts_blocking_deletion(inputs):
        raise UnsafeRunError(
            "Nothing is removed while a part of a source is not rendered:\n"
            f"{listing(part.reason for part in parts)}\n{unrendered.FIX}"
        )


def leftovers(plan: Plan, inputs: Inputs, state: StackState) -> Leftovers:
    """Returns what `prune` may remove in the stack's namespaces, given Pulumi's real state."""
    assert inputs.cluster is not None
    still_serving = _awaiting_successors(plan)
    objects, patched = list[Resource](), list[Resource]()
    for change in plan.changes:
        live = change.live
        if change.action != "delete" or live is None or state.has(change.ref, change.is_patch):
            continue
        if not inputs.settings.manages(change.ref.namespace):
            continue
        if change.is_patch:
            patched.append(live)
        elif _was_generated_by_pulumi(live) and change.ref not in still_serving:
            objects.append(live)
    removed = {live.ref for live in objects}
    unused = []
    for service in filter(stack_objects.patched_labels, patched):
        monitors = stack_objects.monitors_using_patch(service, inputs.cluster)
        if all(monitor.ref in removed for monitor in monitors):
            unused.append(service)
    return Leftovers(tuple(objects), tuple(unused))


def _was_generated_by_pulumi(live: Resource) -> bool:
    """Returns whether a run of ours generated the object, and nobody wrote or copied it."""
    managers = {entry.get("manager") for entry in live.metadata.get("managedFields", ())}
    return ownership.is_generated(live) and (not managers or ownership.FIELD_MANAGER in managers)


def _awaiting_successors(plan: Plan) -> set[Ref]:
    """Returns the objects of the subjects whose planned monitors are not in the cluster yet.

    That is so between a change of layout or group and the `up` that carries it out.
    """
    planned, waiting = guard.by_monitor(plan.objects), set[Ref]()
    for key, objects in guard.by_monitor(plan.present).items():
        existing = {live.ref for live in objects}
        successors = guard.monitors_among(planned.get(key, []))
        if any(monitor.ref not in existing for monitor in successors):
            waiting |= existing
    return waiting
