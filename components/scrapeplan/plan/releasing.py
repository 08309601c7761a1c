"""Letting go of objects without deleting them.

Pulumi reads `retain_on_delete` from the old state. So an object is first kept in the plan with
that option, for one run, and only then left out.
"""

from dataclasses import replace

from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.plan import drafts, live_objects
from scrapeplan.plan.drafts import Patch
from scrapeplan.plan.records import Plan
from scrapeplan.settings import Settings


def let_go(plan: Plan, cluster: Inventory, settings: Settings) -> Plan:
    """Returns the plan with the released namespaces' objects, and the state's that are not ours."""
    state = plan.state
    free = {ownership.OWNER_LABEL: ownership.UNCLAIMED}
    released = [
        drafts.with_labels(live_objects.as_planned(live), free)
        for live in plan.present
        if live.ref.namespace in settings.release
    ]
    accounted = {each.ref for each in (*plan.objects, *plan.present)}
    foreign = [
        live_objects.as_planned(live)
        for ref in sorted(state.objects - accounted)
        if (live := cluster.get(ref))
    ]
    taken = {(each.ref.namespace, each.ref.name) for each in foreign}
    patches = [
        Patch(ref, labels)
        for ref in sorted(state.patches - {patch.service for patch in plan.patches})
        if (live := cluster.get(ref))
        and (labels := live_objects.patched_labels(live))
        and (
            ref.namespace in settings.release
            or (ref.namespace, labels.get(ownership.MONITOR_LABEL)) in taken
        )
    ]
    retained = [*(each.ref for each in released + foreign), *(each.service for each in patches)]
    return replace(
        plan,
        objects=tuple(sorted((*plan.objects, *released, *foreign), key=lambda each: each.ref)),
        patches=tuple(sorted((*plan.patches, *patches), key=lambda each: each.service)),
        retained=frozenset(retained),
        foreign=frozenset(each.ref for each in foreign),
    )
