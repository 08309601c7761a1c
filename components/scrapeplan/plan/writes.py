"""What applying a plan writes to the cluster."""

from scrapeplan.inventory.resources import Ref
from scrapeplan.plan import live_objects
from scrapeplan.plan.records import Plan


def wanted(plan: Plan) -> set[Ref]:
    """Returns the objects and the patched Services that the state holds after the run."""
    return {each.ref for each in plan.objects} | {each.service for each in plan.patches}


def of(plan: Plan) -> set[Ref]:
    """Returns the objects and the patched Services that the run creates, updates or deletes."""
    planned = {each.ref: each.body for each in plan.objects}
    live = {each.ref: live_objects.as_planned(each).body for each in plan.present}
    differing = (ref for ref in {*planned, *live} if planned.get(ref) != live.get(ref))
    return {*(wanted(plan) ^ (plan.state.objects | plan.state.patches)), *differing}
