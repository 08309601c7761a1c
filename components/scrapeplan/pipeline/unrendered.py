"""While a part of a source is not rendered, nothing is deleted: that part may still ask for it."""

from dataclasses import replace

from scrapeplan.findings.catalog import source_checks
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import drafts, handover, live_objects
from scrapeplan.plan.drafts import Patch
from scrapeplan.plan.records import Plan

FIX = "Make that part render, or list it in the source's `skip`."


def holding(inputs: Inputs) -> list[Unread]:
    """Returns the parts that hold deletions back. With no cluster or no stack, none are made."""
    writes = inputs.cluster is not None and inputs.settings.owner is not None
    return [each for each in inputs.sources.unread if each.holds_deletions] if writes else []


def without_deletions(plan: Plan, inputs: Inputs) -> Plan:
    """Returns the plan with each object and patch that it would remove, as the cluster has it."""
    staying = {*(e.ref for e in plan.objects), *(e.service for e in plan.patches), *plan.retained}
    owner = {ownership.OWNER_LABEL: plan.owner}
    kept = [
        drafts.with_labels(live_objects.as_planned(each), owner)
        for each in plan.present
        if each.ref not in staying and each.ref in plan.state.objects
    ]
    patches = [
        Patch(each.ref, labels)
        for each in plan.patched
        if each.ref not in staying and each.ref in plan.state.patches
        if (labels := live_objects.patched_labels(each))
    ]
    present = {each.ref: each for each in plan.present}
    # A shared monitor that stays, or whose former member does, must still pass over what has left.
    objects = {each.ref: each for each in (*plan.objects, *kept)}
    assert inputs.cluster is not None
    arranged = handover.arranged(objects, objects, present, inputs.cluster, inputs.settings)
    objects |= {ref: arranged.objects[ref] for ref in objects.keys() - plan.retained}
    marks = ((e.ref, live_objects.repair_mark(objects[e.ref], present[e.ref])) for e in kept)
    held = plan.held | {each.ref for each in kept}
    names = f", so {some(each.ref for each in kept)} stay" if kept else ""
    findings = [
        source_checks.DELETIONS_HELD.finding(
            _about(each), f"{each.reason}. This run deletes nothing{names}", FIX, each.location
        )
        for each in holding(inputs)
    ]
    return replace(
        plan,
        objects=tuple(objects[ref] for ref in sorted(objects)),
        patches=tuple(sorted((*plan.patches, *patches), key=lambda each: each.service)),
        held=held,
        prerequisites=arranged.prerequisites,
        repairs={**plan.repairs, **{ref: mark for ref, mark in marks if mark}},
        findings=(*plan.findings, *findings),
    )


def broken(sources: Inventory) -> list[Finding]:
    fix = "Correct it, or undo the edit."
    return [
        source_checks.BROKEN.finding(_about(each), each.reason, fix, each.location)
        for each in sources.unread
        if each.is_broken
    ]


def _about(part: Unread) -> Ref:
    return part.object or Ref("File", "", part.location.file or "source")
