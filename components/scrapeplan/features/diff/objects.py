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
from scrapeplan.plan import live_objects
from scrapeplan.plan.changes import patch_body
from scrapeplan.plan.records import Plan


def between_plans(before: Side, after: Side) -> list[ObjectChange]:
    managed = _managed(before.plan, after.plan)

    def bodies(side: Side) -> dict[Ref, Json]:
        # A monitor that is taken over or given back exists on both sides.
        found = map(live_objects.as_planned, filter(None, map(side.inventory.get, managed)))
        return {each.ref: each.body for each in (*found, *side.plan.objects)}

    changes = _compared("generated", bodies(before), bodies(after))
    return [
        *_with_roles(changes, managed),
        *_compared("patch", _patches(before.plan), _patches(after.plan)),
    ]


def hand_written(before: Side, after: Side) -> list[ObjectChange]:
    """Changes to the monitors and Prometheus objects that someone else applies."""
    shown, managed = (
        (*kinds.MONITORS, *kinds.SERVERS, *kinds.OTHER_SCRAPERS),
        _managed(before.plan, after.plan),
    )
    old, new = (
        {
            each.ref: shown_fields.of(each)
            for each in (*inventory.of_kind(*shown), *inventory.refused_in(None))
            if each.ref.kind in shown and not ownership.is_generated(each)
            if each.ref not in managed and not _is_shared(each.ref, before, after)
        }
        for inventory in (before.inventory, after.inventory)
    )
    return list(_compared("hand-written", old, new))


def _is_shared(ref: Ref, before: Side, after: Side) -> bool:
    """Returns whether both sides have the very same body, which saves comparing them."""
    was, now = before.inventory.get(ref), after.inventory.get(ref)
    is_refused = any(side.inventory.refusals for side in (before, after))
    return bool(was and now and was.body is now.body and not is_refused)


def pending(plan: Plan, inputs: Inputs) -> list[ObjectChange]:
    """What `up`, and `prune` after it, would write to the cluster."""
    assert inputs.cluster is not None
    changes = [
        change
        for each in plan.writes
        # Pulumi writes an object whose lists are in another order, so here that is a change.
        for change in _compared(
            "patch" if each.is_patch else "generated",
            {each.ref: each.before} if each.before else {},
            {each.ref: each.after} if each.after else {},
            unordered=("ports",),
        )
    ]
    return _with_roles(changes, _managed(plan))


def _managed(*plans: Plan) -> set[Ref]:
    every = (each for plan in plans for each in (*plan.objects, *plan.present))
    return {each.ref for each in every if ownership.is_hand_written(each)}


def _with_roles(changes: Iterable[ObjectChange], managed: Collection[Ref]) -> list[ObjectChange]:
    return [_as_managed(each) if each.ref in managed else each for each in changes]


def _as_managed(change: ObjectChange) -> ObjectChange:
    """The owner label is enough to show that a monitor is taken over or given back."""
    marks = (ownership.APPLIED_AS_ANNOTATION, ownership.SOURCE_ANNOTATION)
    telling = tuple(each for each in change.fields if each.path[-1] not in marks)
    return replace(change, role="managed", fields=telling or change.fields)


def _compared(
    role: Role,
    old: Mapping[Ref, Json],
    new: Mapping[Ref, Json],
    unordered: Collection[str] = fields.UNORDERED,
) -> Iterator[ObjectChange]:
    blank = patch_body({})
    for ref in sorted(each for each in {*old, *new} if old.get(each) != new.get(each)):
        action: Action = "create" if ref not in old else "update" if ref in new else "delete"
        if action != "update" and role != "patch":
            yield ObjectChange(ref, action, role)
        elif found := edits.shown_changes(old.get(ref, blank), new.get(ref, blank), unordered):
            yield ObjectChange(ref, action, role, tuple(found))


def _patches(plan: Plan) -> dict[Ref, Json]:
    return {each.service: patch_body(each.labels) for each in plan.patches}
