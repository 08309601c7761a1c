"""While a part of a source is not rendered, nothing is deleted: that part may still ask for it."""

from dataclasses import replace

from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import reconciling
from scrapeplan.plan.records import Plan, Reason

BROKEN = Check("source/broken", "error")
DELETIONS_HELD = Check("source/deletions-held", "warning")

FIX = "Make that part render, or list it in the source's `skip`."


def holding(inputs: Inputs) -> list[Unread]:
    """Returns the parts that hold deletions back. With no cluster or no stack, none are made."""
    writes = inputs.cluster is not None and inputs.settings.owner is not None
    return [each for each in inputs.sources.unread if each.holds_deletions] if writes else []


def without_deletions(plan: Plan, inputs: Inputs) -> Plan:
    """Returns the plan with every deletion held, if a part of a source is not rendered."""
    if inputs.cluster is None or not (parts := holding(inputs)):
        return plan
    deletions = [
        change
        for change in plan.changes
        if change.action == "delete" and change.is_in_state and change.differs
    ]
    staying = [change.ref for change in deletions if not change.is_patch]
    names = f", so {some(staying)} stay" if staying else ""
    findings = [
        DELETIONS_HELD.finding(
            _about(part), f"{part.reason}. This run deletes nothing{names}", FIX, part.location
        )
        for part in parts
    ]
    reason: Reason = "source not rendered"
    held = reconciling.with_held(plan, deletions, reason, inputs.cluster, inputs.settings)
    return replace(held, findings=(*plan.findings, *findings))


def broken(sources: Inventory) -> list[Finding]:
    fix = "Correct it, or undo the edit."
    return [
        BROKEN.finding(_about(each), each.reason, each.fix or fix, each.location)
        for each in sources.unread
        if each.is_broken
    ]


def _about(part: Unread) -> Ref:
    return part.object or Ref("File", "", part.location.file or "source")
