"""A workload that gives way to one of another kind, as a Deployment does to a Rollout."""

from scrapeplan.inventory import kinds, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource


def heirs(ref: Ref, before: Inventory, after: Inventory) -> list[Resource]:
    """Returns the workloads that carry on for one that a change deletes or scales to zero.

    One carries on if it has the same name, or if either takes its template from the other. Like
    labels are not enough, since a canary has those.
    """
    old, now = before.get(ref), after.get(ref)
    if old is None or ref.kind not in kinds.WORKLOADS or (now and not workloads.is_off(now)):
        return []
    namesakes = (
        other
        for other in (ref._replace(kind=kind) for kind in kinds.WORKLOADS)
        if _lineage(other) == _lineage(ref)
    )
    rollouts = after.of_kind("Rollout", namespace=ref.namespace)
    referring = (each.ref for each in rollouts if workloads.referenced_by(each) == ref)
    refs = filter(None, (*referring, workloads.referenced_by(old), *namesakes))
    found = filter(None, map(after.get, dict.fromkeys(refs)))
    return [each for each in found if each.ref != ref and not workloads.is_off(each)]


def _lineage(ref: Ref) -> Ref:
    return workloads.as_deployment(workloads.as_written(ref))
