"""Letting go of objects without deleting them.

Pulumi reads `retain_on_delete` from the old state. So an object is first kept in the plan with
that option, for one run, and only then left out.
"""

from collections.abc import Collection
from dataclasses import replace

from scrapeplan.inventory import hand_written, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan import drafts, live_objects
from scrapeplan.plan.drafts import Patch
from scrapeplan.plan.records import Plan
from scrapeplan.settings import Settings


def let_go(plan: Plan, given_back: Collection[Ref], cluster: Inventory, settings: Settings) -> Plan:
    """Returns the plan with what is released or given back, and the state's that is not ours."""
    state = plan.state
    released = [
        _unclaimed(live)
        for live in plan.present
        if live.ref.namespace in settings.release or live.ref in given_back
    ]
    staying = (each for each in plan.objects if each.ref not in given_back)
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
        objects=tuple(sorted((*staying, *released, *foreign), key=lambda each: each.ref)),
        patches=tuple(sorted((*plan.patches, *patches), key=lambda each: each.service)),
        retained=frozenset(retained),
        foreign=frozenset(each.ref for each in foreign),
    )


def _unclaimed(live: Resource) -> Resource:
    is_managed = ownership.is_hand_written(live)
    kept = hand_written.as_written(live) if is_managed else live_objects.as_planned(live)
    return drafts.with_labels(kept, {ownership.OWNER_LABEL: ownership.UNCLAIMED})
