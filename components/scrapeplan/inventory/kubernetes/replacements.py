"""An object that a change replaces by another, as a Deployment by a Rollout."""

from itertools import product

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Ref, Resource


def successors(ref: Ref, before: Inventory, after: Inventory) -> list[Resource]:
    """Returns the workloads that take over from a workload that is deleted or scaled to zero.

    A successor has the same name, or one of the two takes its pod template from the other. Equal
    labels are not enough, since a canary has those too.
    """
    old, new = before.get(ref), after.get(ref)
    if (
        old is None
        or ref.kind not in kinds.WORKLOADS
        or (new and not workloads.is_scaled_to_zero(new))
    ):
        return []
    namesakes = (
        other
        for other in (ref._replace(kind=kind) for kind in kinds.WORKLOADS)
        if _convertible_identity(other) == _convertible_identity(ref)
    )
    rollouts = after.of_kind("Rollout", namespace=ref.namespace)
    referring = (rollout.ref for rollout in rollouts if workloads.template_source(rollout) == ref)
    refs = filter(None, (*referring, workloads.template_source(old), *namesakes))
    candidates = filter(None, map(after.get, dict.fromkeys(refs)))
    return [
        workload
        for workload in candidates
        if workload.ref != ref and not workloads.is_scaled_to_zero(workload)
    ]


def renamed_servers(before: Inventory, after: Inventory) -> dict[Ref, Resource]:
    """Returns the added Prometheus or agent that evidently replaces each deleted one."""
    deleted = [server for server in before.of_kind(*kinds.SERVERS) if after.was_deleted(server.ref)]
    added = [server for server in after.of_kind(*kinds.SERVERS) if not before.get(server.ref)]
    return {
        old.ref: new
        for old, new in product(deleted, added)
        if len(deleted) == len(added) == 1 or old.ref.name == new.ref.name or old.spec == new.spec
    }


def _convertible_identity(ref: Ref) -> Ref:
    """Returns a ref that is equal for workloads of one name whose kinds can replace each other."""
    return workloads.as_deployment(workloads.as_written(ref))
