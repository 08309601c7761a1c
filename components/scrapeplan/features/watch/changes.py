"""Which resources a run must target, so that it costs what has changed."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from scrapeplan.inventory import sharing
from scrapeplan.inventory.resources import Resource
from scrapeplan.pipeline import pending, safety
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.pipeline.pending import Write
from scrapeplan.plan import live_objects
from scrapeplan.plan.drafts import Patch
from scrapeplan.plan.records import Plan
from scrapeplan.sources.pulumi import urns
from scrapeplan.sources.pulumi.state import Checkpoint
from scrapeplan.sources.pulumi.urns import Urn

# Beyond this, a whole run is about as quick, and the command line would grow too long.
MOST_TARGETS = 200


def due(plan: Plan, inputs: Inputs) -> dict[Urn, Write]:
    """Returns what differs from the cluster, and what is ours but missing from the state."""
    assert inputs.cluster is not None
    left = safety.leftovers(plan, inputs)
    adoptable = {each.ref for each in (*left.objects, *left.patched)}
    found = {}
    for write in pending.compared(plan, inputs.cluster):
        live = inputs.cluster.get(write.ref)
        if live and "deletionTimestamp" in live.metadata:
            is_due = False
        elif write.after is None:
            is_due = is_stored(write, plan) or write.ref in adoptable
        else:
            is_unstored = not is_stored(write, plan) and write.ref not in plan.retained
            is_due = (pending.differs(write) or is_unstored) and write.ref not in plan.refused
        if is_due:
            found[urns.planned(write.ref, write.is_patch)] = write
    return found


def is_stored(write: Write, plan: Plan) -> bool:
    return write.ref in (plan.state.patches if write.is_patch else plan.state.objects)


def targets(changed: Iterable[Urn], checkpoint: Checkpoint, plan: Plan) -> set[Urn] | None:
    """Returns the resources with all that depends on them, or None if that needs a whole run."""
    found, waiting = set[Urn](), list(changed)
    while waiting:
        if (urn := waiting.pop()) not in found:
            found.add(urn)
            waiting += checkpoint.dependents.get(urn, ())
    is_set_up = checkpoint.component and checkpoint.state.owner == plan.owner
    is_small = len(found) <= MOST_TARGETS and all(each.is_planned for each in found)
    return found if is_set_up and is_small else None


def keeping(plan: Plan, kept: Collection[Urn]) -> Plan:
    """Returns the plan with these objects and patches added as the cluster has them.

    Pulumi deletes only what its state has. So a leftover of a killed run is taken into the state
    this way, and the next run deletes it, if the guard agrees.
    """

    def among(found: Iterable[Resource], is_patch: bool) -> list[Resource]:
        return [each for each in found if urns.planned(each.ref, is_patch) in kept]

    objects = [live_objects.as_planned(each) for each in among(plan.present, False)]
    patches = [Patch(e.ref, live_objects.patched_labels(e)) for e in among(plan.patched, True)]
    return replace(
        plan,
        objects=(*plan.objects, *objects),
        patches=(*plan.patches, *patches),
        held=plan.held | {each.ref for each in objects},
    )


def needed(latest: Plan, plan: Plan) -> set[Urn]:
    """Returns what a later plan wants, and what serves the subjects that only it wants.

    One that has come back with other settings has only its old monitor until the next run.
    """
    back = sharing.by_subject(latest.objects).keys() - sharing.by_subject(plan.objects).keys()
    present = sharing.by_subject(plan.present)
    serving = (each for key in back for each in present.get(key, ()))
    return registered(latest) | {urns.planned(each.ref, False) for each in serving}


def registered(plan: Plan) -> set[Urn]:
    return {
        *(urns.planned(each.ref, False) for each in plan.objects),
        *(urns.planned(each.service, True) for each in plan.patches),
    }
