"""Builds the entries of a plan's list of changes, by comparing an object with the cluster's."""

from dataclasses import replace

from scrapeplan.inventory import ownership, stack_objects
from scrapeplan.inventory.operator import hand_written
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, dig
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.plan.records import PlannedChange, Reason, StackState


def between(
    ref: Ref,
    live: Resource | None,
    planned: Resource | None,
    state: StackState,
    *,
    is_ours: bool,
    is_patch: bool = False,
) -> PlannedChange:
    """Returns the create, update, keep or delete that leads from `live` to `planned`."""
    repair, before, after = None, None, planned.body if planned else None
    if is_patch:
        # A patch whose labels were removed by hand is still there, and is updated.
        if live and stack_objects.is_patched(live):
            before = patch_body(stack_objects.patched_labels(live))
        differs = (before or patch_body({})) != (after or patch_body({}))
    else:
        if live:
            repair = live_objects.repair_mark(planned, live) if planned else None
            before = _fields_we_write(live, after or {}, repair)
        differs = bodies_differ(before, after)
    change = PlannedChange(
        ref,
        "update" if differs else "keep",
        "requested",
        is_patch=is_patch,
        planned=planned,
        live=live,
        before=before,
        differs=differs,
        is_ours=is_ours,
        is_in_state=state.has(ref, is_patch),
        repair=repair,
    )
    if planned is None:
        return replace(change, action="delete", reason="not requested")
    return replace(change, action="create") if before is None else change


def held(change: PlannedChange, reason: Reason, owner: str, state: StackState) -> PlannedChange:
    """Returns a change that keeps the object, or the patch, as the cluster has it."""
    assert change.live is not None
    planned = as_in_cluster(change.live, owner, change.is_patch)
    if change.action == "update" and change.before and not change.is_patch:
        # To register a label that someone else has added would make it ours.
        written = change.before["metadata"]["labels"] | {ownership.OWNER_LABEL: owner}
        planned = drafts.with_only_labels(planned, written)
    return replace(with_planned(change, planned, state), action="hold", reason=reason)


def released(change: PlannedChange, reason: Reason, state: StackState) -> PlannedChange:
    """Returns a change that leaves the object in the cluster, for any stack to take."""
    assert change.live is not None
    planned = as_in_cluster(change.live, ownership.UNCLAIMED, change.is_patch)
    if ownership.is_hand_written(change.live):
        planned = drafts.with_labels(hand_written.as_written(change.live), planned.labels)
    return replace(with_planned(change, planned, state), action="release", reason=reason)


def forgotten(live: Resource, state: StackState) -> PlannedChange:
    """Returns the change that drops someone else's object from our state, and writes nothing."""
    planned = live_objects.as_planned(live)
    return PlannedChange(
        live.ref,
        "release",
        "owned by another",
        is_patch=False,
        planned=planned,
        live=live,
        before=planned.body,
        differs=False,
        is_ours=False,
        is_in_state=state.has(live.ref, is_patch=False),
    )


def with_planned(change: PlannedChange, planned: Resource, state: StackState) -> PlannedChange:
    """Returns the create, update or keep that writes `planned` in place of this change."""
    return between(
        change.ref, change.live, planned, state, is_ours=change.is_ours, is_patch=change.is_patch
    )


def as_in_cluster(live: Resource, owner: str, is_patch: bool = False) -> Resource:
    """Returns what to register so that only the owner label of a live object can change."""
    if is_patch:
        return Resource(live.ref, patch_body(stack_objects.patched_labels(live)))
    return drafts.with_labels(live_objects.as_planned(live), {ownership.OWNER_LABEL: owner})


def patch_body(labels: Labels) -> Json:
    """Returns the body of a patch that sets these labels."""
    return {"metadata": {"labels": dict(labels)}}


def bodies_differ(before: Json | None, after: Json | None) -> bool:
    """Returns whether two bodies differ once the API server has filled in its defaults."""
    return before != after and live_objects.as_stored(before) != live_objects.as_stored(after)


def is_repair_due(live: Resource, repair: str | None) -> bool:
    """Returns whether the object has a hand edit that no run has undone yet.

    `repair` is the object's `repair_mark`.
    """
    return repair != live.annotations.get(ownership.REPAIR_ANNOTATION)


def _fields_we_write(live: Resource, planned: Json, repair: str | None) -> Json:
    """Returns a live object without the fields that the API server or another manager added.

    Another manager's fields are kept where `up` is due to undo a hand edit.
    """
    body = live_objects.as_planned(live).body
    is_due = is_repair_due(live, repair)
    if "managedFields" not in live.metadata or (is_due and ownership.is_hand_written(live)):
        return body
    written: Json = {}
    for entry in live.metadata["managedFields"]:
        if entry.get("manager") == ownership.FIELD_MANAGER:
            written |= entry.get("fieldsV1", {})

    def ours(*path: str) -> Json:
        """Returns the live fields under `path` that the plan declares or that we wrote."""
        declared, owned = dig(planned, *path), dig(written, *(f"f:{step}" for step in path))
        fields = dig(body, *path).items()
        return {name: value for name, value in fields if name in declared or f"f:{name}" in owned}

    fields = ("labels",) if is_due else ("labels", "annotations")
    metadata = body["metadata"] | {field: ours("metadata", field) for field in fields}
    # An Endpoints object has no spec, and its subsets are written as a whole.
    spec = {} if is_due or "spec" not in body else {"spec": ours("spec")}
    return body | {"metadata": metadata} | spec
