"""Objects of ours that someone has given a finalizer.

Pulumi waits until a deleted object is gone, and fails if it stays. One team's finalizer would
therefore stall and fail every run, so such an object is not deleted while it has one.
"""

from dataclasses import replace

from scrapeplan.findings.records import Finding
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Resource
from scrapeplan.plan.reconcile import reconciling
from scrapeplan.plan.records import Plan, PlannedChange
from scrapeplan.settings import Settings


def with_blocked_deletions_held(plan: Plan, cluster: Inventory | None, settings: Settings) -> Plan:
    """Returns the plan with each deletion held that a finalizer would keep from finishing."""
    blocked = [change for change in plan.changes if is_blocked_deletion(change)]
    if not blocked or cluster is None:
        return plan
    findings = [_held_finding(change.live) for change in blocked if change.live]
    held = reconciling.with_held(plan, blocked, "has a finalizer", cluster, settings)
    return replace(held, findings=(*plan.findings, *findings))


def is_blocked_deletion(change: PlannedChange) -> bool:
    """Returns whether Pulumi would delete an object that has a finalizer."""
    is_deleted = change.action == "delete" and change.is_in_state and not change.is_patch
    return is_deleted and change.live is not None and bool(change.live.metadata.get("finalizers"))


def _held_finding(live: Resource) -> Finding:
    names = ", ".join(live.metadata["finalizers"])
    message = f"held: it is no longer wanted, but deleting it would wait for the finalizer {names}"
    fix = "Remove the finalizer, or delete the object yourself. The next run then drops it."
    return reconciling.HELD.finding(live.ref, message, fix)
