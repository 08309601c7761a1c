"""Which objects are created, updated and deleted."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from scrapeplan.features.diff import edits, fields
from scrapeplan.features.diff.accounting import shown_fields
from scrapeplan.features.diff.records import Action, ObjectChange, Role
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.plan.reconcile.changes import patch_body
from scrapeplan.plan.records import Plan


def between_plans(before: Side, after: Side) -> list[ObjectChange]:
    """Returns the changes to the objects and Service patches that scrapeplan writes."""
    managed = _managed_monitors(before.plan, after.plan)

    def bodies(side: Side) -> dict[Ref, Json]:
        # A monitor that is taken over or given back exists on both sides.
        existing = map(live_objects.as_planned, filter(None, map(side.inventory.get, managed)))
        return {resource.ref: resource.body for resource in (*existing, *side.plan.objects)}

    changes = _object_changes("generated", bodies(before), bodies(after))
    return [
        *_mark_managed(changes, managed),
        *_object_changes("patch", _patch_bodies(before.plan), _patch_bodies(after.plan)),
    ]


def hand_written(before: Side, after: Side) -> list[ObjectChange]:
    """Returns the changes to the monitors and servers that someone else applies."""
    shown_kinds = (*kinds.MONITORS, *kinds.SERVERS, *kinds.OTHER_SCRAPERS)
    managed = _managed_monitors(before.plan, after.plan)

    def bodies(side: Side) -> dict[Ref, Json]:
        return {
            resource.ref: shown_fields.of(resource)
            for resource in (
                *side.inventory.of_kind(*shown_kinds),
                *side.inventory.refused_in(None),
            )
            if resource.ref.kind in shown_kinds
            and not ownership.is_generated(resource)
            and resource.ref not in managed
            and not _has_same_body(resource.ref, before, after)
        }

    return list(_object_changes("hand-written", bodies(before), bodies(after)))


def _has_same_body(ref: Ref, before: Side, after: Side) -> bool:
    """Returns whether both sides have the very same body, which saves comparing them."""
    old, new = before.inventory.get(ref), after.inventory.get(ref)
    has_refusals = any(side.inventory.refusals for side in (before, after))
    return bool(old and new and old.body is new.body and not has_refusals)


def pending(plan: Plan, inputs: Inputs) -> list[ObjectChange]:
    """Returns what `up`, and `prune` after it, would write to the cluster."""
    assert inputs.cluster is not None
    changes = [
        change
        for write in plan.writes
        # Pulumi writes an object whose lists are in another order, so here that is a change.
        for change in _object_changes(
            "patch" if write.is_patch else "generated",
            {write.ref: write.before} if write.before else {},
            {write.ref: write.after} if write.after else {},
            unordered=("ports",),
        )
    ]
    return _mark_managed(changes, _managed_monitors(plan))


def _managed_monitors(*plans: Plan) -> set[Ref]:
    """Returns the hand-written monitors that these plans apply or have applied."""
    resources = (resource for plan in plans for resource in (*plan.objects, *plan.present))
    return {resource.ref for resource in resources if ownership.is_hand_written(resource)}


def _mark_managed(changes: Iterable[ObjectChange], managed: Collection[Ref]) -> list[ObjectChange]:
    return [_as_managed(change) if change.ref in managed else change for change in changes]


def _as_managed(change: ObjectChange) -> ObjectChange:
    """Gives a change the role "managed", and hides scrapeplan's bookkeeping annotations.

    The owner label is enough to show that a monitor is taken over or given back.
    """
    bookkeeping = (ownership.APPLIED_AS_ANNOTATION, ownership.SOURCE_ANNOTATION)
    shown = tuple(field for field in change.fields if field.path[-1] not in bookkeeping)
    return replace(change, role="managed", fields=shown or change.fields)


def _object_changes(
    role: Role,
    old: Mapping[Ref, Json],
    new: Mapping[Ref, Json],
    unordered: Collection[str] = fields.UNORDERED,
) -> Iterator[ObjectChange]:
    """Yields a change for each object whose body differs. Updates and patches list fields."""
    empty_patch = patch_body({})
    for ref in sorted(ref for ref in {*old, *new} if old.get(ref) != new.get(ref)):
        action: Action = "create" if ref not in old else "update" if ref in new else "delete"
        if action != "update" and role != "patch":
            yield ObjectChange(ref, action, role)
        elif changed := edits.shown_changes(
            old.get(ref, empty_patch), new.get(ref, empty_patch), unordered
        ):
            yield ObjectChange(ref, action, role, tuple(changed))


def _patch_bodies(plan: Plan) -> dict[Ref, Json]:
    return {patch.service: patch_body(patch.labels) for patch in plan.patches}
