"""What Pulumi's preview adds to a report, and corrects in it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from scrapeplan.features.diff.records import Action, ObjectChange, Report, in_object_order
from scrapeplan.findings import wording
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Ref
from scrapeplan.plan.records import StackState


class Step(NamedTuple):
    ref: Ref
    action: Action
    is_patch: bool = False


@dataclass(frozen=True, slots=True)
class Preview:
    steps: tuple[Step, ...] = ()
    # How many resources that are not ours the program would change.
    others: int = 0
    violations: tuple[Finding, ...] = ()
    # What Pulumi said, if the preview failed. Its steps are then only some of them.
    failure: str | None = None

    @property
    def breaks_policy(self) -> bool:
        return any(each.severity == "error" for each in self.violations)


def merged(
    report: Report, preview: Preview, state: StackState, unvalidated: Collection[Ref]
) -> Report:
    """`unvalidated` are the objects that the credentials may not write."""
    report = replace(report, violations=preview.violations)
    if preview.failure is not None:
        reason = "A mandatory policy is violated." if preview.breaks_policy else preview.failure
        return replace(report, stop=report.stop or reason or "`pulumi preview` failed.")
    known = {(e.ref, e.role == "patch"): e for e in report.objects if e.role != "hand-written"}
    objects = [each for each in report.objects if each.role == "hand-written"]
    for step in preview.steps:
        # A retained object leaves the state, and stays in the cluster.
        if step.action != "delete" or step.ref in (
            state.patches if step.is_patch else state.objects
        ):
            change = ObjectChange(step.ref, step.action, "patch" if step.is_patch else "generated")
            change = known.get((step.ref, step.is_patch), change)
            # To take a monitor over, Pulumi "creates" it in place.
            is_taken_over = change.role == "managed" and step.action == "create"
            action = change.action if is_taken_over else step.action
            objects.append(replace(change, action=action))
    notes = list(report.notes)
    stepped = {each.ref for each in objects}
    if left := [
        str(e.ref) for e in report.objects if e.action == "delete" and e.ref not in stepped
    ]:
        notes.append(f"Not in Pulumi's state, so left for `prune` to remove: {wording.some(left)}.")
    if preview.others:
        notes.append(f"Other resources that the program changes: {preview.others}.")
    if unvalidated:
        written = {each.ref for each in preview.steps if each.action != "delete"}
        extent = "nothing" if written <= {*unvalidated} else "only some of these changes"
        notes.append(
            f"The credentials are read-only, so the API server validated {extent}. "
            "`pulumi up` may still be refused."
        )
    return replace(report, objects=in_object_order(objects), stop=None, notes=tuple(notes))
