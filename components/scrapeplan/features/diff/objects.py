"""Which objects are created, updated and deleted."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

from scrapeplan.features.diff import fields, views
from scrapeplan.features.diff.records import Action, ObjectChange
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.pipeline.pending import as_patch, writes
from scrapeplan.plan.records import Plan

_Role = Literal["generated", "patch", "hand-written"]


def between_plans(before: Plan, after: Plan) -> list[ObjectChange]:
    old, new = ({each.ref: each.body for each in plan.objects} for plan in (before, after))
    return [
        *_compared("generated", old, new),
        *_compared("patch", _patches(before), _patches(after)),
    ]


def hand_written(before: Inventory, after: Inventory) -> list[ObjectChange]:
    """Changes to the monitors and Prometheus objects that someone else applies."""
    shown = (*kinds.MONITORS, *kinds.SERVERS)
    old, new = (
        {
            each.ref: views.of(each)
            for each in (*inventory.of_kind(*shown), *inventory.refused_in(None))
            if each.ref.kind in shown and not ownership.owner_of(each)
        }
        for inventory in (before, after)
    )
    return list(_compared("hand-written", old, new))


def pending(plan: Plan, inputs: Inputs) -> list[ObjectChange]:
    """What `up`, and `prune` after it, would write to the cluster."""
    assert inputs.cluster is not None
    return [
        change
        for each in writes(plan, inputs.cluster)
        # Pulumi writes an object whose lists are in another order, so here that is a change.
        for change in _compared(
            "patch" if each.is_patch else "generated",
            {each.ref: each.before} if each.before else {},
            {each.ref: each.after} if each.after else {},
            unordered=("ports",),
        )
    ]


def _compared(
    role: _Role,
    old: Mapping[Ref, Json],
    new: Mapping[Ref, Json],
    unordered: Collection[str] = fields.UNORDERED,
) -> Iterator[ObjectChange]:
    for ref in sorted({*old, *new}):
        action: Action = "create" if ref not in old else "update" if ref in new else "delete"
        if action != "update" and role != "patch":
            yield ObjectChange(ref, action, role)
        elif found := fields.changes(
            old.get(ref, as_patch({})), new.get(ref, as_patch({})), unordered
        ):
            yield ObjectChange(ref, action, role, tuple(found))


def _patches(plan: Plan) -> dict[Ref, Json]:
    return {each.service: as_patch(each.labels) for each in plan.patches}
