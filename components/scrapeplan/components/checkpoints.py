"""Advice for a run that its state backend is about to make slow."""

import os

import pulumi

from scrapeplan.plan.records import Plan

# Writes times objects. At this product, as in a first run of 300, checkpoints add about 15 s.
_SLOW = 90_000
# File and bucket backends know no organization, and always give this name.
_NO_ORGANIZATION = "organization"


def advice(plan: Plan) -> str | None:
    """Returns advice to skip checkpoints if a file or bucket backend will make this run slow."""
    is_skipped = os.environ.get("PULUMI_SKIP_CHECKPOINTS", "").lower() in ("1", "true")
    if is_skipped or pulumi.get_organization() != _NO_ORGANIZATION:
        return None
    count = sum(change.is_pulumi_step for change in plan.changes)
    if count * len(plan.changes) < _SLOW:
        return None
    return (
        f"This run writes {count:,} objects, and this backend saves the whole state for each, "
        "which is slow. To save it once, at the end, run:\n"
        f"  PULUMI_SKIP_CHECKPOINTS=true pulumi up --stack {pulumi.get_stack()}\n"
        "If that run is killed, `pulumi cancel`, `pulumi up` and `scrapeplan prune` recover."
    )
