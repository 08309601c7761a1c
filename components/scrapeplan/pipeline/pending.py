"""What `diff` lists as the writes of a plan."""

from scrapeplan.inventory.index import Inventory
from scrapeplan.plan.changes import patch_body
from scrapeplan.plan.records import Plan, PlannedChange

as_patch = patch_body


def writes(plan: Plan, _cluster: Inventory) -> list[PlannedChange]:
    return plan.writes
