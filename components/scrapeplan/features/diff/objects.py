"""Which objects are created, updated and deleted."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

from scrapeplan.features.diff import fields, views
from scrapeplan.features.diff.records import Action, ObjectChange
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, dig
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import live_objects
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
    old, new = (
        {
            each.ref: views.of(each)
            for each in inventory.of_kind(*kinds.MONITORS, *kinds.SERVERS)
            if not ownership.owner_of(each)
        }
        for inventory in (before, after)
    )
    return list(_compared("hand-written", old, new))


def pending(plan: Plan, inputs: Inputs) -> list[ObjectChange]:
    """What `up`, and `prune` after it, would write to the cluster."""
    cluster = inputs.cluster
    assert cluster is not None
    planned = {each.ref: each.body for each in plan.objects if each.ref not in plan.foreign}
    live = {
        ref: _as_up_sees_it(found, planned.get(ref, {}), plan)
        for ref in {*planned, *(each.ref for each in plan.present)}
        if (found := cluster.get(ref))
    }
    wanted = _patches(plan)
    # A patch whose labels were removed by hand is still there, and is updated.
    carriers = (
        *plan.patched,
        *filter(live_objects.is_patched, filter(None, map(cluster.get, wanted))),
    )
    patched = {each.ref: _patch(live_objects.patched_labels(each)) for each in carriers}
    # Pulumi writes an object whose lists are in another order, so here that is a change.
    return [
        *_compared("generated", live, planned, unordered=("ports",)),
        *_compared("patch", patched, wanted),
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
        elif found := fields.changes(old.get(ref, _patch({})), new.get(ref, _patch({})), unordered):
            yield ObjectChange(ref, action, role, tuple(found))


def _patches(plan: Plan) -> dict[Ref, Json]:
    return {each.service: _patch(each.labels) for each in plan.patches}


def _patch(labels: Labels) -> Json:
    return {"metadata": {"labels": dict(labels)}}


def _as_up_sees_it(live: Resource, planned: Json, plan: Plan) -> Json:
    """Without the fields that the server or another writer added, unless a repair is due."""
    body = live_objects.as_planned(live).body
    if "managedFields" not in live.metadata:
        return body
    written: Json = {}
    for entry in live.metadata["managedFields"]:
        if entry.get("manager") == ownership.FIELD_MANAGER:
            written |= entry.get("fieldsV1", {})

    def ours(*path: str) -> Json:
        declared, owned = dig(planned, *path), dig(written, *(f"f:{step}" for step in path))
        return {k: v for k, v in dig(body, *path).items() if k in declared or f"f:{k}" in owned}

    is_due = plan.repairs.get(live.ref) != live.annotations.get(live_objects.REPAIR_ANNOTATION)
    metadata = body["metadata"] | {"labels": ours("metadata", "labels")}
    # An Endpoints object has no spec, and its subsets are written as a whole.
    spec = {} if is_due or "spec" not in body else {"spec": ours("spec")}
    return body | {"metadata": metadata} | spec
