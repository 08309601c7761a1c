"""Works out which resources a Pulumi run must target, so that a small change runs quickly."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from scrapeplan.inventory import sharing
from scrapeplan.pipeline import safety
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.reconcile.changes import held
from scrapeplan.plan.records import Plan, PlannedChange
from scrapeplan.sources.pulumi import urns
from scrapeplan.sources.pulumi.state import Checkpoint
from scrapeplan.sources.pulumi.urns import Urn

# Beyond this, a whole run is about as quick, and the command line would grow too long.
MOST_TARGETS = 200


def due(plan: Plan, inputs: Inputs) -> dict[Urn, PlannedChange]:
    """Returns the changes that need a run: those that differ from the cluster or the state."""
    left = safety.leftovers(plan, inputs, plan.state)
    leftovers = {live.ref for live in (*left.objects, *left.patched)}

    def is_due(change: PlannedChange) -> bool:
        if change.live and "deletionTimestamp" in change.live.metadata:
            return False
        if change.action == "delete":
            return change.is_pulumi_step or change.ref in leftovers
        # `plan.state` leaves out what is released, so only a difference shows work to do there.
        has_work = change.differs if change.action == "release" else change.is_pulumi_step
        return has_work and change.ref not in plan.refused

    return {urn_of(change): change for change in plan.changes if is_due(change)}


def urn_of(change: PlannedChange) -> Urn:
    """Returns the Pulumi URN of a change's object or patch."""
    return urns.planned(change.ref, change.is_patch)


def targets(changed: Iterable[Urn], checkpoint: Checkpoint, plan: Plan) -> set[Urn] | None:
    """Returns the resources with all that depends on them, or None if that needs a whole run."""
    selected, waiting = set[Urn](), list(changed)
    while waiting:
        if (urn := waiting.pop()) not in selected:
            selected.add(urn)
            waiting += checkpoint.dependents.get(urn, ())
    is_set_up = checkpoint.component and checkpoint.state.owner == plan.owner
    is_small = len(selected) <= MOST_TARGETS and all(urn.is_planned for urn in selected)
    return selected if is_set_up and is_small else None


def with_deletions_held(plan: Plan, kept: Collection[Urn]) -> Plan:
    """Returns the plan with the deletion of these objects and patches held.

    Pulumi deletes only what its state has. So a leftover of a killed run is taken into the state
    this way, and the next run deletes it, if the guard agrees.
    """
    changed = (
        held(change, "deleted by a later run", plan.owner, plan.state)
        if change.action == "delete" and urn_of(change) in kept
        else change
        for change in plan.changes
    )
    return replace(plan, changes=tuple(changed))


def still_needed(latest: Plan, plan: Plan) -> set[Urn]:
    """Returns the URNs that must not be deleted, given a newer plan than the one being applied.

    These are all that the newer plan registers, and the live objects of subjects that it wants
    again. A subject that has come back with other settings has only its old monitor until the next
    run.
    """
    returned = sharing.by_subject(latest.objects).keys() - sharing.by_subject(plan.objects).keys()
    present = sharing.by_subject(plan.present)
    serving = (live for key in returned for live in present.get(key, ()))
    return registered(latest) | {urns.planned(live.ref, False) for live in serving}


def registered(plan: Plan) -> set[Urn]:
    """Returns the URNs of the objects and patches that the plan registers with Pulumi."""
    return {urn_of(change) for change in plan.changes if change.planned}
