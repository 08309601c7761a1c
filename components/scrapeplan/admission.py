"""Makes plans that the API server will accept: plans, dry-runs the writes, and plans again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.errors import InputError, UnsafeRunError
from scrapeplan.inventory import ownership
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.pipeline.refusals import Refusals
from scrapeplan.plan.reconcile import changes
from scrapeplan.plan.records import Plan, PlannedChange, StackState
from scrapeplan.sources import progress, reading
from scrapeplan.sources.cluster.dry_runs import DryRunner
from scrapeplan.sources.revisions import Revision, Revisions

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api


class Admission:
    """Plans with the API server's answers. The answers are cached, so make a new one per run."""

    def __init__(self, connect: Callable[[], "Api"] = reading.connect) -> None:
        self._server = DryRunner(connect)

    def make_plan(self, inputs: Inputs, state: StackState | None = None) -> Plan:
        """Returns the plan, with every subject held that the cluster would refuse a write for."""
        return self.ask(inputs, state)[1]

    def ask(self, inputs: Inputs, state: StackState | None = None) -> tuple[Inputs, Plan]:
        """Returns the inputs with the cluster's refusals and quotas added, and their plan."""
        plan = planning.make_plan(inputs, state)
        if inputs.cluster is None or inputs.settings.owner is None:
            return inputs, plan
        known, skipped = Refusals(), set[NotChecked]()
        # Holding one subject can change what is written for another that shares its monitor.
        while writes := _writes_to_dry_run(plan):
            with progress.step("Asking the API server about the changes"):
                reasons = self._server.refusal_reasons(writes, skipped)
                quotas = self._server.quotas_for(writes, skipped)
            latest = Refusals(reasons | dict(known.reasons), quotas | known.quotas)
            if latest == known:
                break
            known = latest
            plan = planning.make_plan(replace(inputs, refusals=known), state)
        return replace(inputs, refusals=replace(known, not_checked=tuple(sorted(skipped)))), plan


def with_refusals(revisions: Revisions, state: StackState | None = None) -> Revisions:
    """Adds the API server's refusals to both sides, so that an old refusal is not a change."""
    admission = Admission()

    def answered(side: Revision) -> Revision:
        if side.has_plan and side.inputs.cluster and side.inputs.settings.owner:
            # The comparison meets the same error, and knows what it means on each side.
            with suppress(InputError, UnsafeRunError):
                return replace(side, inputs=admission.ask(side.inputs, state)[0])
        return side

    head = answered(revisions.head)
    return replace(revisions, head=head, base=revisions.base and answered(revisions.base))


def _writes_to_dry_run(plan: Plan) -> list[PlannedChange]:
    """Returns Pulumi's writes, less those for which a dry run could object and Pulumi succeed."""
    return [change for change in plan.changes if change.is_pulumi_step and not _is_forced(change)]


def _is_forced(change: PlannedChange) -> bool:
    """Returns whether the provider does more than apply the object, so a dry run proves nothing.

    It replaces a Service whose address changes, and it takes kubectl's fields over before it
    repairs a hand edit.
    """
    live = change.live
    if live is None or change.planned is None or change.is_patch:
        return False
    is_replaced = live.spec.get("clusterIP") != change.planned.spec.get("clusterIP")
    # kubectl's fields in a managed monitor are no sign of a hand edit: it may have made it.
    is_repair = changes.is_repair_due(live, change.repair) and not ownership.is_hand_written(live)
    return is_replaced or is_repair
