"""What must be written for the cluster to match a plan."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, dig
from scrapeplan.plan import live_objects
from scrapeplan.plan.records import Plan


@dataclass(frozen=True, slots=True)
class Write:
    ref: Ref
    # The part that is ours, as the cluster has it and as it is planned. None means absent.
    before: Json | None
    after: Json | None
    # It is a label patch on someone else's Service.
    is_patch: bool = False

    @property
    def action(self) -> Literal["create", "update", "delete"]:
        return "delete" if self.after is None else "create" if self.before is None else "update"


def writes(plan: Plan, cluster: Inventory) -> list[Write]:
    """Returns what `up`, and `prune` after it, would write to the cluster."""
    return [each for each in compared(plan, cluster) if differs(each)]


def compared(plan: Plan, cluster: Inventory) -> Iterator[Write]:
    """Yields every object and patch that is planned or ours, whether it differs or not."""
    planned = {each.ref: each.body for each in plan.objects if each.ref not in plan.foreign}
    for ref in sorted({*planned, *(each.ref for each in plan.present)}):
        live = cluster.get(ref)
        yield Write(
            ref,
            _as_up_sees_it(live, planned.get(ref, {}), plan) if live else None,
            planned.get(ref),
        )
    wanted = {each.service: as_patch(each.labels) for each in plan.patches}
    # A patch whose labels were removed by hand is still there, and is updated.
    carriers = filter(live_objects.is_patched, filter(None, map(cluster.get, wanted)))
    found = {e.ref: as_patch(live_objects.patched_labels(e)) for e in (*plan.patched, *carriers)}
    for ref in sorted({*wanted, *found}):
        yield Write(ref, found.get(ref), wanted.get(ref), is_patch=True)


def differs(write: Write) -> bool:
    before, after = write.before, write.after
    if write.is_patch:
        return (before or as_patch({})) != (after or as_patch({}))
    return before != after and live_objects.as_stored(before) != live_objects.as_stored(after)


def as_patch(labels: Labels) -> Json:
    return {"metadata": {"labels": dict(labels)}}


def _as_up_sees_it(live: Resource, planned: Json, plan: Plan) -> Json:
    """Returns the body less what the server or another writer added, unless a repair is due."""
    body = live_objects.as_planned(live).body
    is_due = is_repair_due(plan, live)
    if "managedFields" not in live.metadata or (is_due and ownership.is_hand_written(live)):
        return body
    written: Json = {}
    for entry in live.metadata["managedFields"]:
        if entry.get("manager") == ownership.FIELD_MANAGER:
            written |= entry.get("fieldsV1", {})

    def ours(*path: str) -> Json:
        declared, owned = dig(planned, *path), dig(written, *(f"f:{step}" for step in path))
        return {k: v for k, v in dig(body, *path).items() if k in declared or f"f:{k}" in owned}

    fields = ("labels",) if is_due else ("labels", "annotations")
    metadata = body["metadata"] | {field: ours("metadata", field) for field in fields}
    # An Endpoints object has no spec, and its subsets are written as a whole.
    spec = {} if is_due or "spec" not in body else {"spec": ours("spec")}
    return body | {"metadata": metadata} | spec


def is_repair_due(plan: Plan, live: Resource) -> bool:
    return plan.repairs.get(live.ref) != live.annotations.get(live_objects.REPAIR_ANNOTATION)
