"""An object that a change replaces by another, as a Deployment by a Rollout."""

from itertools import product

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


def renamed_servers(before: Inventory, after: Inventory) -> dict[Ref, Resource]:
    """Returns, for each deleted server, the added one that it has evidently become."""
    gone = [each for each in before.of_kind(*kinds.SERVERS) if after.was_deleted(each.ref)]
    added = [each for each in after.of_kind(*kinds.SERVERS) if not before.get(each.ref)]
    return {
        old.ref: new
        for old, new in product(gone, added)
        if len(gone) == len(added) == 1 or old.ref.name == new.ref.name or old.spec == new.spec
    }


def _lineage(ref: Ref) -> Ref:
    return workloads.as_deployment(workloads.as_written(ref))
