"""While a part of a source is not rendered, nothing is deleted: that part may still ask for it."""

from dataclasses import replace

from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.reconcile import reconciling
from scrapeplan.plan.records import Plan, Reason

BROKEN = Check("source/broken", "error")
DELETIONS_HELD = Check("source/deletions-held", "warning")

FIX = "Make that part render, or list it in the source's `skip`."


def parts_blocking_deletion(inputs: Inputs) -> list[Unread]:
    """Returns the unrendered parts of the sources that keep this run from deleting anything."""
    if inputs.cluster is None or inputs.settings.owner is None:
        return []  # With no cluster or no stack, nothing is deleted anyway.
    return [part for part in inputs.sources.unread if part.holds_deletions]


def without_deletions(plan: Plan, inputs: Inputs) -> Plan:
    """Returns the plan with every deletion held, if a part of a source is not rendered."""
    if inputs.cluster is None or not (parts := parts_blocking_deletion(inputs)):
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


def broken_source_findings(sources: Inventory) -> list[Finding]:
    """Returns an error for each part of the sources that fails to render by its own fault."""
    fix = "Correct it, or undo the edit."
    return [
        BROKEN.finding(_about(part), part.reason, part.fix or fix, part.location)
        for part in sources.unread
        if part.is_broken
    ]


def _about(part: Unread) -> Ref:
    """Returns what a finding on this part is about: its object, or else its file."""
    return part.object or Ref("File", "", part.location.file or "source")
